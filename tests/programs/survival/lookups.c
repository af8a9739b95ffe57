/* What a program learns from the loader must not change: a pending error, and that a function is missing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int has_loaded = dlopen("./no-plugin.so", RTLD_NOW) != NULL, all;
    MPI_Allreduce(&has_loaded, &all, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    const char *error = dlerror();
    int is_kept = error && strstr(error, "no-plugin.so: cannot open");
    printf("error %d, then %d; ", is_kept, dlerror() != NULL);
    printf("next %d %d\n", dlsym(RTLD_NEXT, "MPI_Bcast") != NULL, dlsym(RTLD_NEXT, "ncclAllReduce") != NULL);
    return MPI_Finalize();
}
