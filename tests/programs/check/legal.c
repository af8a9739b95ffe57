/* legal NAME: correct programs that look like faulty ones. On 3 ranks. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "../mpi/program.h"

#define IGNORE MPI_STATUS_IGNORE

static int rank, next, before, one[4], other[4], in[8], *exposed;
static MPI_Request requests[4];
static MPI_Win window;

/* Both sends have one handle. The second is waited for first. */
static void shared_handle(void) {
    MPI_Irecv(in, 4, MPI_INT, before, 0, WORLD, requests + 2);
    MPI_Irecv(in + 4, 4, MPI_INT, next, 1, WORLD, requests + 3);
    MPI_Isend(one, 4, MPI_INT, next, 0, WORLD, requests);
    MPI_Isend(other, 4, MPI_INT, before, 1, WORLD, requests + 1);
    MPI_Wait(requests + 1, IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, other, 4, MPI_INT, MPI_SUM, WORLD);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void look(void) {
    MPI_Irecv(in, 4, MPI_INT, before, 0, WORLD, requests);
    MPI_Send(one, 4, MPI_INT, next, 0, WORLD);
    for (int done = 0; !done;) MPI_Request_get_status(requests[0], &done, IGNORE);
    MPI_Allreduce(in, other, 4, MPI_INT, MPI_SUM, WORLD);
    MPI_Wait(requests, IGNORE);
}

static void open_window(void) {
    MPI_Win_allocate(64, sizeof(int), MPI_INFO_NULL, WORLD, &exposed, &window);
    *exposed = 0;
    MPI_Barrier(WORLD);
}

/* Rank 0 writes to rank 2, and rank 1 reads that once they have met. */
static void hand_over(void (*meet)(void)) {
    open_window();
    MPI_Win_lock_all(0, window);
    if (rank == 0) MPI_Put(one, 4, MPI_INT, 2, 4, 4, MPI_INT, window), MPI_Win_flush(2, window);
    meet();
    if (rank == 1) MPI_Get(in, 4, MPI_INT, 2, 4, 4, MPI_INT, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void by_flag(void) {
    if (rank == 0) MPI_Accumulate((int[]){1}, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_REPLACE, window), MPI_Win_flush(1, window);
    for (int found; rank == 1 && !*(volatile int *)exposed; MPI_Win_sync(window)) MPI_Iprobe(0, 0, WORLD, &found, IGNORE), usleep(1000);
    MPI_Win_sync(window);
}

static void by_synchronous_send(void) {
    if (rank == 0) MPI_Recv(other, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (rank == 1) MPI_Issend(other, 1, MPI_INT, 0, 0, WORLD, requests), MPI_Wait(requests, IGNORE);
}

static void by_persistent_send(void) {
    if (rank == 0) MPI_Recv(other, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (rank == 1) MPI_Start(requests + 1), MPI_Wait(requests + 1, IGNORE), MPI_Request_free(requests + 1);
}

static void by_probe(void) {
    if (rank == 0) MPI_Send(other, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Probe(0, 0, WORLD, IGNORE);
}

static void by_split(void) { MPI_Comm_split(WORLD, 0, rank, &(MPI_Comm){0}); }

static void by_nothing(void) {}

/* A lock on rank 0 guards rank 1's window. */
static void mutex(void) {
    open_window();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(in, 1, MPI_INT, 0, 0, 1, MPI_INT, window), MPI_Win_flush(0, window);
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    MPI_Put(one, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    MPI_Win_unlock(1, window), MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
}

/* It works, and now and then looks whether it is to stop. */
static void work(int milliseconds) {
    for (double end = MPI_Wtime() + milliseconds * 1e-3; MPI_Wtime() < end;) {}
}

static void glances(void) {
    for (int step = 0, found; step < 30; step++) work(50), MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE);
}

static void *listen_to(void *source) { return MPI_Recv(in, 1, MPI_INT, *(int *)source, 0, WORLD, IGNORE), NULL; }

/* A helper waits while the first thread works. */
static void listener(int source, int microseconds) {
    pthread_t helper;
    MPI_Barrier(WORLD);
    pthread_create(&helper, NULL, listen_to, &source);
    usleep(microseconds);
    MPI_Send(one, 1, MPI_INT, next, 0, WORLD);
    pthread_join(helper, NULL);
}

/* The first thread leaves all communication to another. */
static void delegate(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, listen_to, &(int){MPI_ANY_SOURCE});
    pthread_join(worker, NULL);
}

/* Rank 0's small receive has had rank 1's message, and rank 2's large one is for later. */
static void crowd(void) {
    if (rank == 0) MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, requests), MPI_Irecv(in + 1, 1, MPI_INT, 1, 1, WORLD, requests + 1);
    if (rank == 1) MPI_Ssend(one, 1, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 2) MPI_Send(one, 4, MPI_INT, 0, 0, WORLD);
    rank == 0 ? MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) : pause();
}

/* One buffer under 1,500 types, one after the other, while a receive stays posted. If `overlaps`, the last type reaches that. */
static void many_types(int overlaps) {
    static int cells[1503];
    if (rank == 0) MPI_Irecv(cells + 1502 - overlaps, 1, MPI_INT, 2, 0, WORLD, requests);
    for (int stride = 2; stride < 1502 && rank < 2; stride++) {
        MPI_Datatype type;
        MPI_Type_vector(2, 1, stride, MPI_INT, &type);
        MPI_Type_commit(&type);
        rank ? MPI_Recv(cells, 1, type, 0, 0, WORLD, IGNORE) : MPI_Send(cells, 1, type, 1, 0, WORLD);
        MPI_Type_free(&type);
    }
    if (!overlaps) MPI_Barrier(WORLD);
    if (rank == 2) usleep(200000), MPI_Send(one, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) MPI_Wait(requests, IGNORE);
}

int main(int argc, char **argv) {
#define IS(name) (!strcmp(argv[1], #name))
    int provided;
    MPI_Init_thread(&argc, &argv, IS(listener) || IS(receiver) || IS(delegate) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    rank = rank_in(WORLD), next = (rank + 1) % 3, before = (rank + 2) % 3;
    if (IS(requests)) shared_handle(), look();
    if (IS(flag)) hand_over(by_flag);
    if (IS(meetings)) {
        if (rank == 1) MPI_Ssend_init(other, 1, MPI_INT, 0, 0, WORLD, requests + 1);
        hand_over(by_persistent_send), hand_over(by_synchronous_send), hand_over(by_split), mutex(), hand_over(by_probe);
        if (rank == 1) MPI_Recv(other, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    }
    if (IS(types)) many_types(0);
    if (IS(glances)) glances();
    if (IS(listener)) listener(MPI_ANY_SOURCE, 1500000);
    if (IS(receiver)) listener(before, 30000000);
    /* Their likes that are at fault. */
    if (IS(race)) hand_over(by_nothing);
    if (IS(overlap)) many_types(1);
    if (IS(delegate)) delegate();
    if (IS(crowd)) crowd();
    return MPI_Finalize();
}
