#include "hccl.h"

#include <stdio.h>

#include "core.h"

static Task task(Function function, const void *from, const void *to, uint64_t count, HcclDataType type, int peer, ON_STREAM) {
    assert(type == HCCL_DATA_TYPE_INT32 || type == HCCL_DATA_TYPE_UINT8 || type == HCCL_DATA_TYPE_FP64);
    return (Task){function, from, (char *)to, count, type == HCCL_DATA_TYPE_INT32 ? 4 : type == HCCL_DATA_TYPE_UINT8 ? 1 : 8, "", peer, comm, stream};
}

static HcclResult add(Task task) { return !task.comm || task.peer >= task.comm->size ? HCCL_E_PARA : task_add(task); }

static Task with_counts(Task task, const uint64_t *counts) {
    task.has_counts = true;
    memcpy(task.counts, counts, task.comm->size * sizeof *counts);
    return task;
}

/* A count is at `counts[rank * stride]`. Blocks lie one after the other. */
static HcclResult exchange(Task task, const uint64_t *counts, int stride, const uint64_t *to_counts, int to_stride) {
    group_start();
    for (int peer = 0; peer < task.comm->size; peer++, counts += stride, to_counts += to_stride) {
        part_add(task, SEND, peer, task.from, *counts);
        part_add(task, RECEIVE, peer, task.to, *to_counts);
        task.from += *counts * task.size, task.to += *to_counts * task.size;
    }
    return group_end();
}

#define TASK(function, count, peer) task(function, from, to, count, type, peer, comm, stream)

HcclResult HcclAllReduce(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, ON_STREAM) {
    return add(TASK(ALL_REDUCE, count, 0));
}

HcclResult HcclReduce(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root, ON_STREAM) {
    return add(TASK(REDUCE, count, root));
}

HcclResult HcclBroadcast(void *buffer, uint64_t count, HcclDataType type, uint32_t root, ON_STREAM) {
    return add(task(BROADCAST, buffer, buffer, count, type, root, comm, stream));
}

HcclResult HcclAllGather(void *from, void *to, uint64_t count, HcclDataType type, ON_STREAM) { return add(TASK(ALL_GATHER, count, 0)); }

HcclResult HcclAllGatherV(void *from, uint64_t count, void *to, const void *counts, const void *offsets, HcclDataType type, ON_STREAM) {
    return add(with_counts(TASK(ALL_GATHER, count, 0), counts));
}

HcclResult HcclReduceScatter(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, ON_STREAM) {
    return add(TASK(REDUCE_SCATTER, count, 0));
}

HcclResult HcclReduceScatterV(void *from, const void *counts, const void *offsets, void *to, uint64_t count, HcclDataType type,
                              HcclReduceOp op, ON_STREAM) {
    return add(with_counts(TASK(REDUCE_SCATTER, count, 0), counts));
}

HcclResult HcclScatter(void *from, void *to, uint64_t count, HcclDataType type, uint32_t root, ON_STREAM) {
    Task whole = TASK(SEND, count, 0);
    group_start();
    for (int peer = 0; whole.comm->rank == (int)root && peer < whole.comm->size; peer++)
        part_add(whole, SEND, peer, whole.from + peer * count * whole.size, count);
    part_add(whole, RECEIVE, root, to, count);
    return group_end();
}

HcclResult HcclAlltoAll(const void *from, uint64_t count, HcclDataType type, const void *to, uint64_t to_count, HcclDataType to_type,
                        ON_STREAM) {
    return exchange(TASK(SEND, 0, 0), &count, 0, &to_count, 0);
}

HcclResult HcclAlltoAllV(const void *from, const void *counts, const void *offsets, HcclDataType type, const void *to,
                         const void *to_counts, const void *to_offsets, HcclDataType to_type, ON_STREAM) {
    return exchange(TASK(SEND, 0, 0), counts, 1, to_counts, 1);
}

HcclResult HcclAlltoAllVC(const void *from, const void *matrix, HcclDataType type, const void *to, HcclDataType to_type, ON_STREAM) {
    const Comm *own = comm;
    return exchange(TASK(SEND, 0, 0), (const uint64_t *)matrix + own->rank * own->size, 1, (const uint64_t *)matrix + own->rank, own->size);
}

HcclResult HcclSend(void *from, uint64_t count, HcclDataType type, uint32_t peer, ON_STREAM) {
    return add(task(SEND, from, NULL, count, type, peer, comm, stream));
}

HcclResult HcclRecv(void *to, uint64_t count, HcclDataType type, uint32_t peer, ON_STREAM) {
    return add(task(RECEIVE, NULL, to, count, type, peer, comm, stream));
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, ON_STREAM) {
    HcclGroupStart();
    for (HcclSendRecvItem *item = items; item < items + count; item++)
        (item->sendRecvType == HCCL_SEND ? HcclSend : HcclRecv)(item->buf, item->count, item->dataType, item->remoteRank, comm, stream);
    return HcclGroupEnd();
}

HcclResult HcclBarrier(ON_STREAM) { return add(task(ALL_REDUCE, "", NULL, 0, HCCL_DATA_TYPE_UINT8, 0, comm, stream)); }
HcclResult HcclGroupStart(void) { return group_start(), HCCL_SUCCESS; }
HcclResult HcclGroupEnd(void) { return group_end(); }

/* At the end, so that a tracer which reads only the start is found out. */
static char *hash_in(const HcclRootInfo *info) { return (char *)(info + 1) - sizeof(uint64_t); }

HcclResult HcclGetRootInfo(HcclRootInfo *info) {
    *info = (HcclRootInfo){0};
    memcpy(hash_in(info), &(uint64_t){comm_new_id()}, sizeof(uint64_t));
    return HCCL_SUCCESS;
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo *info, uint32_t rank, HcclComm *comm) {
    Birth birth = {(Comm **)comm, 0, rank, size};
    memcpy(&birth.hash, hash_in(info), sizeof birth.hash);
    return comm_create(birth);
}

/* Its table is a file with the number of ranks. */
HcclResult HcclCommInitClusterInfo(const char *table, uint32_t rank, HcclComm *comm) {
    Birth birth = {(Comm **)comm, 1, rank};
    FILE *file = fopen(table, "r");
    assert(file && fscanf(file, "%d", &birth.size) == 1 && fclose(file) == 0);
    return comm_create(birth);
}

HcclResult HcclCommInitAll(uint32_t size, int32_t *devices, HcclComm *comms) {
    HcclRootInfo info;
    HcclGetRootInfo(&info);
    group_start();
    for (uint32_t rank = 0; rank < size; rank++) HcclCommInitRootInfo(size, &info, rank, comms + rank);
    return group_end();
}

HcclResult HcclCreateSubCommConfig(HcclComm *parent, uint32_t size, uint32_t *ranks, uint64_t id, uint32_t rank, HcclCommConfig *config,
                                   HcclComm *comm) {
    return comm_create((Birth){(Comm **)comm, comm_child_hash(*parent, id), rank, size});
}

HcclResult HcclCommDestroy(HcclComm comm) { return comm_destroy(comm), HCCL_SUCCESS; }

/* HCCL forbids these before the group that makes the communicator has ended. */
HcclResult HcclGetRankSize(HcclComm comm, uint32_t *size) { return assert(!((Comm *)comm)->is_busy), *size = ((Comm *)comm)->size, HCCL_SUCCESS; }
HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank) { return assert(!((Comm *)comm)->is_busy), *rank = ((Comm *)comm)->rank, HCCL_SUCCESS; }
