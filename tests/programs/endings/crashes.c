/* crashes NAME: the last rank crashes, in a process that may have no handler for that. */
#include "job.h"

static int deeper(volatile char *outer) {
    volatile char frame[4096] = {*outer};
    return deeper(frame) + frame[1];
}

static void leave(int signal) { _exit(0); }

/* What the program finds for each signal, and whether a handler of its own then gets the crash. */
static void ask(void) {
    struct sigaction action;
    for (int number = 1; number < 32; number++)
        if (!sigaction(number, NULL, &action)) printf("%d:%d:%x ", number, action.sa_handler == SIG_DFL, action.sa_flags & SA_SIGINFO);
    MPI_Finalize();
    printf("%d\n", signal(SIGSEGV, leave) == SIG_DFL), fflush(stdout);
    *(volatile int *)8 = 1;
}

int main(int argc, char **argv) {
    int values[8] = {0};
    start(MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD); /* before */
    const char *name = rank == size - 1 ? argv[1] : "";
    if (!strcmp(name, "ask")) ask();
    if (!strcmp(name, "store")) *(volatile int *)8 = 1;
    if (!strcmp(name, "sent")) kill(getpid(), SIGBUS);
    if (!strcmp(name, "overflow")) deeper("");
    if (!strcmp(name, "heap")) {
        void *volatile block = malloc(8);
        free(block), free(block);
    }
    if (!strcmp(name, "overlap")) MPI_Allgather(values, 4, MPI_INT, values + 1, 4, MPI_INT, MPI_COMM_SELF); /* overlap */
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
