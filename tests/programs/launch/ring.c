/* Each rank sends one int to the next, once: as many messages as ranks. Each then prints its LD_PRELOAD.
 *
 * With the argument "stdin", rank 0 first copies a line from its input to its output.
 * With "hang", each rank goes on to print "ready", and waits for a message that never comes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int rank, ranks, received;
    char line[256];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (strcmp(mode, "stdin") == 0 && rank == 0 && fgets(line, sizeof line, stdin)) fputs(line, stdout);

    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, &received, 1, MPI_INT, (rank + ranks - 1) % ranks, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const char *preload = getenv("LD_PRELOAD");
    printf("LD_PRELOAD=%s\n", preload ? preload : "");

    if (strcmp(mode, "hang") == 0) {
        puts("ready");
        fflush(stdout);
        MPI_Recv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
