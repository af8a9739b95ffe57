/* The loop whose cost is measured: MPI_Irecv, MPI_Send and MPI_Wait, from a rank to itself.
 *
 *     loop THREADS VARY
 *
 * With VARY=1 no tag or address ever comes again. Prints the median nanoseconds per call over its batches, the number
 * of calls, and its peak memory in KiB. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 15, ITERATIONS = 40000, MAX_THREADS = 2 };

static int vary;
static double nanos_per_call[MAX_THREADS * BATCHES];
static MPI_Comm comms[MAX_THREADS];
static pthread_barrier_t start;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *run(void *index) {
    long thread = (long)index, step = 0;
    char *from = calloc(BATCHES * ITERATIONS + 8, 1), *to = calloc(BATCHES * ITERATIONS + 8, 1);
    for (int batch = 0; batch < BATCHES; batch++) {
        pthread_barrier_wait(&start);
        double begin = now();
        for (int i = 0; i < ITERATIONS; i++, step += vary) {
            MPI_Request request;
            MPI_Irecv(to + step, 1, MPI_DOUBLE, 0, step, comms[thread], &request);
            MPI_Send(from + step, 1, MPI_DOUBLE, 0, step, comms[thread]);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        nanos_per_call[thread * BATCHES + batch] = (now() - begin) / (3.0 * ITERATIONS);
    }
    return NULL;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static long peak_kib(void) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kib) != 1) {}
    fclose(status);
    return kib;
}

int main(int argc, char **argv) {
    long threads = atol(argv[1]);
    int provided;
    vary = atoi(argv[2]);
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    pthread_barrier_init(&start, NULL, threads);
    pthread_t others[MAX_THREADS];
    for (long thread = 0; thread < threads; thread++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[thread]);
    for (long thread = 1; thread < threads; thread++) pthread_create(&others[thread], NULL, run, (void *)thread);
    run(0);
    for (long thread = 1; thread < threads; thread++) pthread_join(others[thread], NULL);
    qsort(nanos_per_call, threads * BATCHES, sizeof(double), ascending);
    printf("result %f %ld %ld\n", nanos_per_call[threads * BATCHES / 2], 3 * threads * BATCHES * ITERATIONS, peak_kib());
    MPI_Finalize();
    return 0;
}
