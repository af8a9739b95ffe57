/* astray MODE: three ranks, which end in different places for good. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define STEP static void __attribute__((noinline))

static volatile double sink;
static int rank;

STEP sum_over_ranks(void) {
    double own = 1, all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    sink = all;
}

STEP never_converges(void) {
    while (sink != -1) sink = sink * 0.5 + 1;
}

STEP waits_for_licence(void) { sleep(600), sink++; }

STEP solve(const char *mode) {
    if (rank == 2 && !strcmp(mode, "computing")) never_converges();
    if (rank == 2 && !strcmp(mode, "sleeping")) waits_for_licence();
    sum_over_ranks(); /* solve */
    sink++;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 40; step++) {
        sum_over_ranks();
        if (rank == 0 && step == 20 && !strcmp(argv[1], "extra")) sum_over_ranks(); /* extra */
        solve(step == 30 ? argv[1] : "");
    }
    MPI_Finalize();
    return 0;
}
