/* Counts the ranks with one MPI_Allreduce of 4 bytes. */
#include <mpi.h>

int count_ranks(void) {
    int count = 1;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return count;
}
