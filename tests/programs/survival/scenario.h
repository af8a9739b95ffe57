/* The frame of the programs that do one unusual thing, picked by their first argument.
 *
 * Each scenario runs on two ranks, or one, and is followed by swap(), so a tracer that it confused shows. */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef THREAD_LEVEL
#define THREAD_LEVEL MPI_THREAD_SINGLE
#endif
#define WORLD MPI_COMM_WORLD
#define LENGTH(array) (sizeof(array) / sizeof *(array))

struct scenario {
    const char *name;
    void (*run)(void);
};

static int rank, peer;

/* Prints a line, and adds it to the file "transcript", because launchers drop the output of a job that crashes. */
static void say(const char *format, ...) {
    char line[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    FILE *transcript = fopen("transcript", "a");
    fprintf(transcript, "rank %d: %s\n", rank, line);
    fclose(transcript);
    printf("rank %d: %s\n", rank, line);
    fflush(stdout);
}

static inline void say_error(const char *what, int code) {
    int error_class;
    MPI_Error_class(code, &error_class);
    say("%s gives error class %d", what, error_class);
}

/* One MPI_Sendrecv of 4 bytes each way. Its frame is large, so it calls from deeper than any scenario did. */
static __attribute__((noinline)) void swap(void) {
    int values[4096] = {100 + rank};
    MPI_Sendrecv(&values[0], 1, MPI_INT, peer, 99, &values[1], 1, MPI_INT, peer, 99, WORLD, MPI_STATUS_IGNORE);
    say("swapped for %d", values[1]);
}

static int play(const struct scenario *scenarios, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(scenarios[i].name, name) != 0) continue;
        int size, provided;
        MPI_Init_thread(NULL, NULL, THREAD_LEVEL, &provided);
        MPI_Comm_rank(WORLD, &rank);
        MPI_Comm_size(WORLD, &size);
        peer = size - 1 - rank;
        scenarios[i].run();
        swap();
        return MPI_Finalize();
    }
    fprintf(stderr, "no scenario is named %s\n", name);
    return 64;
}
