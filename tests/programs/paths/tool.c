/* Another PMPI tool, whose wrapper has a helper of its own. */
#include <mpi.h>

static volatile int calls;

static int __attribute__((noinline)) count_and_pass_on(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    int code = PMPI_Allreduce(in, out, count, type, op, comm);
    calls++;
    return code;
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    int code = count_and_pass_on(in, out, count, type, op, comm);
    calls++;
    return code;
}
