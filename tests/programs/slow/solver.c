/* solver MODE: all communication goes through one helper. In each step, rank 1 is late before the second sum, for the reason
 * that MODE names. */
#define _GNU_SOURCE
#include <mpi.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PHASE static void __attribute__((noinline))

static int rank, never_written[2];
static volatile double sink;

PHASE sum_over_ranks(double own) {
    double all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* helper */
    sink = all;
}

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static inline __attribute__((always_inline)) void burn(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (int i = 0; i < 20000; i++) sink = sink * 0.5 + i;
}

PHASE move_particles(void) { burn(0.004); }
PHASE stiff_sources(void) { burn(0.010); }
PHASE wait_for_licence(void) { usleep(10000), sink++; }
PHASE read_input(void) { poll(&(struct pollfd){never_written[0], POLLIN, 0}, 1, 10), sink++; }

PHASE touch_pages(void) {
    enum { BYTES = 32 << 20 };
    char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, BYTES, MADV_NOHUGEPAGE);
    for (int at = 0; at < BYTES; at += 4096) memory[at] = 1;
    munmap(memory, BYTES);
}

PHASE transport(void) {
    move_particles();
    sum_over_ranks(1); /* transport */
    sink++;
}

PHASE chemistry(const char *mode) {
    if (rank == 1 && !strcmp(mode, "computing")) stiff_sources();
    if (rank == 1 && !strcmp(mode, "sleeping")) wait_for_licence();
    if (rank == 1 && !strcmp(mode, "io")) read_input();
    if (rank == 1 && !strcmp(mode, "page_faults")) touch_pages();
    sum_over_ranks(2); /* chemistry */
    sink++;
}

int main(int argc, char **argv) {
    if (pipe(never_written)) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 70; step++) transport(), chemistry(argv[1]); /* main */
    MPI_Finalize();
    return 0;
}
