/* generated SEED FAULT RANK STEP: a job whose steps the seed picks, of which RANK meets FAULT at STEP.
 * With the fault `none` it finishes, and with `endless` it goes on until it is killed. */
#include "job.h"

enum { ALLREDUCE, BARRIER, BROADCAST, RING, HALO, POLLED_RING, TO_MASTER, PAIRS, HALVES, ALLTOALL, SUM_POLLED, PATTERNS };

static int in[1 << 16], out[1 << 16];
static MPI_Comm half;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned long long state;

/* All ranks draw the same numbers. */
static int draw(int below) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % below;
}

static void poll_until_done(int count, MPI_Request *requests, int microseconds) {
    for (int done = 0; MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE), !done;)
        if (microseconds) usleep(microseconds);
}

static void communicate(int tag) {
    int next = (rank + 1) % size, before = (rank + size - 1) % size, root = draw(size), count = 1 << draw(15);
    int pause = (int[]){0, 200, 5000, 30000}[draw(4)];
    MPI_Request requests[4];
    switch (draw(PATTERNS)) {
    case ALLREDUCE: MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD); break;
    case BARRIER: MPI_Barrier(WORLD); break;
    case BROADCAST: MPI_Bcast(in, count, MPI_INT, root, WORLD); break;
    case RING: MPI_Sendrecv(out, count, MPI_INT, next, tag, in, count, MPI_INT, before, tag, WORLD, IGNORE); break;
    case HALO:
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(in + side * count, count, MPI_INT, side ? next : before, tag, WORLD, requests + side);
            MPI_Isend(out, count, MPI_INT, side ? before : next, tag, WORLD, requests + 2 + side);
        }
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        break;
    case POLLED_RING:
        MPI_Irecv(in, count, MPI_INT, before, tag, WORLD, requests);
        MPI_Isend(out, count, MPI_INT, next, tag, WORLD, requests + 1);
        poll_until_done(2, requests, pause);
        break;
    case TO_MASTER:
        for (int other = 1; rank == root && other < size; other++) MPI_Recv(in, count, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, IGNORE);
        if (rank != root) MPI_Send(out, count, MPI_INT, root, tag, WORLD);
        break;
    case PAIRS:
        if (rank % 2) MPI_Recv(in, count, MPI_INT, rank - 1, tag, WORLD, IGNORE);
        else if (rank + 1 < size) MPI_Ssend(out, count, MPI_INT, rank + 1, tag, WORLD);
        break;
    case HALVES: MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, half); break;
    case ALLTOALL: MPI_Alltoall(out, 1 + count / 8, MPI_INT, in, 1 + count / 8, MPI_INT, WORLD); break;
    case SUM_POLLED: MPI_Iallreduce(out, in, count, MPI_INT, MPI_SUM, WORLD, requests), poll_until_done(1, requests, pause);
    }
}

#define IS(name) !strcmp(fault, name)

static void meet(const char *fault) {
    if (IS("sleeps")) sleep_on(0);
    if (IS("spins")) work(600);
    if (IS("locks")) pthread_mutex_lock(&mutex), pthread_mutex_lock(&mutex);
    if (IS("stops")) kill(getpid(), SIGSTOP);
    if (IS("is_killed")) kill(getpid(), SIGKILL);
    if (IS("aborts")) abort();
    if (IS("calls_abort")) MPI_Abort(WORLD, 5);
    if (IS("exits")) exit(2);
    if (IS("leaves")) MPI_Finalize(), exit(0);
    if (IS("strays")) MPI_Recv(in, 1, MPI_INT, (rank + 1) % size, 30000, WORLD, IGNORE);
}

int main(int argc, char **argv) {
    const char *fault = argv[2];
    int is_culprit, last = atoi(argv[4]);
    state = atoi(argv[1]);
    /* A heartbeat's collectives could not be ended in order. */
    int has_heartbeat = draw(4) == 0 && (IS("sleeps") || IS("spins") || IS("strays") || IS("endless"));
    start(has_heartbeat ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    is_culprit = rank == atoi(argv[3]);
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    if (has_heartbeat) start_heartbeat();
    for (int step = 0; step < last + 12 || IS("endless"); step++) {
        int slow = draw(size), microseconds = draw(3000), sleeps = draw(2);
        sleeps ? (void)usleep(microseconds) : work(microseconds * (rank == slow ? 3e-6 : 1e-6));
        if (step == last && IS("freezes")) {
            is_culprit ? freeze_after(300) : (void)usleep(900000);
            MPI_Allreduce(out, in, 1 << 14, MPI_INT, MPI_SUM, WORLD);
        }
        if (step == last && is_culprit) meet(fault);
        communicate(step % 30000);
    }
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
