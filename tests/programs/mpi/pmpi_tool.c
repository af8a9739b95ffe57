/* Another profiling tool. It counts each rank's MPI_Send and MPI_Barrier calls, and prints them in MPI_Finalize.
 * It forwards MPI_Send to PMPI_Send, as the standard suggests, and MPI_Barrier to the next MPI_Barrier. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int sends, barriers;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buffer, count, type, dest, tag, comm);
}

int MPI_Barrier(MPI_Comm comm) {
    int (*next)(MPI_Comm) = dlsym(RTLD_NEXT, "MPI_Barrier");
    barriers++;
    return next(comm);
}

int MPI_Finalize(void) {
    printf("%d sends, %d barriers\n", sends, barriers);
    return PMPI_Finalize();
}
