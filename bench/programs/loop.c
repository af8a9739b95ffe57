/* The loop whose cost is measured: MPI_Irecv, MPI_Send and MPI_Wait, from a rank to itself.
 *
 *     loop THREADS VARY[,DEPTH]
 *
 * For each line on stdin it runs one batch, and prints the nanoseconds per call, the number of calls, and its peak memory
 * in KiB. With VARY=1 no tag or address ever comes again. The first thread calls from DEPTH frames further down. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ITERATIONS = 20000, MAX_BATCHES = 1000, MAX_THREADS = 2 };

static int vary, depth, is_over;
static MPI_Comm comms[MAX_THREADS];
static double nanos[MAX_THREADS];
static pthread_barrier_t turn;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void run_batch(long thread, int batch) {
    static __thread char *from, *to;
    if (!from) from = calloc(MAX_BATCHES, ITERATIONS + 8), to = calloc(MAX_BATCHES, ITERATIONS + 8);
    int step = vary * batch * ITERATIONS;
    double begin = now();
    for (int i = 0; i < ITERATIONS; i++, step += vary) {
        MPI_Request request;
        MPI_Irecv(to + step, 1, MPI_DOUBLE, 0, step, comms[thread], &request);
        MPI_Send(from + step, 1, MPI_DOUBLE, 0, step, comms[thread]);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    nanos[thread] = now() - begin;
}

static __attribute__((noinline)) void descend(int frames, int batch) {
    volatile char locals[64];
    frames > 1 ? descend(frames - 1, batch) : run_batch(0, batch);
    locals[0] = 0;
}

static void *second_thread(void *unused) {
    for (int batch = 0; pthread_barrier_wait(&turn), !is_over; batch++) {
        run_batch(1, batch);
        pthread_barrier_wait(&turn);
    }
    return unused;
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
    sscanf(argv[2], "%d,%d", &vary, &depth);
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    for (long thread = 0; thread < threads; thread++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[thread]);
    pthread_t second;
    pthread_barrier_init(&turn, NULL, threads);
    if (threads > 1) pthread_create(&second, NULL, second_thread, NULL);
    for (int batch = 0; batch < MAX_BATCHES && getchar() != EOF; batch++) {
        pthread_barrier_wait(&turn);
        depth ? descend(depth, batch) : run_batch(0, batch);
        pthread_barrier_wait(&turn);
        long calls = 3 * threads * ITERATIONS;
        printf("result %f %ld %ld\n", (nanos[0] + nanos[1]) / calls, calls, peak_kib());
        fflush(stdout);
    }
    is_over = 1;
    pthread_barrier_wait(&turn);
    if (threads > 1) pthread_join(second, NULL);
    MPI_Finalize();
    return 0;
}
