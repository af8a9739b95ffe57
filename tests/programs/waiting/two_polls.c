/* Rank 0 polls two requests in turn, until the late rank 1 sends for the one that is ENDING. */
#include <unistd.h>

#include "../mpi/program.h"

int main(int argc, char **argv) {
    int items[2] = {0}, done[2] = {0};
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Barrier(WORLD);
    if (rank_in(WORLD) == 0) {
        for (int tag = 0; tag < 2; tag++) MPI_Irecv(&items[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]);
        while (!done[ENDING]) {
            MPI_Test(&requests[0], &done[0], MPI_STATUS_IGNORE);
            MPI_Test(&requests[1], &done[1], MPI_STATUS_IGNORE);
        }
        MPI_Barrier(WORLD);
        MPI_Wait(&requests[!ENDING], MPI_STATUS_IGNORE);
    } else {
        usleep(200000);
        MPI_Send(items, 1, MPI_INT, 0, ENDING, WORLD);
        MPI_Barrier(WORLD);
        MPI_Send(items, 1, MPI_INT, 0, !ENDING, WORLD);
    }
    return MPI_Finalize();
}
