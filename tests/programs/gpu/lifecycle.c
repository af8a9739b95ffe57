/* Four processes make a communicator in each way, and reduce as many values on each as it is in line. */
#include <nccl.h>

#include "job.h"

static int rank, in[64], out[256];
static cudaStream_t stream;

static void wait_until_ready(ncclComm_t comm) {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress; usleep(100)) OK(ncclCommGetAsyncError(comm, &state));
}

static void reduce(ncclComm_t comm, int count) {
    ncclResult_t result = ncclAllReduce(in, out, count, ncclInt32, ncclSum, comm, stream);
    assert(result == ncclSuccess || result == ncclInProgress);
    standin_stream_synchronize(stream);
}

/* The place of the handle is gone before the handle is used. */
static __attribute__((noinline)) ncclComm_t split_in_background(ncclComm_t parent, int color) {
    ncclComm_t *place = malloc(1 << 20);
    OK(ncclCommSplit(parent, color, 0, place, NULL));
    wait_until_ready(parent);
    while (color >= 0 && !__atomic_load_n(place, __ATOMIC_ACQUIRE)) usleep(100);
    ncclComm_t comm = *place;
    if (comm) wait_until_ready(comm);
    free(place);
    return comm;
}

static void configured_forms(ncclComm_t comm) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    OK(ncclAllReduceConfig(in, out, 16, ncclInt32, ncclSum, comm, stream, &config));
    OK(ncclReduceScatterConfig(in, out, 16, ncclInt32, ncclSum, comm, stream, &config));
    OK(ncclAllGatherConfig(in, out, 16, ncclInt32, comm, stream, &config));
    OK(ncclAlltoAllConfig(in, out, 16, ncclInt32, comm, stream, &config));
    OK(ncclBroadcastConfig(in, out, 16, ncclInt32, 1, comm, stream, &config));
    OK(ncclScatterConfig(in, out, 16, ncclInt32, 1, comm, stream, &config));
    OK(ncclGatherConfig(in, out, 16, ncclInt32, 1, comm, stream, &config));
    OK(ncclReduceConfig(in, out, 16, ncclInt32, ncclSum, 1, comm, stream, &config));
    config.magic = 0;
    assert(ncclReduceConfig(in, out, 16, ncclInt32, ncclSum, 1, comm, stream, &config) == ncclInvalidArgument);
    OK(ncclPutSignal(in, 3, ncclFloat64, (rank + 1) % 4, NULL, 0, 1, 2, 3, comm, stream));
    OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, (rank + 3) % 4}, comm, stream));
    standin_stream_synchronize(stream);
}

int main(void) {
    rank = process_number(), stream = standin_stream_create();
    ncclComm_t first, some, second, shrunk = NULL, grown, pair;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0, config.commName = "data \"parallel\"";
    assert(ncclCommInitRankConfig(&first, 4, shared_id("first"), rank, &config) == ncclInProgress);
    wait_until_ready(first);
    reduce(first, 1);
    if ((some = split_in_background(first, rank == 0 ? NCCL_SPLIT_NOCOLOR : 5))) reduce(some, 2), OK(ncclCommAbort(some));
    OK(ncclCommFinalize(first));
    OK(ncclCommDestroy(first));

    /* No communicator is left, so the plugin has been closed and is loaded anew. */
    ncclUniqueId id = shared_id("second");
    OK(ncclCommInitRankScalable(&second, 4, 3 - rank, 1, &id, NULL));
    reduce(second, 3);
    if (rank != 1) OK(ncclCommShrink(second, (int[]){2}, 1, &shrunk, NULL, NCCL_SHRINK_DEFAULT)), reduce(shrunk, 4);
    if (rank == 3) OK(ncclCommGetUniqueId(shrunk, &id));
    hand_round("grown", rank == 3, &id, sizeof id);
    OK(ncclCommGrow(shrunk, 4, rank % 2 ? &id : NULL, rank == 1 ? 3 : -1, &grown, NULL));
    reduce(grown, 5);
    OK(ncclCommSplit(grown, rank / 2, rank, &pair, NULL));
    reduce(pair, 6);
    configured_forms(second);

    setenv("STANDIN_REMOTE_ERROR", "1", 1);
    for (int poll = 0; poll < 10; poll++) wait_until_ready(second);
    return 0;
}
