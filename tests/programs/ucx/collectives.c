/* One of each common MPI pattern. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char out[1 << 16], in[1 << 16];
    int rank, size;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    MPI_Alltoall(out, 1000, MPI_BYTE, in, 1000, MPI_BYTE, world);
    MPI_Allgather(out, 2000, MPI_BYTE, in, 2000, MPI_BYTE, world);
    MPI_Allreduce(out, in, 750, MPI_INT, MPI_SUM, world);
    MPI_Scatter(out, 4000, MPI_BYTE, in, 4000, MPI_BYTE, 0, world);
    MPI_Gather(out, 5000, MPI_BYTE, in, 5000, MPI_BYTE, 0, world);
    if (rank == 0) MPI_Send(out, 60000, MPI_BYTE, 1, 0, world);
    if (rank == 1) MPI_Recv(in, 60000, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
    for (int bytes = 1024; bytes <= 16384; bytes *= 4) MPI_Bcast(out, bytes, MPI_BYTE, 0, world);
    /* MPICH 4.0 over UCX's TCP hangs, also untraced, if a rank closes its connections while another is still in a call. */
    if (getenv("UCX_TLS") && strstr(getenv("UCX_TLS"), "tcp")) usleep(300000);
    MPI_Finalize();
    return 0;
}
