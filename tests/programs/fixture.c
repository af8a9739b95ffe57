/* Made the traces in tests/fixtures, on 2 ranks over UCX with --max-size 1m: the directory has 100 steps, the pack 100,000.
 *
 * Rank 0 sends rank 1 a message of 8 bytes per step, then 5 while paused, then 3 of 16 bytes in a region. Rank 1 polls
 * 1,000 times in vain, and then waits for a message that never comes, until rank 0 aborts. */
#include <commtrace.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static void pass(int rank, int messages, int doubles) {
    double data[2] = {0};
    for (int i = 0; i < messages; i++) {
        if (rank == 0) MPI_Send(data, doubles, MPI_DOUBLE, 1, i % 30000, MPI_COMM_WORLD);
        else MPI_Recv(data, doubles, MPI_DOUBLE, 0, i % 30000, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    int rank, found;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pass(rank, atoi(argv[1]), 1);
    MPI_Pcontrol(0);
    pass(rank, 5, 1);
    MPI_Pcontrol(1);
    commtrace_region_begin("last");
    pass(rank, 3, 2);
    commtrace_region_end("last");
    for (int i = 0; rank == 1 && i < 1000; i++) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    sleep(1);
    MPI_Abort(MPI_COMM_WORLD, 1);
    return 0;
}
