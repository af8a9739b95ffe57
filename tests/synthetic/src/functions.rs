//! The MPI functions of made-up traces. Each row repeats a `Spec` of `interposer/src/layers/mpi/`.

use std::sync::LazyLock;

use commtrace_format::{Function, FunctionId};

const SEND: &str = "comm dest tag buffer count datatype bytes";
const RECV: &str = "comm source recv_tag recv_buffer recv_count recv_datatype recv_bytes";
const SENDRECV: &str =
    "comm dest tag buffer count datatype bytes source recv_tag recv_buffer recv_count recv_datatype recv_bytes";
const MRECV: &str = "message recv_buffer recv_count recv_datatype recv_bytes";
const START: &str = "* request origin comm dest source tag buffer bytes";
const PUT: &str = "window target displacement target_count target_datatype buffer count datatype bytes";
const ACCUMULATE: &str =
    "window target displacement target_count target_datatype buffer count datatype bytes reduction";

const POSTED: &str = "error request";
const RECEIVED: &str = "error actual_source actual_tag actual_bytes outcome";
const PROBED: &str = "error actual_source actual_tag actual_bytes outcome found message";
const COMPLETED: &str = "error found * index actual_source actual_tag actual_bytes outcome";

macro_rules! both_sides {
    ($extra:literal) => {
        concat!(
            "comm buffer count datatype bytes recv_buffer recv_count recv_datatype recv_bytes ",
            $extra,
            " * target bytes displacement recv_bytes recv_displacement"
        )
    };
}

/// Name, action, pattern, arguments, results and properties. The first rows are in the order of `Name`.
#[rustfmt::skip]
const ROWS: &[[&str; 6]] = &[
    ["Send", "transfer", "none", SEND, "error", ""],
    ["Isend", "transfer", "none", SEND, POSTED, ""],
    ["Recv", "transfer", "none", RECV, RECEIVED, ""],
    ["Irecv", "transfer", "none", RECV, POSTED, ""],
    ["Waitall", "complete", "none", "list * request", COMPLETED, ""],
    ["Allreduce", "collective", "all_to_all", both_sides!("reduction"), "error", ""],
    ["Bcast", "collective", "one_to_all", "comm buffer count datatype bytes root", "error", ""],
    ["Reduce", "collective", "all_to_one", both_sides!("root reduction"), "error", ""],
    ["Barrier", "collective", "barrier", "comm", "error", ""],

    ["Init", "lifecycle", "none", "", "error", ""],
    ["Finalize", "lifecycle", "none", "", "error", "finalizes"],

    ["Ssend", "transfer", "none", SEND, "error", "synchronous"],
    ["Bsend", "transfer", "none", SEND, "error", "buffered"],
    ["Issend", "transfer", "none", SEND, POSTED, "synchronous"],
    ["Ibsend", "transfer", "none", SEND, POSTED, "buffered"],
    ["Sendrecv", "transfer", "none", SENDRECV, RECEIVED, ""],
    ["Probe", "probe", "none", "comm source recv_tag", PROBED, ""],
    ["Mprobe", "claim", "none", "comm source recv_tag", PROBED, ""],
    ["Mrecv", "collect", "none", MRECV, RECEIVED, ""],
    ["Send_init", "prepare", "none", SEND, POSTED, ""],
    ["Ssend_init", "prepare", "none", SEND, POSTED, "synchronous"],
    ["Bsend_init", "prepare", "none", SEND, POSTED, "buffered"],
    ["Recv_init", "prepare", "none", RECV, POSTED, ""],
    ["Start", "start", "none", START, "error * index request", ""],
    ["Startall", "start", "none", START, "error * index request", ""],
    ["Wait", "complete", "none", "* request", COMPLETED, ""],
    ["Waitany", "complete", "none", "list * request", COMPLETED, "any_of"],
    ["Request_free", "release", "none", "request", "error", ""],

    ["Gather", "collective", "all_to_one", both_sides!("root"), "error", ""],
    ["Gatherv", "collective", "all_to_one", both_sides!("root"), "error", "gathers_blocks"],
    ["Scatter", "collective", "one_to_all", both_sides!("root"), "error", ""],
    ["Scatterv", "collective", "one_to_all", both_sides!("root"), "error", "scatters_blocks"],
    ["Allgather", "collective", "all_to_all", both_sides!(""), "error", ""],
    ["Allgatherv", "collective", "irregular", both_sides!(""), "error", "gathers_blocks"],
    ["Alltoall", "collective", "all_to_all", both_sides!(""), "error", ""],
    ["Alltoallv", "collective", "irregular", both_sides!(""), "error", "exchanges_blocks"],
    ["Scan", "collective", "prefix", both_sides!("reduction"), "error", ""],

    ["Win_create", "collective", "none", "comm size displacement_unit", "error window buffer", ""],
    ["Win_free", "free_group", "none", "window", "error", ""],
    ["Put", "put", "none", PUT, "error", ""],
    ["Get", "get", "none", PUT, "error", ""],
    ["Accumulate", "atomic", "none", ACCUMULATE, "error", ""],
    ["Win_fence", "collective", "fence", "window assert", "error", ""],
    ["Win_post", "synchronise", "expose", "window assert", "error * target", ""],
    ["Win_wait", "synchronise", "end_exposure", "window", "error", ""],
    ["Win_start", "synchronise", "reach", "window assert", "error * target", ""],
    ["Win_complete", "synchronise", "end_reach", "window", "error", ""],
    ["Win_lock", "synchronise", "lock", "window target assert exclusive", "error", ""],
    ["Win_lock_all", "synchronise", "lock", "window assert", "error", ""],
    ["Win_flush", "synchronise", "flush", "window target", "error", ""],
    ["Win_unlock", "synchronise", "unlock", "window target", "error", ""],
    ["Win_unlock_all", "synchronise", "unlock", "window", "error", ""],
];

/// The rows, and then the nonblocking and the persistent form of each collective. Numbered from 1.
pub(crate) static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |[name, action, pattern, args, results, properties]: [&str; 6]| {
        all.push(Function {
            id: FunctionId(all.len() as u16 + 1),
            name: format!("MPI_{name}"),
            layer: "mpi".into(),
            is_inner: false,
            action: action.into(),
            pattern: pattern.into(),
            args: args.into(),
            results: results.into(),
            properties: Some(properties.into()),
        });
    };
    ROWS.iter().copied().for_each(&mut add);
    for &[name, action, pattern, args, _, properties] in ROWS {
        if action == "collective" && !name.starts_with("Win_") {
            add([&format!("I{}", name.to_lowercase()), action, pattern, args, POSTED, properties]);
            add([&format!("{name}_init"), "prepare", pattern, args, POSTED, properties]);
        }
    }
    all
});
