#include "core.h"
#include "rccl.h"

#define ON_STREAM ncclComm_t comm, cudaStream_t stream
#define DATA const void *from, void *to, size_t count, ncclDataType_t type

static Task task(Function function, DATA, int peer, ON_STREAM) {
    assert(type == ncclInt32 || type == ncclUint8 || type == ncclFloat64);
    const char *name = type == ncclInt32 ? "ncclInt32" : type == ncclUint8 ? "Unknown" : "ncclFloat64";
    return (Task){function, from, to, count, type == ncclInt32 ? 4 : type == ncclUint8 ? 1 : 8, name, peer, comm, stream};
}

static ncclResult_t add(Task task) {
    if (!task.comm || task.peer < 0 || task.peer >= task.comm->size) return ncclInvalidArgument;
    return task.function < SEND && task.count == 0 ? ncclSuccess : task_add(task);
}

/* As sends and receives, from or to one rank, or with -1 all. */
static ncclResult_t exchange(Task task, int source, int destination) {
    group_start();
    for (int peer = 0, rank = task.comm->rank; peer < task.comm->size; peer++) {
        size_t offset = peer * task.count * task.size;
        if ((source < 0 || source == rank) && (destination < 0 || destination == peer))
            part_add(task, SEND, peer, task.from + (destination < 0 ? offset : 0), task.count);
        if ((source < 0 || source == peer) && (destination < 0 || destination == rank))
            part_add(task, RECEIVE, peer, task.to + (source < 0 ? offset : 0), task.count);
    }
    return group_end();
}

#define COLLECTIVE(name, body, ...)                                                                        \
    ncclResult_t name(DATA, ##__VA_ARGS__, ON_STREAM) { return body; }                                     \
    ncclResult_t name##Config(DATA, ##__VA_ARGS__, ON_STREAM, const ncclCollConfig_t *config) {            \
        return config && config->magic != NCCL_API_MAGIC ? ncclInvalidArgument : body;                     \
    }
#define TASK(function, peer) task(function, from, to, count, type, peer, comm, stream)

COLLECTIVE(ncclAllReduce, add(TASK(ALL_REDUCE, 0)), ncclRedOp_t op)
COLLECTIVE(ncclReduceScatter, add(TASK(REDUCE_SCATTER, 0)), ncclRedOp_t op)
COLLECTIVE(ncclAllGather, add(TASK(ALL_GATHER, 0)))
COLLECTIVE(ncclBroadcast, add(TASK(BROADCAST, root)), int root)
COLLECTIVE(ncclReduce, add(TASK(REDUCE, root)), ncclRedOp_t op, int root)
COLLECTIVE(ncclAlltoAll, exchange(TASK(SEND, 0), -1, -1))
COLLECTIVE(ncclGather, exchange(TASK(SEND, 0), -1, root), int root)
COLLECTIVE(ncclScatter, exchange(TASK(SEND, 0), root, -1), int root)

/* Through the PLT, as in NCCL. */
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ON_STREAM) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ON_STREAM) {
    return add(task(SEND, from, NULL, count, type, peer, comm, stream));
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ON_STREAM) {
    return add(task(RECEIVE, NULL, to, count, type, peer, comm, stream));
}

#ifdef RCCL
ncclResult_t ncclAllToAll(DATA, ON_STREAM) { return exchange(TASK(SEND, 0), -1, -1); }

ncclResult_t ncclAllReduceWithBias(DATA, ncclRedOp_t op, ON_STREAM, const void *bias) {
    return bias ? add(TASK(ALL_REDUCE, 0)) : ncclInvalidArgument;
}

/* Out of its own public functions, as in RCCL. */
ncclResult_t ncclAllToAllv(const void *from, const size_t counts[], const size_t offsets[], void *to, const size_t to_counts[],
                           const size_t to_offsets[], ncclDataType_t type, ON_STREAM) {
    ncclGroupStart();
    for (int peer = 0; peer < comm->size; peer++) {
        ncclSend((const int32_t *)from + offsets[peer], counts[peer], type, peer, comm, stream);
        ncclRecv((int32_t *)to + to_offsets[peer], to_counts[peer], type, peer, comm, stream);
    }
    return ncclGroupEnd();
}
#else
/* They move nothing, and check that their last arguments arrive. */
ncclResult_t ncclPutSignal(const void *from, size_t count, ncclDataType_t type, int peer, ncclWindow_t window, size_t offset,
                           int signal, int context, unsigned flags, ON_STREAM) {
    return signal == 1 && context == 2 && flags == 3 && peer < comm->size && stream ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ON_STREAM) { return stream ? ncclSuccess : ncclInvalidArgument; }
#endif

ncclResult_t ncclGroupStart(void) { return group_start(), ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return group_end(); }
ncclResult_t ncclGetVersion(int *version) { return *version = standin_version(), ncclSuccess; }

/* The hash is at the end, so that a wrapper which passes on only the start of an id is found out. */
static uint64_t *hash_in(const ncclUniqueId *id) { return (uint64_t *)(id + 1) - 1; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = (ncclUniqueId){0};
    *hash_in(id) = getenv("NCCL_COMM_ID") ? 1 : comm_new_id();
    return ncclSuccess;
}

static ncclResult_t init(ncclComm_t *comm, int size, const ncclUniqueId *id, int rank, ncclConfig_t *config) {
    if (rank < 0 || rank >= size) return ncclInvalidArgument;
    return comm_create((Birth){comm, *hash_in(id), rank, size, .does_not_block = config && !config->blocking, .is_stored_early = true});
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) { return init(comm, size, &id, rank, NULL); }

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return init(comm, size, &id, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int count, ncclUniqueId *ids, ncclConfig_t *config) {
    return init(comm, size, ids, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    group_start();
    for (int rank = 0; rank < size; rank++) standin_set_device(devices ? devices[rank] : rank), init(comms + rank, size, &id, rank, NULL);
    return group_end();
}

/* Like NCCL, it says that it succeeded even while it goes on in the background. */
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *comm, ncclConfig_t *config) {
    parent->children++;
    comm_create((Birth){comm, comm_child_hash(parent, color), 0, 0, color, key, parent, parent->does_not_block});
    return ncclSuccess;
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *comm, ncclConfig_t *config, int flags) {
    int rank = parent->rank;
    for (int i = 0; i < count; i++) rank -= excluded[i] < parent->rank;
    standin_set_device(parent->device);
    return comm_create((Birth){comm, comm_child_hash(parent, -count - 1), rank, parent->size - count});
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t parent, ncclUniqueId *id) {
    *id = (ncclUniqueId){0};
    *hash_in(id) = comm_child_hash(parent, 1 << 20);
    return ncclSuccess;
}

ncclResult_t ncclCommGrow(ncclComm_t parent, int size, const ncclUniqueId *id, int rank, ncclComm_t *comm, ncclConfig_t *config) {
    return comm_create((Birth){comm, parent ? comm_child_hash(parent, 1 << 20) : *hash_in(id), parent ? parent->rank : rank, size});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return comm_destroy(comm), ncclSuccess; }
/* NCCL does not wait for work that is stuck. */
ncclResult_t ncclCommAbort(ncclComm_t comm) { return getenv("STANDIN_STUCK") ? (void)0 : comm_destroy(comm), ncclSuccess; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    *state = comm->is_busy ? ncclInProgress : getenv("STANDIN_REMOTE_ERROR") ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

/* NCCL warns of a question that comes too early, which a tracer must not cause. */
static ncclResult_t tell(ncclComm_t comm, int *answer, const int *value) {
    ncclResult_t state;
    assert(ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclSuccess);
    return *answer = *value, ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) { return tell(comm, size, &comm->size); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return tell(comm, rank, &comm->rank); }
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) { return tell(comm, device, &comm->device); }
