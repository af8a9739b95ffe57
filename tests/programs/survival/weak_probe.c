/* Has no MPI, and looks for one as libraries with optional MPI support do. */
#include <dlfcn.h>
#include <stdio.h>

extern int MPI_Initialized(int *) __attribute__((weak));
extern int MPI_Finalized(int *) __attribute__((weak));
extern int MPI_Get_version(int *, int *) __attribute__((weak));
extern int MPI_Comm_rank(void *, int *) __attribute__((weak));
extern int MPI_Init(int *, char ***) __attribute__((weak));
extern int MPI_Barrier(void *) __attribute__((weak));

int main(void) {
    printf("queries: %d %d %d %d\n", !!MPI_Initialized, !!MPI_Finalized, !!MPI_Get_version, !!MPI_Comm_rank);
    printf("by name: %d\n", !!dlsym(dlopen(NULL, RTLD_LAZY), "MPI_Initialized"));
    /* A tracer has to export these two, so they must fail cleanly. */
    printf("usable: %d %d\n", MPI_Init && MPI_Init(NULL, NULL) == 0, MPI_Barrier && MPI_Barrier(NULL) == 0);
    return 0;
}
