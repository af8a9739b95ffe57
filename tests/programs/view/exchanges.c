/* Six ranks. Each of 6 steps shifts a halo along a line that does not wrap, and broadcasts from the next of 3 roots. */
#include <mpi.h>

int main(int argc, char **argv) {
    static char out[64], in[64];
    int rank, size, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = rank + 1 < size ? rank + 1 : MPI_PROC_NULL, before = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    for (int step = 0; step < 6; step++) {
        MPI_Sendrecv(out, 64, MPI_BYTE, next, 0, in, 64, MPI_BYTE, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Bcast(&value, 1, MPI_INT, step % 3, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
