/* Rank 0's MPI_Sendrecv is truncated, and its error handler joins a barrier that rank 1 reaches only after that message. */
#include <mpi.h>

static void join_barrier(MPI_Comm *comm, int *code, ...) { MPI_Barrier(*comm); }

int main(int argc, char **argv) {
    int rank, out[2] = {0}, in[2];
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_create_errhandler(join_barrier, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Sendrecv(out, 2, MPI_INT, 1 - rank, 0, in, 1 + rank, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
