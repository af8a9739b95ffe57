/* Rank 1 finishes receives in another order than rank 0 sent them. The Nth message holds N integers, and rank 1 checks
 * that it got them in the order 3 1 2, 5 4, 7 6, 9 8. */
#include "program.h"

static int buffers[3][16];

static void expect(const MPI_Status *status, int expected) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    assert(count == expected);
}

static void finish(MPI_Request *request, int expected) {
    MPI_Status status;
    MPI_Wait(request, &status);
    expect(&status, expected);
}

static void receive(int tag, int expected) {
    MPI_Status status;
    MPI_Recv(buffers[2], 16, MPI_INT, 0, tag, WORLD, &status);
    expect(&status, expected);
}

static void receive_all(void) {
    MPI_Request requests[3];
    /* One tag: the order of posting decides, not the order of waiting. */
    for (int i = 0; i < 3; i++) MPI_Irecv(buffers[i], 16, MPI_INT, 0, 0, WORLD, &requests[i]);
    finish(&requests[2], 3);
    finish(&requests[0], 1);
    finish(&requests[1], 2);

    /* A wildcard that is still open has taken the first message. */
    MPI_Irecv(buffers[0], 16, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    receive(0, 5);
    finish(&requests[0], 4);

    /* A tag overtakes. */
    receive(2, 7);
    receive(1, 6);

    /* A cancelled receive takes no place in the queue. */
    MPI_Irecv(buffers[0], 16, MPI_INT, 0, 3, WORLD, &requests[0]);
    MPI_Irecv(buffers[1], 16, MPI_INT, 0, 3, WORLD, &requests[1]);
    MPI_Cancel(&requests[0]);
    MPI_Barrier(WORLD);
    receive(3, 9);
    finish(&requests[1], 8);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

static void send_all(void) {
    const int tags[9] = {0, 0, 0, 0, 0, 1, 2, 3, 3};
    MPI_Request requests[9];
    for (int i = 0; i < 9; i++) {
        if (i == 7) MPI_Barrier(WORLD);
        MPI_Isend(buffers, i + 1, MPI_INT, 1, tags[i], WORLD, &requests[i]);
    }
    MPI_Waitall(9, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank_in(WORLD) == 0 ? send_all() : receive_all();
    MPI_Finalize();
    return 0;
}
