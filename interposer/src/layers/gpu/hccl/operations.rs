//! Collectives, sends and receives.

use commtrace_format::{
    Action,
    CollectiveKind::*,
    Direction::{Receive, Send},
    Layer, Pattern, peer,
};

use super::{API, route};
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

static BARRIER: Spec = collective_spec(Layer::Hccl, Pattern::Barrier);
static ALL_TO_ALL: Spec = collective_spec(Layer::Hccl, Pattern::AllToAll);
static ONE_TO_ALL: Spec = collective_spec(Layer::Hccl, Pattern::OneToAll);
static ALL_TO_ONE: Spec = collective_spec(Layer::Hccl, Pattern::AllToOne);
static IRREGULAR: Spec = collective_spec(Layer::Hccl, Pattern::Irregular);
static SEND: Spec = message_spec(Layer::Hccl, Send);
static RECEIVE: Spec = message_spec(Layer::Hccl, Receive);
static BATCH: Spec = API.spec(Action::Batch, "comm stream * dest source datatype buffer count bytes recv_bytes");

word_wrappers! {
    [HcclAllReduce] ALL_TO_ALL (
        send: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType", op: "HcclReduceOp",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" []
        => enqueue(&API, collective(Allreduce, [send, receive], [count, datatype], [comm, stream]).reduction(op)), first fast_path;
    [HcclReduceScatter] ALL_TO_ALL (
        send: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType", op: "HcclReduceOp",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" []
        => enqueue(&API, collective(ReduceScatter, [send, receive], [count, datatype], [comm, stream]).reduction(op)), first fast_path;
    [HcclReduce] ALL_TO_ONE (
        send: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType", op: "HcclReduceOp", root: "uint32_t",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" []
        => enqueue(&API, collective(Reduce, [send, receive], [count, datatype], [comm, stream]).reduction(op).root(root)), first fast_path;
    [HcclBroadcast] ONE_TO_ALL
        (buffer: "void *", count: "uint64_t", datatype: "HcclDataType", root: "uint32_t", comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => enqueue(&API, collective(Bcast, [buffer; 2], [count, datatype], [comm, stream]).root(root)), first fast_path;
    [HcclAllGather] ALL_TO_ALL
        (send: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType", comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => enqueue(&API, collective(Allgather, [send, receive], [count, datatype], [comm, stream])), first fast_path;
    [HcclScatter] ONE_TO_ALL (
        send: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType", root: "uint32_t",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" []
        => enqueue(&API, collective(Scatter, [send, receive], [count, datatype], [comm, stream]).root(root)), first fast_path;
    [HcclBarrier] BARRIER (comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => enqueue(&API, collective(Barrier, [0; 2], [0; 2], [comm, stream])), first fast_path;

    [HcclAlltoAll] ALL_TO_ALL (
        send: "void *", count: "uint64_t", datatype: "HcclDataType", receive: "void *", receive_count: "uint64_t",
        receive_type: "HcclDataType", comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" [] => enqueue_irregular(&API, collective(Alltoall, [send, receive], [count, datatype], [comm, stream]), |comm, size_of| {
        let per_rank = [bytes(count as u64, size_of(datatype)), bytes(receive_count as u64, size_of(receive_type))];
        per_rank.map(|each| bytes(comm.size.into(), each))
    });
    [HcclAllGatherV] IRREGULAR (
        send: "void *", count: "uint64_t", receive: "void *", counts: "void *", offsets: "void *", datatype: "HcclDataType",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" [] => enqueue_irregular(&API, collective(Allgatherv, [send, receive], [count, datatype], [comm, stream]), |comm, size_of| {
        [count as u64, sum(counts, 0, 1, comm.size)].map(|count| bytes(count, size_of(datatype)))
    });
    [HcclReduceScatterV] IRREGULAR (
        send: "void *", counts: "void *", offsets: "void *", receive: "void *", count: "uint64_t", datatype: "HcclDataType",
        op: "HcclReduceOp", comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" []
        => enqueue_irregular(&API, collective(ReduceScatterv, [send, receive], [count, datatype], [comm, stream]).reduction(op), |comm, size_of| {
            [sum(counts, 0, 1, comm.size), count as u64].map(|count| bytes(count, size_of(datatype)))
        });
    [HcclAlltoAllV] IRREGULAR (
        send: "void *", counts: "void *", offsets: "void *", datatype: "HcclDataType", receive: "void *", receive_counts: "void *",
        receive_offsets: "void *", receive_type: "HcclDataType", comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" [] => enqueue_irregular(&API, collective(Alltoallv, [send, receive], [0, datatype], [comm, stream]), |comm, size_of| {
        [(counts, datatype), (receive_counts, receive_type)].map(|(counts, datatype)| bytes(sum(counts, 0, 1, comm.size), size_of(datatype)))
    });
    [HcclAlltoAllVC] IRREGULAR (
        send: "void *", matrix: "void *", datatype: "HcclDataType", receive: "void *", receive_type: "HcclDataType",
        comm: "HcclComm", stream: "aclrtStream"
    ) -> "HcclResult" [] => enqueue_irregular(&API, collective(Alltoallv, [send, receive], [0, datatype], [comm, stream]), |comm, size_of| {
        // A row is what one rank sends.
        let (row, column) = (sum(matrix, comm.rank.saturating_mul(comm.size), 1, comm.size), sum(matrix, comm.rank, comm.size, comm.size));
        [bytes(row, size_of(datatype)), bytes(column, size_of(receive_type))]
    });

    [HcclSend] SEND
        (buffer: "void *", count: "uint64_t", datatype: "HcclDataType", peer: "uint32_t", comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => enqueue(&API, message(Send, buffer, [count, datatype], peer, [comm, stream])), first fast_path;
    [HcclRecv] RECEIVE
        (buffer: "void *", count: "uint64_t", datatype: "HcclDataType", peer: "uint32_t", comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => enqueue(&API, message(Receive, buffer, [count, datatype], peer, [comm, stream])), first fast_path;
    [HcclBatchSendRecv] BATCH (items: "HcclSendRecvItem *", count: "uint32_t", comm: "HcclComm", stream: "aclrtStream")
        -> "HcclResult" [] => batch(items, count as u32, [comm, stream]);
}

fn bytes(count: u64, size: u64) -> u64 {
    count.saturating_mul(size)
}

fn sum(counts: usize, first: u32, stride: u32, ranks: u32) -> u64 {
    // Safety: the rows pass the call's own arrays, which are on the host and have a count for each rank, or pair of
    // ranks.
    unsafe { sum_of_counts(counts, first, stride, ranks) }
}

/// `HcclSendRecvItem`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Item {
    pub is_receive: u32,
    pub buffer: u64,
    pub count: u64,
    pub datatype: u32,
    pub peer: u32,
}

fn batch(entry: Entry, real: impl Real<0>, items: usize, count: u32, [comm, stream]: [usize; 2]) -> usize {
    plain(entry, real, &API, |state| {
        let mut args = vec![state.group_word(&API, comm), stream as u64];
        for index in (0..count as usize).filter(|_| items != 0) {
            // Safety: the list has that many items.
            let Item { is_receive, buffer, count, datatype, peer } = unsafe { read(items + index * size_of::<Item>()) };
            let ((datatype, size), peer, none) =
                (state.datatype(&API, datatype as usize), rank_word(peer as usize), peer::NULL as u64);
            args.extend(match is_receive {
                0 => [peer, none, datatype, buffer, count, bytes(count, size), 0],
                _ => [none, peer, datatype, buffer, count, 0, bytes(count, size)],
            });
        }
        args
    })
}
