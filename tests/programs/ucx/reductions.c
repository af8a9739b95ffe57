/* On 3 ranks, reductions of 120 bytes that give a rank less than that, or nothing. */
#include <mpi.h>

int main(int argc, char **argv) {
    int in[30] = {0}, out[30];
    MPI_Init(&argc, &argv);
    MPI_Reduce(in, out, 30, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD);
    MPI_Reduce_scatter_block(in, out, 10, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
