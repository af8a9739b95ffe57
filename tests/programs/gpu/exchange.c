/* exchange RANKS_PER_PROCESS: four ranks run each collective, a ring, and the same within two halves, and check the results.
 * One thread drives all of a process's ranks, in groups. It is built for NCCL, with -DRCCL or with -DHCCL. */
#ifdef HCCL
#include "hccl.h"
typedef HcclComm Comm;
#define NAME(name) Hccl##name
#define INT HCCL_DATA_TYPE_INT32
#define BYTE HCCL_DATA_TYPE_UINT8
#define SUM HCCL_REDUCE_SUM
#else
#include "rccl.h"
typedef ncclComm_t Comm;
#define NAME(name) nccl##name
#define INT ncclInt32
#define BYTE ncclUint8
#define SUM ncclSum
#endif
#include "job.h"

enum { RANKS = 4, LENGTH = 2048 };
static int first, last, in[RANKS][LENGTH], out[RANKS][LENGTH];
static Comm world[RANKS], half[RANKS];
static struct standin_stream *streams[RANKS];

#define EACH for (int r = first; r < last; r++)
#define WORLD world[r], streams[r]
#define HALF half[r], streams[r]

/* Runs the calls for each rank `r` in one group, on inputs of 1000 * r + index. */
#define STEP(...)                                                                   \
    do {                                                                            \
        EACH for (int i = 0; i < LENGTH; i++) in[r][i] = 1000 * r + i, out[r][i] = -1; \
        OK(NAME(GroupStart)());                                                     \
        EACH { __VA_ARGS__; }                                                       \
        OK(NAME(GroupEnd)());                                                       \
        EACH standin_stream_synchronize(streams[r]);                                \
    } while (0)

/* The halves are the even and the odd ranks, each in reverse. */
static void connect(void) {
#ifdef HCCL
    HcclRootInfo info;
    if (first == 0) OK(HcclGetRootInfo(&info));
    hand_round("id", first == 0, &info, sizeof info);
    if (last - first == RANKS) OK(HcclCommInitAll(RANKS, (int[]){7, 6, 5, 4}, world));
    else STEP(OK(HcclCommInitRootInfo(RANKS, &info, r, &world[r])));
    STEP(OK(HcclCreateSubCommConfig(&world[r], 2, (uint32_t[]){2 + r % 2, r % 2}, r % 2, 1 - r / 2, NULL, &half[r])));
#else
    ncclUniqueId id = shared_id("id");
    if (last - first == RANKS) OK(ncclCommInitAll(world, RANKS, (int[]){7, 6, 5, 4}));
    else STEP(standin_set_device(r - first); OK(ncclCommInitRank(&world[r], RANKS, id, r)));
    STEP(OK(ncclCommSplit(world[r], r % 2, -r, &half[r], NULL)));
#endif
}

/* Rank r has r + 1 values for each peer. */
static void irregular(void) {
    size_t rising[RANKS] = {1, 2, 3, 4}, starts[RANKS] = {0, 1, 3, 6}, own[RANKS][RANKS], own_starts[RANKS][RANKS];
    for (int i = 0; i < RANKS * RANKS; i++) own[i / RANKS][i % RANKS] = i / RANKS + 1, own_starts[i / RANKS][i % RANKS] = i % RANKS * (i / RANKS + 1);
#ifdef HCCL
    STEP(OK(HcclAlltoAllV(in[r], own[r], own_starts[r], INT, out[r], rising, starts, INT, WORLD)));
    EACH assert(out[r][6] == 3000 + 4 * r);
    STEP(OK(HcclAlltoAllVC(in[r], own, INT, out[r], INT, WORLD)));
    EACH assert(out[r][6] == 3000 + 4 * r);
    STEP(OK(HcclAllGatherV(in[r], r + 1, out[r], rising, starts, INT, WORLD)));
    EACH assert(out[r][9] == 3003);
    STEP(OK(HcclReduceScatterV(in[r], rising, starts, out[r], r + 1, INT, SUM, WORLD)));
    EACH assert(out[r][0] == 6000 + 4 * (int)starts[r]);
    STEP(OK(HcclBarrier(WORLD)));
#elif defined RCCL
    STEP(OK(ncclAllToAllv(in[r], own[r], own_starts[r], out[r], rising, starts, INT, WORLD)));
    EACH assert(out[r][6] == 3000 + 4 * r);
    STEP(OK(ncclAllReduceWithBias(in[r], out[r], 3, INT, SUM, WORLD, in[r])));
    EACH assert(out[r][2] == 6008);
#else
    (void)rising, (void)starts;
#endif
}

int main(int argc, char **argv) {
    first = process_number() * atoi(argv[1]), last = first + atoi(argv[1]);
    EACH streams[r] = standin_stream_create();
    connect();

    for (int step = 0; step < 3; step++) STEP(OK(NAME(AllReduce)(in[r], out[r], 1000, INT, SUM, WORLD)));
    EACH assert(out[r][999] == 6000 + 4 * 999);
    STEP(OK(NAME(Reduce)(in[r], out[r], 20, INT, SUM, 1, WORLD)));
    EACH assert(out[r][19] == (r == 1 ? 6076 : -1));
    STEP(OK(NAME(AllGather)(in[r], out[r], 30, INT, WORLD)));
    EACH assert(out[r][119] == 3029);
    STEP(OK(NAME(ReduceScatter)(in[r], out[r], 40, INT, SUM, WORLD)));
    EACH assert(out[r][0] == 6000 + 160 * r);
    STEP(OK(NAME(Scatter)(in[r], out[r], 50, INT, 3, WORLD)));
    EACH assert(out[r][0] == 3000 + 50 * r);
#ifdef HCCL
    STEP(OK(HcclAlltoAll(in[r], 60, INT, out[r], 60, INT, WORLD)));
#elif defined RCCL
    STEP(OK(ncclAllToAll(in[r], out[r], 60, INT, WORLD)));
#else
    STEP(OK(ncclAlltoAll(in[r], out[r], 60, INT, WORLD)));
#endif
    EACH assert(out[r][180] == 3000 + 60 * r);
#ifdef HCCL
    STEP(OK(HcclBroadcast(in[r], 10, INT, 2, WORLD)));
#else
    STEP(OK(ncclBcast(in[r], 10, INT, 2, WORLD)));
#endif
    EACH assert(in[r][9] == 2009);
    irregular();

    for (int step = 0; step < 2; step++)
        STEP(OK(NAME(Send)(in[r], 100 * (r + 1), BYTE, (r + 1) % RANKS, WORLD));
             OK(NAME(Recv)(out[r], 100 * ((r + 3) % RANKS + 1), BYTE, (r + 3) % RANKS, WORLD)));
    EACH assert(out[r][1] == 1000 * ((r + 3) % RANKS) + 1);

    STEP(OK(NAME(AllReduce)(in[r], out[r], 5, INT, SUM, HALF)));
    EACH assert(out[r][0] == 2000 + 2000 * (r % 2));
#ifdef HCCL
    STEP(OK(HcclBatchSendRecv((HcclSendRecvItem[]){{HCCL_SEND, in[r], 7, INT, r / 2}, {HCCL_RECV, out[r], 7, INT, r / 2}}, 2, HALF)));
#else
    STEP(OK(ncclSend(in[r], 7, INT, r / 2, HALF)); OK(ncclRecv(out[r], 7, INT, r / 2, HALF)));
#endif
    EACH assert(out[r][0] == 1000 * ((r + 2) % RANKS));

    EACH assert(NAME(Send)(in[r], 1, INT, RANKS, WORLD) != 0);
    EACH OK(NAME(CommDestroy)(half[r]));
    EACH OK(NAME(CommDestroy)(world[r]));
    return 0;
}
