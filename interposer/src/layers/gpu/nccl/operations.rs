//! Collectives, sends and receives, and one-sided access.

use commtrace_format::{
    Action,
    CollectiveKind::*,
    Direction::{Receive, Send},
    Layer, Pattern,
};

use super::{API, abi::wait, library::route};
use crate::{
    layers::gpu::{
        operations::{
            collective, collective_spec, enqueue, enqueue_irregular, fast_path, message, message_spec, rank_word,
            sum_of_counts,
        },
        plain,
    },
    link::{
        Entry, Spec,
        table::{Real, read, word_wrappers},
    },
};

static ALL_TO_ALL: Spec = collective_spec(Layer::Nccl, Pattern::AllToAll);
static ONE_TO_ALL: Spec = collective_spec(Layer::Nccl, Pattern::OneToAll);
static ALL_TO_ONE: Spec = collective_spec(Layer::Nccl, Pattern::AllToOne);
static IRREGULAR: Spec = collective_spec(Layer::Nccl, Pattern::Irregular);
static SEND: Spec = message_spec(Layer::Nccl, Send);
static RECEIVE: Spec = message_spec(Layer::Nccl, Receive);
static PUT: Spec = API.spec(Action::Put, "comm stream target datatype buffer count bytes displacement");
static SIGNAL: Spec = API.spec(Action::Synchronise, "comm stream target");
static WAIT: Spec = API.spec(Action::Synchronise, "comm stream * source count");

/// Each row is a collective of two buffers, with the parameters that it has besides. Its second name has a
/// configuration last.
macro_rules! collectives {
    ($([$name:ident $configured:ident] $spec:ident $kind:ident ($($extra:ident: $type:literal),*);)* @and $($others:tt)*) => {
        word_wrappers! {
            $(
                [$name] $spec (
                    send: "void *", receive: "void *", count: "size_t", datatype: "ncclDataType_t", $($extra: $type,)*
                    comm: "ncclComm_t", stream: "cudaStream_t"
                ) -> "ncclResult_t" []
                    => enqueue(&API, collective($kind, [send, receive], [count, datatype], [comm, stream])$(.$extra($extra))*), first fast_path;
                [$configured] $spec (
                    send: "void *", receive: "void *", count: "size_t", datatype: "ncclDataType_t", $($extra: $type,)*
                    comm: "ncclComm_t", stream: "cudaStream_t", config: "ncclCollConfig_t *"
                ) -> "ncclResult_t" []
                    => enqueue(&API, collective($kind, [send, receive], [count, datatype], [comm, stream])$(.$extra($extra))*), first fast_path;
            )*
            $($others)*
        }
    };
}

collectives! {
    [ncclAllReduce ncclAllReduceConfig] ALL_TO_ALL Allreduce (reduction: "ncclRedOp_t");
    [ncclReduceScatter ncclReduceScatterConfig] ALL_TO_ALL ReduceScatter (reduction: "ncclRedOp_t");
    [ncclAllGather ncclAllGatherConfig] ALL_TO_ALL Allgather ();
    [ncclAlltoAll ncclAlltoAllConfig] ALL_TO_ALL Alltoall ();
    [ncclBroadcast ncclBroadcastConfig] ONE_TO_ALL Bcast (root: "int");
    [ncclScatter ncclScatterConfig] ONE_TO_ALL Scatter (root: "int");
    [ncclGather ncclGatherConfig] ALL_TO_ONE Gather (root: "int");
    [ncclReduce ncclReduceConfig] ALL_TO_ONE Reduce (reduction: "ncclRedOp_t", root: "int");
    @and
    [ncclBcast] ONE_TO_ALL
        (buffer: "void *", count: "size_t", datatype: "ncclDataType_t", root: "int", comm: "ncclComm_t", stream: "cudaStream_t")
        -> "ncclResult_t" [] => enqueue(&API, collective(Bcast, [buffer; 2], [count, datatype], [comm, stream]).root(root)), first fast_path;
    [ncclSend] SEND
        (buffer: "void *", count: "size_t", datatype: "ncclDataType_t", peer: "int", comm: "ncclComm_t", stream: "cudaStream_t")
        -> "ncclResult_t" [] => enqueue(&API, message(Send, buffer, [count, datatype], peer, [comm, stream])), first fast_path;
    [ncclRecv] RECEIVE
        (buffer: "void *", count: "size_t", datatype: "ncclDataType_t", peer: "int", comm: "ncclComm_t", stream: "cudaStream_t")
        -> "ncclResult_t" [] => enqueue(&API, message(Receive, buffer, [count, datatype], peer, [comm, stream])), first fast_path;
    [ncclPutSignal] PUT (
        buffer: "void *", count: "size_t", datatype: "ncclDataType_t", peer: "int", window: "ncclWindow_t", offset: "size_t",
        signal: "int", context: "int", flags: "unsigned", comm: "ncclComm_t", stream: "cudaStream_t"
    ) -> "ncclResult_t" [] => put([buffer, count, datatype, peer, offset], [comm, stream]);
    [ncclSignal] SIGNAL (peer: "int", signal: "int", context: "int", flags: "unsigned", comm: "ncclComm_t", stream: "cudaStream_t")
        -> "ncclResult_t" [] => plain(&API, |state| [state.group_word(&API, comm), stream as u64, rank_word(peer)]);
    [ncclWaitSignal] WAIT (count: "int", signals: "ncclWaitSignalDesc_t *", comm: "ncclComm_t", stream: "cudaStream_t")
        -> "ncclResult_t" [] => wait_for(count as i32, signals, [comm, stream]);
}

/// The functions that only RCCL has.
pub mod rccl {
    use super::*;

    word_wrappers! {
        [ncclAllToAll] ALL_TO_ALL
            (send: "void *", receive: "void *", count: "size_t", datatype: "ncclDataType_t", comm: "ncclComm_t", stream: "cudaStream_t")
            -> "ncclResult_t" [] => enqueue(&API, collective(Alltoall, [send, receive], [count, datatype], [comm, stream])), first fast_path;
        [ncclAllReduceWithBias] ALL_TO_ALL (
            send: "void *", receive: "void *", count: "size_t", datatype: "ncclDataType_t", op: "ncclRedOp_t",
            comm: "ncclComm_t", stream: "cudaStream_t", bias: "void *"
        ) -> "ncclResult_t" []
            => enqueue(&API, collective(Allreduce, [send, receive], [count, datatype], [comm, stream]).reduction(op)), first fast_path;
        [ncclAllToAllv] IRREGULAR (
            send: "void *", send_counts: "size_t *", send_offsets: "size_t *", receive: "void *", receive_counts: "size_t *",
            receive_offsets: "size_t *", datatype: "ncclDataType_t", comm: "ncclComm_t", stream: "cudaStream_t"
        ) -> "ncclResult_t" [] => enqueue_irregular(&API, collective(Alltoallv, [send, receive], [0, datatype], [comm, stream]), |comm, size_of| {
            // Safety: each array has a count for each rank.
            [send_counts, receive_counts].map(|counts| unsafe { sum_of_counts(counts, 0, 1, comm.size) }.saturating_mul(size_of(datatype)))
        });
    }
}

fn put(
    entry: Entry,
    real: impl Real<0>,
    [buffer, count, datatype, peer, offset]: [usize; 5],
    [comm, stream]: [usize; 2],
) -> usize {
    plain(entry, real, &API, |state| {
        let ((datatype, size), count) = (state.datatype(&API, datatype), count as u64);
        let (comm, bytes) = (state.group_word(&API, comm), count.saturating_mul(size));
        [comm, stream as u64, rank_word(peer), datatype, buffer as u64, count, bytes, offset as u64]
    })
}

fn wait_for(entry: Entry, real: impl Real<0>, count: i32, signals: usize, [comm, stream]: [usize; 2]) -> usize {
    plain(entry, real, &API, |state| {
        let signals = (0..count.max(0) as usize).filter(|_| signals != 0).map(|index| signals + index * wait::SIZE);
        // Safety: there are that many descriptions.
        let items = signals.flat_map(|at| unsafe {
            [rank_word(read::<u32>(at + wait::PEER) as usize), read::<u32>(at + wait::COUNT).into()]
        });
        [state.group_word(&API, comm), stream as u64].into_iter().chain(items).collect::<Vec<_>>()
    })
}
