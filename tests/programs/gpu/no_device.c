/* The calls that the real NCCL answers without a GPU. It prints each result. */
#include <nccl.h>
#include <stdio.h>

#define SHOW(call) printf("%s: %d\n", #call, call)

int main(void) {
    int version, data[4];
    ncclUniqueId id = {0};
    ncclComm_t comm = NULL;
    ncclResult_t state;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    SHOW(ncclGetVersion(&version));
    SHOW(ncclGroupStart());
    SHOW(ncclGroupEnd());
    SHOW(ncclGroupEnd());
    SHOW(ncclAllReduce(data, data, 4, ncclInt32, ncclSum, NULL, NULL));
    SHOW(ncclAllReduceConfig(data, data, 4, ncclInt32, ncclSum, NULL, NULL, NULL));
    SHOW(ncclBcast(data, 4, ncclInt32, 0, NULL, NULL));
    SHOW(ncclSend(data, 4, ncclInt32, 0, NULL, NULL));
    SHOW(ncclCommGetAsyncError(NULL, &state));
    SHOW(ncclCommSplit(NULL, 0, 0, &comm, NULL));
    SHOW(ncclGetUniqueId(&id));
    SHOW(ncclCommInitRank(&comm, 1, id, 5));
    SHOW(ncclCommInitRankConfig(&comm, 1, id, -1, &config));
    SHOW(ncclCommInitAll(NULL, 1, NULL));
    SHOW(ncclCommDestroy(NULL));
    printf("%d %s\n", version, ncclGetLastError(NULL));
    return 0;
}
