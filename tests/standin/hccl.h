/* HCCL's interface, as far as the tracer wraps it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef void *HcclComm;
typedef void *aclrtStream;
typedef struct { char bytes[4108]; } HcclRootInfo;
typedef struct { size_t size; } HcclCommConfig;
typedef enum { HCCL_SUCCESS, HCCL_E_PARA } HcclResult;
typedef enum { HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN } HcclReduceOp;
typedef enum {
    HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_INT16, HCCL_DATA_TYPE_INT32, HCCL_DATA_TYPE_FP16, HCCL_DATA_TYPE_FP32,
    HCCL_DATA_TYPE_INT64, HCCL_DATA_TYPE_UINT64, HCCL_DATA_TYPE_UINT8, HCCL_DATA_TYPE_UINT16, HCCL_DATA_TYPE_UINT32,
    HCCL_DATA_TYPE_FP64, HCCL_DATA_TYPE_BFP16, HCCL_DATA_TYPE_INT128,
    HCCL_DATA_TYPE_HIF8 = 14, HCCL_DATA_TYPE_FP8E4M3, HCCL_DATA_TYPE_FP8E5M2, HCCL_DATA_TYPE_FP8E8M0,
} HcclDataType;
typedef struct {
    enum { HCCL_SEND, HCCL_RECV } sendRecvType;
    void *buf;
    uint64_t count;
    HcclDataType dataType;
    uint32_t remoteRank;
} HcclSendRecvItem;

HcclResult HcclGetRootInfo(HcclRootInfo *info);
HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo *info, uint32_t rank, HcclComm *comm);
HcclResult HcclCommInitRootInfoConfig(uint32_t size, const HcclRootInfo *info, uint32_t rank, const HcclCommConfig *config, HcclComm *comm);
HcclResult HcclCommInitClusterInfo(const char *table, uint32_t rank, HcclComm *comm);
HcclResult HcclCommInitClusterInfoConfig(const char *table, uint32_t rank, HcclCommConfig *config, HcclComm *comm);
HcclResult HcclCommInitAll(uint32_t size, int32_t *devices, HcclComm *comms);
HcclResult HcclCreateSubCommConfig(HcclComm *parent, uint32_t size, uint32_t *ranks, uint64_t id, uint32_t rank,
                                   HcclCommConfig *config, HcclComm *comm);
HcclResult HcclCommDestroy(HcclComm comm);
HcclResult HcclCommSuspend(HcclComm comm);
HcclResult HcclCommResume(HcclComm comm);
HcclResult HcclGetRankSize(HcclComm comm, uint32_t *size);
HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);
HcclResult HcclGroupStart(void);
HcclResult HcclGroupEnd(void);

#define ON_STREAM HcclComm comm, aclrtStream stream
HcclResult HcclAllReduce(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, ON_STREAM);
HcclResult HcclReduce(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root, ON_STREAM);
HcclResult HcclBroadcast(void *buffer, uint64_t count, HcclDataType type, uint32_t root, ON_STREAM);
HcclResult HcclAllGather(void *from, void *to, uint64_t count, HcclDataType type, ON_STREAM);
HcclResult HcclAllGatherV(void *from, uint64_t count, void *to, const void *counts, const void *offsets, HcclDataType type, ON_STREAM);
HcclResult HcclReduceScatter(void *from, void *to, uint64_t count, HcclDataType type, HcclReduceOp op, ON_STREAM);
HcclResult HcclReduceScatterV(void *from, const void *counts, const void *offsets, void *to, uint64_t count, HcclDataType type,
                              HcclReduceOp op, ON_STREAM);
HcclResult HcclScatter(void *from, void *to, uint64_t count, HcclDataType type, uint32_t root, ON_STREAM);
HcclResult HcclAlltoAll(const void *from, uint64_t count, HcclDataType type, const void *to, uint64_t to_count,
                        HcclDataType to_type, ON_STREAM);
HcclResult HcclAlltoAllV(const void *from, const void *counts, const void *offsets, HcclDataType type, const void *to,
                         const void *to_counts, const void *to_offsets, HcclDataType to_type, ON_STREAM);
HcclResult HcclAlltoAllVC(const void *from, const void *matrix, HcclDataType type, const void *to, HcclDataType to_type, ON_STREAM);
HcclResult HcclSend(void *buffer, uint64_t count, HcclDataType type, uint32_t peer, ON_STREAM);
HcclResult HcclRecv(void *buffer, uint64_t count, HcclDataType type, uint32_t peer, ON_STREAM);
HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, ON_STREAM);
HcclResult HcclBarrier(ON_STREAM);
