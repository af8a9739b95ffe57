/* Rank 0 polls two requests in turn. The second one ends the loop, when the late rank 1 sends for it. */
#include <unistd.h>

#include "../mpi/program.h"

int main(int argc, char **argv) {
    int items[2] = {0}, done[2] = {0};
    MPI_Request first, second;
    MPI_Init(&argc, &argv);
    MPI_Barrier(WORLD);
    if (rank_in(WORLD) == 0) {
        MPI_Irecv(&items[0], 1, MPI_INT, 1, 0, WORLD, &first);
        MPI_Irecv(&items[1], 1, MPI_INT, 1, 1, WORLD, &second);
        while (!done[1]) {
            MPI_Test(&first, &done[0], MPI_STATUS_IGNORE);
            MPI_Test(&second, &done[1], MPI_STATUS_IGNORE);
        }
        MPI_Barrier(WORLD);
        MPI_Wait(&first, MPI_STATUS_IGNORE);
    } else {
        usleep(200000);
        MPI_Send(&items[1], 1, MPI_INT, 0, 1, WORLD);
        MPI_Barrier(WORLD);
        MPI_Send(&items[0], 1, MPI_INT, 0, 0, WORLD);
    }
    return MPI_Finalize();
}
