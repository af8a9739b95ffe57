/* Rank 1 frees a receive whose fate a tracer cannot see: a cancelled one, which takes no message, or with the argument
 * "wildcard" one that takes the first. Rank 0 then sends three messages, and all are received. */
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    static int first;
    int rank, value = 0, wildcard = strcmp(argv[1], "wildcard") == 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) {
        MPI_Request request;
        MPI_Irecv(&first, 1, MPI_INT, 0, wildcard ? MPI_ANY_TAG : 0, MPI_COMM_WORLD, &request);
        if (!wildcard) MPI_Cancel(&request);
        MPI_Request_free(&request);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = rank * wildcard; i < 3; i++) {
        if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
