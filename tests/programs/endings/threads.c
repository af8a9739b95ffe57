/* threads NAME: what a thread of the tracer's could disturb. Each prints what it saw. */
#include <sys/wait.h>

#include "job.h"

/* It blocks the signal only once the tracer's thread is there, which must not take it then. */
static void waits_for_signal(void) {
    sigset_t set;
    int signal;
    sigemptyset(&set), sigaddset(&set, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR2);
    usleep(1200000);
    sigwait(&set, &signal);
    printf("signal %d\n", signal == SIGUSR2);
}

static void forks(void) {
    int status, good = 0;
    for (double end = seconds_of(CLOCK_MONOTONIC) + 1.2; good < 50 || seconds_of(CLOCK_MONOTONIC) < end; good++) {
        if (!fork()) free(malloc(1 << 20)), good % 2 ? _exit(7) : exit(7);
        if (wait(&status) < 0 || WEXITSTATUS(status) != 7) return;
    }
    printf("forked\n");
}

static void *outlive(void *unused) {
    usleep(700000);
    printf("last thread\n");
    return NULL;
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD);
    MPI_Finalize();
    if (!strcmp(argv[1], "sigwait")) waits_for_signal();
    if (!strcmp(argv[1], "fork")) forks();
    if (strcmp(argv[1], "pthread_exit")) return 0;
    pthread_create(&(pthread_t){0}, NULL, outlive, NULL);
    pthread_exit(NULL);
}
