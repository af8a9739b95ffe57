/* Every kind of window, epoch and one-sided operation, on 2 ranks in reversed order. World rank 1 is the origin, and so
 * its target is the window's rank 1. An operation on N integers goes to displacement 10 x N. */
#include "program.h"

enum { TARGET = 1, INTEGERS = 256 };
static int out[16], in[16], origin;

static void fenced(MPI_Win window) {
    MPI_Win_fence(0, window);
    if (origin) {
        SIZED(MPI_Put)(out, 2, MPI_INT, TARGET, 20, 2, MPI_INT, window);
        SIZED(MPI_Get)(in, 3, MPI_INT, TARGET, 30, 3, MPI_INT, window);
        SIZED(MPI_Put)(out, 2, MPI_INT, MPI_PROC_NULL, 20, 2, MPI_INT, window);
    }
    MPI_Win_fence(0, window);
}

/* Two epochs. The target waits for the end of the first and polls for the end of the second. */
static void posted_and_started(MPI_Win window) {
    MPI_Group both, peer;
    MPI_Win_get_group(window, &both);
    MPI_Group_incl(both, 1, (int[]){origin ? TARGET : 0}, &peer);
    for (int epoch = 0, done; epoch < 2; epoch++) {
        if (origin) {
            MPI_Win_start(peer, 0, window);
            SIZED(MPI_Accumulate)(out, 4, MPI_INT, TARGET, 40, 4, MPI_INT, MPI_SUM, window);
            MPI_Win_complete(window);
        } else {
            MPI_Win_post(peer, 0, window);
            if (epoch == 0) MPI_Win_wait(window);
            if (epoch == 1) POLL_UNTIL(done, MPI_Win_test, window, &done);
        }
    }
}

static void locked(MPI_Win window) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
    SIZED(MPI_Get_accumulate)(out, 5, MPI_INT, in, 5, MPI_INT, TARGET, 50, 5, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(TARGET, window);
    /* Only fetches, so it has no origin buffer. */
    SIZED(MPI_Get_accumulate)(NULL, 0, MPI_INT, in, 6, MPI_INT, TARGET, 60, 6, MPI_INT, MPI_NO_OP, window);
    MPI_Win_flush_local(TARGET, window);
    MPI_Fetch_and_op(out, in, MPI_INT, TARGET, 10, MPI_SUM, window);
    MPI_Win_unlock(TARGET, window);
}

static void all_locked(MPI_Win window) {
    int fetched[16];
    MPI_Request requests[4];
    MPI_Win_lock_all(0, window);
    SIZED(MPI_Rput)(out, 7, MPI_INT, TARGET, 70, 7, MPI_INT, window, &requests[0]);
    SIZED(MPI_Rget)(in, 8, MPI_INT, TARGET, 80, 8, MPI_INT, window, &requests[1]);
    SIZED(MPI_Raccumulate)(out, 9, MPI_INT, TARGET, 90, 9, MPI_INT, MPI_MAX, window, &requests[2]);
    SIZED(MPI_Rget_accumulate)(out, 10, MPI_INT, fetched, 10, MPI_INT, TARGET, 100, 10, MPI_INT, MPI_SUM, window,
                               &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Win_flush_all(window);
    MPI_Compare_and_swap(out, out + 1, in, MPI_INT, TARGET, 10, window);
    MPI_Win_flush_local_all(window);
    MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
}

int main(int argc, char **argv) {
    static int exposed[INTEGERS];
    int *allocated, *shared;
    MPI_Comm comm;
    MPI_Win windows[4];
    MPI_Init(&argc, &argv);
    MPI_Comm_split(WORLD, 0, -rank_in(WORLD), &comm);
    origin = rank_in(comm) != TARGET;
    SIZED(MPI_Win_create)(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, comm, &windows[0]);
    SIZED(MPI_Win_allocate)(sizeof exposed, sizeof(int), MPI_INFO_NULL, comm, &allocated, &windows[1]);
    SIZED(MPI_Win_allocate_shared)(sizeof exposed, sizeof(int), MPI_INFO_NULL, comm, &shared, &windows[2]);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &windows[3]);

    fenced(windows[0]);
    posted_and_started(windows[1]);
    MPI_Barrier(comm);
    if (origin) locked(windows[2]);
    if (origin) all_locked(windows[1]);
    MPI_Barrier(comm);

    for (int i = 0; i < 4; i++) MPI_Win_free(&windows[i]);
    MPI_Finalize();
    return 0;
}
