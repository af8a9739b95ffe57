/* pulse SECONDS SHARE: after one call, works for that share of each 10 ms and sleeps for the rest. Prints the share of a
 * core that the process's other threads took meanwhile. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static double of_other_threads(void) { return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID); }

int main(int argc, char **argv) {
    double length = atof(argv[1]), share = atof(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    sleep(2);
    double before = of_other_threads(), start = seconds(CLOCK_MONOTONIC), now;
    while ((now = seconds(CLOCK_MONOTONIC)) < start + length) {
        while (seconds(CLOCK_MONOTONIC) < now + share * 0.01) {}
        if (share < 1) usleep(share ? (1 - share) * 1e4 : length * 1e6);
    }
    printf("%g\n", (of_other_threads() - before) / (now - start));
    return MPI_Finalize();
}
