/* Each rank takes an item from the one before it, works on it and passes it on. Only rank 1 is slow. */
#include <unistd.h>

#include "../mpi/program.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD), size = size_of(WORLD), item = 0;
    MPI_Barrier(WORLD);
    for (int step = 0; step < 30; step++) {
        if (rank > 0) MPI_Recv(&item, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        usleep(rank == 1 ? 24000 : 4000);
        if (rank < size - 1) MPI_Ssend(&item, 1, MPI_INT, rank + 1, 0, WORLD);
    }
    return MPI_Finalize();
}
