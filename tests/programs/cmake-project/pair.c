/* pair pass|deadlock|lose|exit [REGION]: two ranks swap a number, rightly or not. */
#include <commtrace.h>
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, number = 0;
    const char *how = argv[1], *region = argc > 2 ? argv[2] : "swap";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    commtrace_region_begin(region);
    if (!strcmp(how, "deadlock")) MPI_Recv(&number, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(how, "lose") && rank == 0) MPI_Send(&number, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    MPI_Sendrecv_replace(&number, 1, MPI_INT, !rank, 0, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    commtrace_region_end(region);
    MPI_Finalize();
    return !strcmp(how, "exit");
}
