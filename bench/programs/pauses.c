/* A rank sends itself messages, and prints the microseconds of one call at the 99.99th percentile and of the longest. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLS = 9000000 };

static int ascending(const void *one, const void *other) {
    return (*(const float *)one > *(const float *)other) - (*(const float *)one < *(const float *)other);
}

int main(int argc, char **argv) {
    double from = 0, to;
    MPI_Request request;
    float *times = memset(malloc(CALLS * sizeof(float)), 1, CALLS * sizeof(float));
    MPI_Init(&argc, &argv);
    double before = MPI_Wtime();
    for (int call = 0; call < CALLS; call++) {
        if (call % 3 == 0) MPI_Irecv(&to, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
        if (call % 3 == 1) MPI_Send(&from, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        if (call % 3 == 2) MPI_Wait(&request, MPI_STATUS_IGNORE);
        double now = MPI_Wtime();
        times[call] = 1e6 * (now - before), before = now;
    }
    MPI_Finalize();
    qsort(times, CALLS, sizeof(float), ascending);
    printf("%f %f\n", times[CALLS - CALLS / 10000], times[CALLS - 1]);
    return 0;
}
