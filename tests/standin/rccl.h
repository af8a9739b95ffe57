/* The functions that RCCL has besides NCCL's. */
#pragma once
#include <nccl.h>

ncclResult_t ncclAllToAll(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllToAllv(const void *from, const size_t counts[], const size_t offsets[], void *to, const size_t to_counts[],
                           const size_t to_offsets[], ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclAllReduceWithBias(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                   ncclComm_t comm, cudaStream_t stream, const void *bias);
