/* Regions used carelessly, each with one MPI_Barrier directly inside unless it says otherwise. Runs on one rank. */
#include <commtrace.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void enter(const char *name) {
    commtrace_region_begin(name);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void *on_thread(void *unused) {
    (void)unused;
    enter("thread");
    commtrace_region_end("thread");
    return NULL;
}

int main(int argc, char **argv) {
    char name[1000] = {0};
    int provided;
    pthread_t thread;
    /* Holds MPI_Init_thread and no barrier. */
    commtrace_region_begin("start-up");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    commtrace_region_end("start-up");

    /* Neither the stray end nor the other thread disturbs "outer", whose end also closes "inner". */
    enter("outer");
    commtrace_region_end("never begun");
    pthread_create(&thread, NULL, on_thread, NULL);
    pthread_join(thread, NULL);
    enter("inner");
    commtrace_region_end("outer");

    /* One address holds different names. */
    for (int i = 0; i < 3; i++) {
        snprintf(name, sizeof name, "étape \"%d\"", i % 2);
        enter(name);
        commtrace_region_end(name);
    }
    memset(name, 'x', sizeof name - 1);
    enter(name);
    commtrace_region_end(name);

    /* Holds MPI_Finalize too. */
    enter("never ended");
    return MPI_Finalize();
}
