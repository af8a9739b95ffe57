/* Steps of a halo exchange and an allreduce. Each rank works for the milliseconds that its own argument gives. The work is a
 * sleep, so that the ranks need not have a core each. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { STEPS = 100, HALO = 512 };

int main(int argc, char **argv) {
    int rank, size;
    static double out[HALO], in[HALO];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < STEPS; step++) {
        usleep(1000 * atoi(argv[1 + rank]));
        MPI_Sendrecv(out, HALO, MPI_DOUBLE, (rank + 1) % size, 0, in, HALO, MPI_DOUBLE, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
