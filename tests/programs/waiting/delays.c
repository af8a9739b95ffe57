/* Rank 0 waits for rank 1, in every way. Each scenario's name ends with the kind of its wait. */
#include <commtrace.h>

#include "../mpi/program.h"
#include "arrivals.h"

enum { LARGE = 1 << 20 };
#define SMALL(peer) data, 8, MPI_BYTE, peer, 0, WORLD
#define BIG(peer) data, LARGE, MPI_BYTE, peer, 0, WORLD
#define NONE MPI_STATUS_IGNORE

static char data[LARGE], other[16], exposed[8];
static int done, one = 1, sum;
static MPI_Request requests[2];
static MPI_Message message;
static MPI_Comm reversed, ring;
static MPI_Win window;
static MPI_Group partner;

static void recv__late_sender(void) {
    if (is_late) ARRIVE, MPI_Send(SMALL(0));
    else ARRIVE, MPI_Recv(SMALL(MPI_ANY_SOURCE), NONE);
}

static void sendrecv__late_sender(void) {
    ARRIVE, MPI_Sendrecv(data, 8, MPI_BYTE, !is_late, 0, other, 8, MPI_BYTE, !is_late, 0, WORLD, NONE);
}

static void waitall__late_sender(void) {
    if (is_late) {
        usleep(DELAY_US / 2), MPI_Send(SMALL(0));
        ARRIVE, MPI_Send(SMALL(0));
    } else {
        MPI_Irecv(SMALL(1), &requests[0]), MPI_Irecv(other, 8, MPI_BYTE, 1, 0, WORLD, &requests[1]);
        ARRIVE, MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

static void test__late_sender(void) {
    if (is_late) ARRIVE, MPI_Send(SMALL(0));
    else for (MPI_Irecv(SMALL(1), requests), ARRIVE, done = 0; !done;) MPI_Test(requests, &done, NONE);
}

static void probe__late_sender(void) {
    if (is_late) ARRIVE, MPI_Send(SMALL(0));
    else ARRIVE, MPI_Probe(1, 0, WORLD, NONE);
    if (!is_late) MPI_Recv(SMALL(1), NONE);
}

static void improbe__late_sender(void) {
    if (is_late) ARRIVE, MPI_Send(SMALL(0));
    else for (ARRIVE, done = 0; !done;) MPI_Improbe(1, 0, WORLD, &done, &message, NONE);
    if (!is_late) MPI_Mrecv(data, 8, MPI_BYTE, &message, NONE);
}

static void persistent__late_sender(void) {
    is_late ? MPI_Send_init(SMALL(0), requests) : MPI_Recv_init(SMALL(1), requests);
    ARRIVE, MPI_Start(requests), MPI_Wait(requests, NONE);
    MPI_Request_free(requests);
}

static void ssend__late_receiver(void) {
    if (is_late) ARRIVE, MPI_Recv(SMALL(0), NONE);
    else ARRIVE, MPI_Ssend(SMALL(1));
}

static void isend__late_receiver(void) {
    if (is_late) ARRIVE, MPI_Recv(BIG(0), NONE);
    else MPI_Isend(BIG(1), requests), ARRIVE, MPI_Wait(requests, NONE);
}

/* The receive is posted in time, but nothing moves while its rank is outside MPI. */
static void progress__late_receiver(void) {
    if (is_late) MPI_Irecv(BIG(0), requests);
    else usleep(DELAY_US / 5);
    if (is_late) ARRIVE, MPI_Wait(requests, NONE);
    else ARRIVE, MPI_Send(BIG(1));
}

static void eager__nothing(void) {
    if (is_late) ARRIVE, MPI_Recv(SMALL(0), NONE);
    else ARRIVE, MPI_Send(SMALL(1)), usleep(DELAY_US);
}

static void work_between_polls__nothing(void) {
    if (is_late) ARRIVE, MPI_Send(SMALL(0));
    else for (MPI_Irecv(SMALL(1), requests), ARRIVE, done = 0; !done; usleep(2000)) MPI_Test(requests, &done, NONE);
}

static void barrier__wait_at_collective(void) {
    commtrace_region_begin("uneven");
    ARRIVE, MPI_Barrier(WORLD);
    commtrace_region_end("uneven");
}

static void allreduce__wait_at_collective(void) {
    ARRIVE, MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
}

static void iallreduce__wait_at_collective(void) {
    ARRIVE, MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, requests), MPI_Wait(requests, NONE);
}

static void scan__wait_at_collective(void) {
    ARRIVE, MPI_Scan(&one, &sum, 1, MPI_INT, MPI_SUM, reversed);
}

static void neighbours__wait_at_collective(void) {
    ARRIVE, MPI_Neighbor_allgather(data, 8, MPI_BYTE, other, 8, MPI_BYTE, ring);
}

static void persistent__wait_at_collective(void) {
#ifdef HAS_MPI_4
    MPI_Allreduce_init(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
    ARRIVE, MPI_Start(requests), MPI_Wait(requests, NONE);
    MPI_Request_free(requests);
#endif
}

static void bcast__late_broadcast(void) {
    ARRIVE, MPI_Bcast(data, 8, MPI_BYTE, 0, reversed);
}

static void reduce__early_reduce(void) {
    ARRIVE, MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
}

static void fence__wait_at_fence(void) {
    MPI_Win_fence(0, window);
    MPI_Put(data, 8, MPI_BYTE, !is_late, 0, 8, MPI_BYTE, window);
    ARRIVE, MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

#define GET MPI_Get(data, 8, MPI_BYTE, !is_late, 0, 8, MPI_BYTE, window)

static void start__late_post(void) {
    if (is_late) ARRIVE, MPI_Win_post(partner, 0, window), MPI_Win_wait(window);
    else ARRIVE, MPI_Win_start(partner, 0, window), GET, MPI_Win_complete(window);
}

static void wait__late_complete(void) {
    is_late ? (MPI_Win_start(partner, 0, window), GET) : MPI_Win_post(partner, 0, window);
    if (is_late) ARRIVE, MPI_Win_complete(window);
    else ARRIVE, MPI_Win_wait(window);
}

static void lock__lock_contention(void) {
    if (is_late) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Barrier(WORLD);
    if (is_late) ARRIVE, MPI_Win_unlock(1, window);
    else ARRIVE, MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window), GET, MPI_Win_unlock(1, window);
}

int main(int argc, char **argv) {
    void (*const scenarios[])(void) = {
        recv__late_sender, sendrecv__late_sender, waitall__late_sender, test__late_sender, probe__late_sender,
        improbe__late_sender, persistent__late_sender, ssend__late_receiver, isend__late_receiver, progress__late_receiver,
        eager__nothing, work_between_polls__nothing, barrier__wait_at_collective, allreduce__wait_at_collective,
        iallreduce__wait_at_collective, scan__wait_at_collective, neighbours__wait_at_collective,
        persistent__wait_at_collective, bcast__late_broadcast, reduce__early_reduce, fence__wait_at_fence, start__late_post,
        wait__late_complete, lock__lock_contention};
    MPI_Init(&argc, &argv);
    is_late = rank_in(WORLD);
    MPI_Comm_split(WORLD, 0, !is_late, &reversed);
    MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &ring);
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, (int[]){!is_late}, &partner);
    for (size_t i = 0; i < ROUNDS * sizeof scenarios / sizeof *scenarios; i++) MPI_Barrier(WORLD), scenarios[i / ROUNDS]();
    MPI_Barrier(WORLD);
    MPI_Win_free(&window);
    write_arrivals();
    return MPI_Finalize();
}
