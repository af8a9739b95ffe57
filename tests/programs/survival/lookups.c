/* What a program learns from the loader must not change: a pending error, and that a function is missing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* This runs before any library's constructor. */
static const char *early;
static void fail_early(void) {
    static char text[200];
    dlopen("./no-library.so", RTLD_NOW);
    early = dlerror();
    if (early) early = strncpy(text, early, sizeof text - 1);
}
__attribute__((used, section(".preinit_array"))) static void (*const on_start)(void) = fail_early;

int main(int argc, char **argv) {
    char expected[200];
    MPI_Init(&argc, &argv);
    dlopen("./no-plugin.so", RTLD_NOW);
    snprintf(expected, sizeof expected, "%s", dlerror());
    int has_loaded = dlopen("./no-plugin.so", RTLD_NOW) != NULL, all;
    MPI_Allreduce(&has_loaded, &all, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    const char *error = dlerror();
    /* The text that has been read outlasts another first call too. */
    MPI_Bcast(&all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    int is_kept = early && strstr(early, "no-library.so") && error && strcmp(error, expected) == 0;
    printf("error %d, then %d; ", is_kept, dlerror() != NULL);
    printf("next %d %d\n", dlsym(RTLD_NEXT, "MPI_Bcast") != NULL, dlsym(RTLD_NEXT, "ncclAllReduce") != NULL);
    return MPI_Finalize();
}
