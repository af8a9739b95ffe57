/* A ring of 3 ranks. ring.cpp, ring.F90 and ring.py make the same calls, so any of them can be a rank of it.
 *
 * Each rank sends 3 x 4, 2, 3, 6 and 7 integers to its right and 5 to its left. No two calls share a line. */
#include <mpi.h>

/* Its frame differs in size from call to call. */
static __attribute__((noinline)) void pass_on(int count, int left, int right, MPI_Comm ring) {
    int out[count * 100], in[count * 100], index;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    out[0] = count;
    MPI_Irecv(in, count, MPI_INT, left, 4, ring, &requests[1]);
    MPI_Send(out, count, MPI_INT, right, 4, ring);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank, out[8] = {0}, in[8], more[8], counts[3] = {1, 2, 4}, offsets[3] = {0, 1, 3};
    MPI_Comm ring;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_rank(ring, &rank);
    int left = (rank + 2) % 3, right = (rank + 1) % 3;

    for (int lap = 0; lap < 3; lap++) {
        MPI_Irecv(in, 8, MPI_INT, MPI_ANY_SOURCE, 0, ring, &requests[0]);
        MPI_Send(out, 4, MPI_INT, right, 0, ring);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
    MPI_Barrier(ring);

    MPI_Irecv(in, 8, MPI_INT, left, 1, ring, &requests[0]);
    MPI_Irecv(more, 8, MPI_INT, left, 2, ring, &requests[1]);
    MPI_Isend(out, 2, MPI_INT, right, 1, ring, &requests[2]);
    MPI_Isend(out, 3, MPI_INT, right, 2, ring, &requests[3]);
    MPI_Waitall(4, requests, statuses);
    MPI_Sendrecv(out, 5, MPI_INT, left, 3, in, 8, MPI_INT, right, 3, ring, MPI_STATUS_IGNORE);
    pass_on(6, left, right, ring);
    pass_on(7, left, right, ring);

    MPI_Allreduce(MPI_IN_PLACE, out, 2, MPI_INT, MPI_SUM, ring);
    MPI_Allgatherv(out, counts[rank], MPI_INT, in, counts, offsets, MPI_INT, ring);
    MPI_Barrier(ring);
    MPI_Comm_free(&ring);
    MPI_Finalize();
    return 0;
}
