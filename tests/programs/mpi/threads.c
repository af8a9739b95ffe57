/* MPI_THREAD_MULTIPLE on 2 ranks.
 *
 * Three threads per rank run at once, and thread N swaps N integers with its twin 20 times under tag N. Then the main
 * thread posts a send and a receive of 10 integers for a new thread to complete, and completes two of 11 that the new
 * thread posted before it ended. */
#include <pthread.h>

#include "program.h"

static int peer, out[16], handed_in[16];
static MPI_Request handed[2];

static void *swap(void *argument) {
    int tag = (int)(long)argument, in[16];
    for (int round = 0; round < 20; round++) {
        MPI_Sendrecv(out, tag, MPI_INT, peer, tag, in, 16, MPI_INT, peer, tag, WORLD, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void post(int count) {
    MPI_Irecv(handed_in, 16, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &handed[0]);
    MPI_Issend(out, count, MPI_INT, peer, 0, WORLD, &handed[1]);
}

static void *take_over(void *unused) {
    for (int i = 0; i < 2; i++) MPI_Wait(&handed[i], MPI_STATUS_IGNORE);
    post(11);
    return unused;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t threads[3];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    assert(provided == MPI_THREAD_MULTIPLE);
    peer = 1 - rank_in(WORLD);
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, swap, (void *)(i + 1));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);

    post(10);
    pthread_create(threads, NULL, take_over, NULL);
    pthread_join(threads[0], NULL);
    MPI_Waitall(2, handed, MPI_STATUSES_IGNORE);
    MPI_Finalize();
    return 0;
}
