/* Persistent requests on 2 ranks. A message with tag N holds N integers and goes from rank 0 to rank 1.
 *
 * Tags 1 to 4, one per send mode, start together 3 times, and tag 1 twice more alone. New requests then reuse the freed
 * handles for tag 5. Tag 6 is an ordinary send whose request is freed while live. Nobody sends tag 7. */
#include "program.h"

enum { ROOM = 16 };
static int buffers[4][ROOM];

int main(int argc, char **argv) {
    static char attached[4096];
    MPI_Request requests[4];
    MPI_Init(&argc, &argv);
    MPI_Buffer_attach(attached, sizeof attached);
    int sender = rank_in(WORLD) == 0;
    if (sender) {
        SIZED(MPI_Send_init)(buffers, 1, MPI_INT, 1, 1, WORLD, &requests[0]);
        SIZED(MPI_Bsend_init)(buffers, 2, MPI_INT, 1, 2, WORLD, &requests[1]);
        SIZED(MPI_Ssend_init)(buffers, 3, MPI_INT, 1, 3, WORLD, &requests[2]);
        SIZED(MPI_Rsend_init)(buffers, 4, MPI_INT, 1, 4, WORLD, &requests[3]);
    } else {
        for (int i = 0; i < 4; i++) SIZED(MPI_Recv_init)(buffers[i], ROOM, MPI_INT, 0, i + 1, WORLD, &requests[i]);
    }
    for (int round = 0; round < 3; round++) {
        if (sender) MPI_Barrier(WORLD);
        MPI_Startall(4, requests);
        if (!sender) MPI_Barrier(WORLD);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }
    for (int round = 0; round < 2; round++) {
        MPI_Start(&requests[0]);
        /* The other three are inactive. */
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);

    if (sender) SIZED(MPI_Send_init)(buffers, 5, MPI_INT, 1, 5, WORLD, requests);
    if (!sender) SIZED(MPI_Recv_init)(buffers, ROOM, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
    MPI_Start(requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Request_free(requests);

    if (sender) {
        MPI_Issend(buffers, 6, MPI_INT, 1, 6, WORLD, requests);
        MPI_Request_free(requests);
    } else {
        int cancelled;
        MPI_Status status;
        MPI_Recv(buffers, ROOM, MPI_INT, 0, 6, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffers, ROOM, MPI_INT, 0, 7, WORLD, requests);
        MPI_Cancel(requests);
        MPI_Wait(requests, &status);
        MPI_Test_cancelled(&status, &cancelled);
        assert(cancelled);
    }
    MPI_Barrier(WORLD);
    MPI_Finalize();
    return 0;
}
