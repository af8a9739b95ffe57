//! The library is built without `ucc.h`, so this checks every declaration, offset and constant against it.

use super::{abi::*, *};
use crate::layers::headers::{Check, conda_prefix};

#[test]
#[ignore = "Debian has no UCC; scripts/test-extended runs it"]
fn declarations_agree_with_the_header() {
    conda_prefix().expect("COMMTRACE_TEST_CONDA is set");
    let mut check = Check::of(&["ucc/api/ucc.h"]);
    check.declares(&[collectives::declarations(), teams::declarations()].concat());
    check.declares(&[("ucc_get_version", &["unsigned *"; 3], "void")]);
    check.has_type("decltype(ucc_ep_map_cb::cb)", "uint64_t (*)(uint64_t, void *)");
    for (name, ours) in [("OK", OK), ("INPROGRESS", IN_PROGRESS), ("ERR_NOT_SUPPORTED", NOT_SUPPORTED)] {
        check.equals(&format!("UCC_{name}"), ours);
    }
    let upper = |name: &str| name.to_uppercase();
    (0..)
        .zip(COLLECTIVES)
        .for_each(|(bit, kind)| check.equals(&format!("UCC_COLL_TYPE_{}", upper(kind.into())), 1 << bit));
    (0..).zip(REDUCTIONS).for_each(|(value, op)| check.equals(&format!("UCC_OP_{}", upper(op.into())), value));
    for (index, (name, size)) in (0u64..).zip(DATATYPES) {
        check.equals(&format!("UCC_DT_{name}"), index << DATATYPE_SHIFT);
        let bits: u64 = name.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
        assert_eq!(size, bits / 8 * if name.ends_with("COMPLEX") { 2 } else { 1 }, "{name}");
    }
    for (name, ours) in [
        ("CONTEXT_PARAM_FIELD_OOB", context::HAS_OOB),
        ("TEAM_PARAM_FIELD_EP", team::HAS_RANK),
        ("TEAM_PARAM_FIELD_TEAM_SIZE", team::HAS_SIZE),
        ("TEAM_PARAM_FIELD_OOB", team::HAS_OOB),
        ("TEAM_PARAM_FIELD_EP_MAP", team::HAS_MAP),
        ("EP_MAP_FULL", map::FULL.into()),
        ("EP_MAP_STRIDED", map::STRIDED.into()),
        ("EP_MAP_ARRAY", map::ARRAY.into()),
        ("EP_MAP_CB", map::CALLBACK.into()),
        ("COLL_ARGS_FIELD_FLAGS", args::HAS_FLAGS),
        ("COLL_ARGS_FIELD_ACTIVE_SET", args::HAS_ACTIVE_SET),
        ("COLL_ARGS_FLAG_IN_PLACE", args::IN_PLACE),
        ("COLL_ARGS_FLAG_COUNT_64BIT", args::LONG_COUNTS),
    ] {
        check.equals(&format!("UCC_{name}"), ours);
    }
    for (structure, field, offset, size) in [
        ("context_params", "oob.n_oob_eps", context::OOB_SIZE, 4),
        ("context_params", "oob.oob_ep", context::OOB_RANK, 4),
        ("team_params", "ep", team::RANK, 8),
        ("team_params", "team_size", team::SIZE, 8),
        ("team_params", "oob.n_oob_eps", team::OOB_SIZE, 4),
        ("team_params", "oob.oob_ep", team::OOB_RANK, 4),
        ("team_params", "ep_map.type", team::MAP, 4),
        ("ep_map", "ep_num", map::SIZE, 8),
        ("ep_map", "strided.start", map::DETAILS, 8),
        ("ep_map", "strided.stride", map::DETAILS + 8, 8),
        ("ep_map", "array.map", map::DETAILS, 8),
        ("ep_map", "array.elem_size", map::DETAILS + 8, 8),
        ("ep_map", "cb.cb", map::DETAILS, 8),
        ("ep_map", "cb.cb_ctx", map::DETAILS + 8, 8),
        ("coll_args", "coll_type", args::KIND, 4),
        ("coll_args", "src.info.buffer", args::SOURCE, 8),
        ("coll_args", "dst.info.buffer", args::DESTINATION, 8),
        ("coll_args", "op", args::REDUCTION, 4),
        ("coll_args", "flags", args::FLAGS, 8),
        ("coll_args", "root", args::ROOT, 8),
        ("coll_buffer_info", "count", buffer::COUNT, 8),
        ("coll_buffer_info", "datatype", buffer::DATATYPE, 8),
        ("coll_buffer_info_v", "counts", buffer::COUNTS, 8),
        ("coll_buffer_info_v", "datatype", buffer::DATATYPE_OF_COUNTS, 8),
        ("coll_req", "status", 0, 4),
        ("ev", "req", EVENT_REQUEST, 8),
    ] {
        check.field(&format!("ucc_{structure}_t"), field, offset, size);
    }
    check.run();
}
