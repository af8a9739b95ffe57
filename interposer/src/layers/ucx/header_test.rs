//! The library is built without UCX's headers, so this checks every declaration, offset and constant against them.

use std::mem::offset_of;

use super::{abi::*, *};
use crate::layers::headers::Check;

#[test]
fn functions_and_callbacks_agree_with_the_headers() {
    let mut check = Check::of(&["ucp/api/ucp.h", "uct/api/uct.h"]);
    check.declares(
        &[
            active::declarations(),
            contexts::declarations(),
            lifecycle::declarations(),
            one_sided::declarations(),
            requests::declarations(),
            streams::declarations(),
            tagged::declarations(),
            uct::declarations(),
        ]
        .concat(),
    );
    // Those that we only call.
    check.declares(&[
        ("ucp_get_version", &["unsigned *"; 3], "void"),
        ("ucp_config_read", &["char *", "char *", "ucp_config_t **"], "ucs_status_t"),
        ("ucp_config_print", &["ucp_config_t *", "FILE *", "char *", "ucs_config_print_flags_t"], "void"),
        ("ucp_config_release", &["ucp_config_t *"], "void"),
        ("ucp_worker_query", &["ucp_worker_h", "ucp_worker_attr_t *"], "ucs_status_t"),
        ("ucp_worker_get_address", &["ucp_worker_h", "ucp_address_t **", "size_t *"], "ucs_status_t"),
        ("ucp_worker_release_address", &["ucp_worker_h", "ucp_address_t *"], "void"),
        ("ucp_worker_address_query", &["ucp_address_t *", "ucp_worker_address_attr_t *"], "ucs_status_t"),
        ("ucp_ep_query", &["ucp_ep_h", "ucp_ep_attr_t *"], "ucs_status_t"),
        ("ucp_ep_print_info", &["ucp_ep_h", "FILE *"], "void"),
        ("ucp_conn_request_query", &["ucp_conn_request_h", "ucp_conn_request_attr_t *"], "ucs_status_t"),
        ("uct_iface_query", &["uct_iface_h", "uct_iface_attr_t *"], "ucs_status_t"),
    ]);
    for (callback, ours) in [
        ("ucp_send_callback_t", "void (*)(void *, ucs_status_t)"),
        ("ucp_send_nbx_callback_t", "void (*)(void *, ucs_status_t, void *)"),
        ("ucp_tag_recv_callback_t", "void (*)(void *, ucs_status_t, ucp_tag_recv_info_t *)"),
        ("ucp_tag_recv_nbx_callback_t", "void (*)(void *, ucs_status_t, ucp_tag_recv_info_t *, void *)"),
        ("ucp_stream_recv_callback_t", "void (*)(void *, ucs_status_t, size_t)"),
        ("ucp_stream_recv_nbx_callback_t", "void (*)(void *, ucs_status_t, size_t, void *)"),
        ("ucp_am_recv_data_nbx_callback_t", "void (*)(void *, ucs_status_t, size_t, void *)"),
        ("ucp_am_callback_t", "ucs_status_t (*)(void *, void *, size_t, ucp_ep_h, unsigned)"),
        ("ucp_am_recv_callback_t", "ucs_status_t (*)(void *, void *, size_t, void *, size_t, ucp_am_recv_param_t *)"),
        ("ucp_listener_accept_callback_t", "void (*)(ucp_ep_h, void *)"),
        ("decltype(ucp_generic_dt_ops_t::packed_size)", "size_t (*)(void *)"),
    ] {
        check.has_type(callback, ours);
    }
    check.run();
}

#[test]
fn constants_agree_with_the_headers() {
    let mut check = Check::of(&["ucp/api/ucp.h"]);
    let statuses =
        [("OK", Status::OK), ("INPROGRESS", Status::IN_PROGRESS), ("ERR_MESSAGE_TRUNCATED", Status::TRUNCATED)];
    let errors =
        [("ERR_CANCELED", Status::CANCELLED), ("ERR_UNSUPPORTED", Status::UNSUPPORTED), ("ERR_LAST", Status::LAST)];
    statuses.into_iter().chain(errors).for_each(|(name, ours)| check.equals(&format!("UCS_{name}"), ours.0));
    check.equals("sizeof(ucs_status_t)", 1);
    let bits = [
        ("FIELD_REQUEST", op::REQUEST),
        ("FIELD_CALLBACK", op::CALLBACK),
        ("FIELD_DATATYPE", op::DATATYPE),
        ("FIELD_MEMORY_TYPE", op::MEMORY_TYPE),
        ("FIELD_RECV_INFO", op::RECV_INFO),
        ("FIELD_MEMH", op::MEMH),
        ("FLAG_NO_IMM_CMPL", op::NO_IMM_CMPL),
        ("FLAG_FAST_CMPL", op::FAST_CMPL),
        ("FLAG_MULTI_SEND", op::MULTI_SEND),
    ];
    bits.iter().for_each(|(name, ours)| check.equals(&format!("UCP_OP_ATTR_{name}"), *ours));
    let passed_on = ["FIELD_USER_DATA", "FIELD_FLAGS", "FIELD_REPLY_BUFFER", "FLAG_FORCE_IMM_CMPL"];
    let known: Vec<_> =
        bits.map(|(name, _)| name).iter().chain(&passed_on).map(|name| format!("UCP_OP_ATTR_{name}")).collect();
    check.equals(&known.join(" | "), op::KNOWN);
    for (name, ours) in [
        ("UCP_FEATURE_TAG", FEATURE_TAG),
        ("UCS_CONFIG_PRINT_CONFIG", PRINT_CONFIG.into()),
        ("UCP_DATATYPE_CONTIG", datatype::CONTIG),
        ("UCP_DATATYPE_IOV", datatype::IOV),
        ("UCP_DATATYPE_GENERIC", datatype::GENERIC),
        ("UCP_DATATYPE_CLASS_MASK", datatype::CLASS_MASK),
        ("UCP_DATATYPE_SHIFT", datatype::SHIFT.into()),
        ("ucp_dt_make_contig(1)", datatype::BYTE),
        ("UCS_MEMORY_TYPE_HOST", MEMORY_TYPE_HOST.into()),
        ("UCS_MEMORY_TYPE_CUDA", (*MEMORY_TYPES_OF_DEVICES.start()).into()),
        ("UCS_MEMORY_TYPE_ROCM_MANAGED", (*MEMORY_TYPES_OF_DEVICES.end()).into()),
        ("UCS_THREAD_MODE_SINGLE", Threading::Single as u64),
        ("UCS_THREAD_MODE_SERIALIZED", Threading::Serialized as u64),
        ("UCS_THREAD_MODE_MULTI", Threading::Multi as u64),
        ("UCP_AM_HANDLER_PARAM_FIELD_ID", HandlerParam::ID),
        ("UCP_AM_HANDLER_PARAM_FIELD_CB", HandlerParam::CALLBACK),
        ("UCP_AM_HANDLER_PARAM_FIELD_ARG", HandlerParam::ARGUMENT),
        (
            "UCP_AM_HANDLER_PARAM_FIELD_FLAGS",
            HandlerParam::KNOWN ^ HandlerParam::ID ^ HandlerParam::CALLBACK ^ HandlerParam::ARGUMENT,
        ),
        ("UCP_LISTENER_PARAM_FIELD_SOCK_ADDR", ListenerParams::SOCKET),
        ("UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER", ListenerParams::ACCEPT_HANDLER),
    ] {
        check.equals(name, ours);
    }
    check.run();
}

/// Checks each `field: C field` of a structure.
macro_rules! fields {
    ($check:ident, $ours:ty, $real:literal, $($field:ident: $name:literal),+) => {{
        fn size<T>(_: fn(&$ours) -> &T) -> usize {
            size_of::<T>()
        }
        $($check.field($real, $name, offset_of!($ours, $field), size(|ours| &ours.$field));)+
    }};
}

#[test]
fn structures_agree_with_the_headers() {
    let mut check = Check::of(&["ucp/api/ucp.h"]);
    fields!(check, RequestParam, "ucp_request_param_t", mask: "op_attr_mask", flags: "flags", request: "request", callback: "cb",
        datatype: "datatype", user_data: "user_data", reply_buffer: "reply_buffer", memory_type: "memory_type",
        recv_info: "recv_info", memh: "memh");
    fields!(check, TagInfo, "ucp_tag_recv_info_t", tag: "sender_tag", length: "length");
    fields!(check, Iov, "ucp_dt_iov_t", buffer: "buffer", length: "length");
    fields!(check, HandlerParam, "ucp_am_handler_param_t", mask: "field_mask", id: "id", flags: "flags", callback: "cb", argument: "arg");
    fields!(check, ListenerParams, "ucp_listener_params_t", mask: "field_mask", socket: "sockaddr",
        accept_callback: "accept_handler.cb", accept_argument: "accept_handler.arg");
    for (field, structure, name, bit, size) in [
        (CONTEXT_FEATURES, "ucp_params_t", "features", "PARAM_FIELD_FEATURES", 8),
        (CONTEXT_TAG_SENDER_MASK, "ucp_params_t", "tag_sender_mask", "PARAM_FIELD_TAG_SENDER_MASK", 8),
        (WORKER_THREAD_MODE, "ucp_worker_attr_t", "thread_mode", "WORKER_ATTR_FIELD_THREAD_MODE", 4),
        (ADDRESS_UID, "ucp_worker_address_attr_t", "worker_uid", "WORKER_ADDRESS_ATTR_FIELD_UID", 8),
        (ENDPOINT_ADDRESS, "ucp_ep_params_t", "address", "EP_PARAM_FIELD_REMOTE_ADDRESS", 8),
        (ENDPOINT_SOCKET, "ucp_ep_params_t", "sockaddr.addr", "EP_PARAM_FIELD_SOCK_ADDR", 8),
        (ENDPOINT_REQUEST, "ucp_ep_params_t", "conn_request", "EP_PARAM_FIELD_CONN_REQUEST", 8),
        (ENDPOINT_LOCAL_SOCKET, "ucp_ep_attr_t", "local_sockaddr", "EP_ATTR_FIELD_LOCAL_SOCKADDR", 128),
        (ENDPOINT_REMOTE_SOCKET, "ucp_ep_attr_t", "remote_sockaddr", "EP_ATTR_FIELD_REMOTE_SOCKADDR", 128),
        (
            REQUEST_CLIENT_SOCKET,
            "ucp_conn_request_attr_t",
            "client_address",
            "CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR",
            128,
        ),
        (MEMORY_ADDRESS, "ucp_mem_map_params_t", "address", "MEM_MAP_PARAM_FIELD_ADDRESS", 8),
        (MEMORY_LENGTH, "ucp_mem_map_params_t", "length", "MEM_MAP_PARAM_FIELD_LENGTH", 8),
        (ARRIVAL_REPLY_ENDPOINT, "ucp_am_recv_param_t", "reply_ep", "AM_RECV_ATTR_FIELD_REPLY_EP", 8),
    ] {
        check.field(structure, name, field.offset, size);
        check.equals(&format!("UCP_{bit}"), field.bit);
        check.holds(&format!("sizeof({structure}) <= {}", 8 * MAX_QUERY_WORDS));
    }
    check.equals("sizeof(ucp_dt_iov_t)", size_of::<Iov>());
    check.equals("sizeof(ucp_stream_poll_ep_t)", STREAM_POLL_ENTRY_SIZE);
    check.field("ucp_stream_poll_ep_t", "ep", 0, 8);
    check.equals("sizeof(ucp_generic_dt_ops_t)", size_of::<DatatypeOperations>());
    check.field("ucp_generic_dt_ops_t", "packed_size", 8 * PACKED_SIZE_OPERATION, 8);
    check.run();
}

#[test]
fn transports_agree_with_the_headers() {
    let mut check = Check::of(&["uct/api/uct.h", "tuple"]);
    check.add("template <int N, class F> struct At;");
    check.add("template <int N, class R, class... A> struct At<N, R (*)(A...)> {");
    check.add("    using type = std::tuple_element_t<N, std::tuple<R, A...>>; static_assert(sizeof...(A) <= 8); };");
    for (index, (symbol, length)) in uct::OPERATIONS.iter().enumerate() {
        let name = symbol.name().trim_start_matches("uct_");
        check.field("uct_iface_t", &format!("ops.{name}"), 8 * index, 8);
        let mut has = |position: usize, types: &[&str]| {
            for (position, ours) in (position..).zip(types) {
                check.has_type(&format!("At<{position}, decltype(uct_iface_ops_t::{name})>::type"), ours);
            }
        };
        has(0, &[if matches!(length, uct::Length::Returned) { "ssize_t" } else { "ucs_status_t" }, "uct_ep_h"]);
        match *length {
            uct::Length::At(at) if name == "ep_get_bcopy" => has(at + 1, &["size_t"]),
            uct::Length::At(at) | uct::Length::AfterWord(at) => has(at + 1, &["unsigned"]),
            uct::Length::Pieces(at) => has(at + 1, &["uct_iov_t *", "size_t"]),
            uct::Length::HeaderAndPieces(at) => has(at + 1, &["unsigned", "uct_iov_t *", "size_t"]),
            uct::Length::Returned => {}
        }
        if name.starts_with("ep_am") {
            has(2, &["uint8_t"]);
        }
    }
    fields!(check, uct::Iov, "uct_iov_t", length: "length", count: "count");
    check.equals("sizeof(uct_iov_t)", size_of::<uct::Iov>());
    check.field("uct_ep_t", "iface", 0, 8);
    check.field("uct_iface_params_t", "open_mode", uct::OPEN_MODE.offset, 8);
    check.field("uct_iface_params_t", "mode.device.tl_name", uct::NAMES.offset, 8);
    check.field("uct_iface_params_t", "mode.device.dev_name", uct::NAMES.offset + 8, 8);
    check.equals("UCT_IFACE_PARAM_FIELD_OPEN_MODE", uct::OPEN_MODE.bit);
    check.equals("UCT_IFACE_PARAM_FIELD_DEVICE", uct::NAMES.bit);
    check.equals("UCT_IFACE_OPEN_MODE_DEVICE", uct::OPEN_MODE_DEVICE);
    check.field("uct_iface_attr_t", "cap.am.max_bcopy", 8 * uct::MAX_COPIED_AT, 8);
    check.field("uct_iface_attr_t", "cap.am.max_zcopy", 8 * uct::MAX_ZERO_COPY_AT, 8);
    check.holds(&format!("sizeof(uct_iface_attr_t) <= {}", 8 * uct::ATTRIBUTE_WORDS));
    check.run();
}
