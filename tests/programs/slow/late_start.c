/* A library that delays rank 1 inside MPI_Init, after the real one has returned. It goes behind commtrace's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

int MPI_Init(int *argc, char ***argv) {
    int rank, code = ((int (*)(int *, char ***))dlsym(RTLD_NEXT, "MPI_Init"))(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) usleep(600000);
    return code;
}
