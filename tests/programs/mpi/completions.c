/* Rank 1 completes receives from rank 0 with each Wait and Test function, first with statuses and then without.
 * A message with tag N holds N integers. One more receive stays pending throughout, and fails 100 polls of each kind.
 */
#include "program.h"

enum { LAST_TAG = 10, PENDING_TAG = 11, MANY = 300, MANY_TAG = 12, ROOM = 16 };
static int buffers[MANY][ROOM];

static void post(int tag, MPI_Request *request) {
    MPI_Irecv(buffers[tag], ROOM, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, request);
}

/* `requests` holds the pending receive and then null requests, so that an index differs from its status's place. */
static void complete_each_way(MPI_Request requests[4], MPI_Status *status, MPI_Status *statuses) {
    int done, index, indices[4];
    post(1, &requests[3]);
    MPI_Wait(&requests[3], status);
    post(2, &requests[3]);
    MPI_Waitany(4, requests, &index, status);
    post(3, &requests[3]);
    MPI_Waitsome(4, requests, &done, indices, statuses);
    assert(index == 3 && done == 1 && indices[0] == 3);
    post(4, &requests[1]);
    post(5, &requests[3]);
    MPI_Waitall(3, requests + 1, statuses);

    post(6, &requests[3]);
    POLL_UNTIL(done, MPI_Test, &requests[3], &done, status);
    post(7, &requests[3]);
    POLL_UNTIL(done, MPI_Testany, 4, requests, &index, &done, status);
    post(8, &requests[3]);
    POLL_UNTIL(done, MPI_Testsome, 4, requests, &done, indices, statuses);
    post(9, &requests[1]);
    post(10, &requests[3]);
    POLL_UNTIL(done, MPI_Testall, 3, requests + 1, &done, statuses);
}

static void receive_all(void) {
    int done, index;
    MPI_Request requests[4] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status status, statuses[4];
    post(PENDING_TAG, &requests[0]);
    complete_each_way(requests, &status, statuses);
    assert(status.MPI_TAG == 7 && statuses[0].MPI_TAG == 9 && statuses[2].MPI_TAG == 10);
    complete_each_way(requests, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE);

    for (int poll = 0; poll < 100; poll++) {
        MPI_Test(requests, &done, MPI_STATUS_IGNORE);
        MPI_Testany(1, requests, &index, &done, MPI_STATUS_IGNORE);
        MPI_Testsome(1, requests, &done, &index, MPI_STATUSES_IGNORE);
        MPI_Testall(1, requests, &done, MPI_STATUSES_IGNORE);
        MPI_Iprobe(0, MANY_TAG, WORLD, &done, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    /* This only looks. The wait completes the receive, and the next two find nothing to complete. */
    POLL_UNTIL(done, MPI_Request_get_status, requests[0], &done, &status);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Waitany(4, requests, &index, MPI_STATUS_IGNORE);
    MPI_Waitsome(1, requests, &done, &index, MPI_STATUSES_IGNORE);

    MPI_Request many[MANY];
    for (int i = 0; i < MANY; i++) MPI_Irecv(buffers[i], ROOM, MPI_INT, 0, MANY_TAG, WORLD, &many[i]);
    MPI_Waitall(MANY, many, MPI_STATUSES_IGNORE);
}

static void send(int tag) { MPI_Send(buffers, tag, MPI_INT, 1, tag, WORLD); }

static void send_all(void) {
    for (int i = 0; i < 2 * LAST_TAG; i++) send(1 + i % LAST_TAG);
    MPI_Barrier(WORLD);
    send(PENDING_TAG);
    for (int i = 0; i < MANY; i++) send(MANY_TAG);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank_in(WORLD) == 0 ? send_all() : receive_all();
    MPI_Finalize();
    return 0;
}
