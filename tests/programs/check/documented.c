/* Gives the example of docs/check.md, which the test writes to example.c, all that it uses. */
#include <assert.h>
#include <commtrace.h>
#include <mpi.h>
#include <string.h>

static void add(char *sum, const char *term, int n) {
    for (int i = 0; i < n; i++) sum[i] += term[i];
}

int main(int argc, char **argv) {
    enum { n = 16 };
    char in[n], out[n], other[n];
    int rank, size;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    memset(in, rank + 1, n);
#include "example.c"
    assert(out[n - 1] == size * (size + 1) / 2);
    MPI_Finalize();
}
