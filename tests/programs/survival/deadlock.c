/* Three ranks pass 20 messages of 4 bytes each round a ring, write their pids to the files pid.RANK, and hang: rank 0
 * in MPI_Recv, rank 1 in MPI_Barrier and rank 2 in MPI_Wait. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, token = 0;
    char name[32];
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    for (int i = 0; i < 20; i++)
        MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 1) % 3, 0, (rank + 2) % 3, 0, world, MPI_STATUS_IGNORE);

    snprintf(name, sizeof name, "pid.%d", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d", getpid());
    fclose(file);

    if (rank == 0) MPI_Recv(&token, 1, MPI_INT, 1, 1, world, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Barrier(world);
    MPI_Irecv(&token, 1, MPI_INT, 0, 1, world, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
