//! c10d's operators, each with the function that stands for it in the trace. Those have their names in `torch.distributed`.

use commtrace_format::{Action, CollectiveKind, CollectiveKind::*, Pattern};

use super::{signature::Signature, spec};
use crate::link::{Spec, Symbol, symbol};

const COLLECTIVE: Spec = spec(
    Action::Collective,
    "comm collective datatype count shape bytes recv_bytes root reduction",
    "error request sequence enqueued",
);
static BARRIER: Spec = COLLECTIVE.with_pattern(Pattern::Barrier);
static ALL_TO_ALL: Spec = COLLECTIVE.with_pattern(Pattern::AllToAll);
static IRREGULAR: Spec = COLLECTIVE.with_pattern(Pattern::Irregular);
static ONE_TO_ALL: Spec = COLLECTIVE.with_pattern(Pattern::OneToAll);
static ALL_TO_ONE: Spec = COLLECTIVE.with_pattern(Pattern::AllToOne);
static SEND: Spec = spec(Action::Transfer, "comm datatype count shape bytes dest tag", "error request enqueued");
static RECEIVE: Spec = spec(
    Action::Transfer,
    "comm recv_datatype recv_count shape recv_bytes source recv_tag",
    "error request enqueued actual_source actual_tag actual_bytes",
);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Collective(CollectiveKind),
    Send,
    Receive,
    ReceiveFromAny,
}

pub struct Operator {
    name: &'static str,
    pub kind: Kind,
    pub symbol: Symbol,
}

macro_rules! operators {
    ($($name:literal $function:literal $kind:expr, $spec:ident;)*) => {
        static OPERATORS: [Operator; [$($name),*].len()] =
            [$(Operator { name: $name, kind: $kind, symbol: symbol!($function, $spec) }),*];
    };
}

operators! {
    "allreduce_" "all_reduce" Kind::Collective(Allreduce), ALL_TO_ALL;
    "allreduce_coalesced_" "all_reduce_coalesced" Kind::Collective(Allreduce), ALL_TO_ALL;
    "allgather_" "all_gather" Kind::Collective(Allgather), ALL_TO_ALL;
    "allgather_coalesced_" "all_gather_coalesced" Kind::Collective(Allgather), ALL_TO_ALL;
    "_allgather_base_" "all_gather_into_tensor" Kind::Collective(Allgather), ALL_TO_ALL;
    "allgather_into_tensor_coalesced_" "all_gather_into_tensor_coalesced" Kind::Collective(Allgather), ALL_TO_ALL;
    "reduce_scatter_" "reduce_scatter" Kind::Collective(ReduceScatter), ALL_TO_ALL;
    "_reduce_scatter_base_" "reduce_scatter_tensor" Kind::Collective(ReduceScatter), ALL_TO_ALL;
    "reduce_scatter_tensor_coalesced_" "reduce_scatter_tensor_coalesced" Kind::Collective(ReduceScatter), ALL_TO_ALL;
    "alltoall_" "all_to_all" Kind::Collective(Alltoallv), IRREGULAR;
    "alltoall_base_" "all_to_all_single" Kind::Collective(Alltoallv), IRREGULAR;
    "broadcast_" "broadcast" Kind::Collective(Bcast), ONE_TO_ALL;
    "scatter_" "scatter" Kind::Collective(Scatter), ONE_TO_ALL;
    "reduce_" "reduce" Kind::Collective(Reduce), ALL_TO_ONE;
    "gather_" "gather" Kind::Collective(Gather), ALL_TO_ONE;
    "gather_into_tensor_" "gather_into_tensor" Kind::Collective(Gather), ALL_TO_ONE;
    "barrier" "barrier" Kind::Collective(Barrier), BARRIER;
    "monitored_barrier_" "monitored_barrier" Kind::Collective(Barrier), BARRIER;
    "send" "send" Kind::Send, SEND;
    "recv_" "recv" Kind::Receive, RECEIVE;
    "recv_any_source_" "recv" Kind::ReceiveFromAny, RECEIVE;
}

/// For a list whose tensors differ in size, which some backends allow.
pub static UNEVEN_ALL_GATHER: Symbol = symbol!("all_gather", IRREGULAR);
pub static UNEVEN_REDUCE_SCATTER: Symbol = symbol!("reduce_scatter", IRREGULAR);

impl Operator {
    /// `name` may start with its namespace.
    pub fn named(name: &str) -> Option<&'static Self> {
        OPERATORS.iter().find(|it| name.strip_prefix("c10d::").unwrap_or(name) == it.name)
    }

    /// Whether a kernel has the parameters that are read of it.
    pub fn fits(&self, signature: &Signature) -> bool {
        let (tensors, integers) = match self.kind {
            Kind::Collective(Allreduce | Barrier) => (1, 0),
            Kind::Collective(Bcast | Reduce) | Kind::ReceiveFromAny => (1, 1),
            Kind::Collective(Gather | Scatter) => (2, 1),
            Kind::Collective(_) => (2, 0),
            Kind::Send | Kind::Receive => (1, 2),
        };
        let reduces = matches!(self.kind, Kind::Collective(Allreduce | Reduce | ReduceScatter));
        signature.tensors.len() == tensors
            && signature.integers.len() >= integers
            && signature.reduction.is_some() == reduces
    }
}
