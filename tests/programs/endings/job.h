/* What the programs that end badly share. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size;

static inline double seconds_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Of CPU time, so that a loaded machine does not make it less. */
static inline void work(double seconds) {
    for (double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + seconds; seconds_of(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int turn = 0; turn < 2000; turn++) {}
}

static inline void sleep_on(int signal) {
    for (;;) pause();
}

/* The calling thread stops wherever it is after this long, as if its driver never answered. */
static inline void freeze_after(long milliseconds) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, ._sigev_un._tid = gettid()};
    timer_t timer;
    signal(SIGUSR1, sleep_on);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000000}}, NULL);
}

static inline void *keep_heartbeat(void *comm) {
    for (int alive = 1;; usleep(40000)) MPI_Allreduce(MPI_IN_PLACE, &alive, 1, MPI_INT, MPI_MIN, *(MPI_Comm *)comm);
}

static inline void start_heartbeat(void) {
    static MPI_Comm comm;
    pthread_t thread;
    MPI_Comm_dup(WORLD, &comm);
    pthread_create(&thread, NULL, keep_heartbeat, &comm);
}

static inline void start(int level) {
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}
