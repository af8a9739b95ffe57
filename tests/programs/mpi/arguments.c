/* One call of each shape, with arguments that all differ. It runs on 3 ranks, in a communicator named "backwards"
 * whose rank N is world rank 2 - N. World rank 0 prints the address of what it sends. */
#include "program.h"

int main(int argc, char **argv) {
    double out[8] = {0}, in[8];
    MPI_Comm comm;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_split(WORLD, 0, -rank_in(WORLD), &comm);
    MPI_Comm_set_name(comm, "backwards");
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);

    switch (rank_in(comm)) {
    case 2:
        printf("%p\n", (void *)out);
        MPI_Send(out, 3, MPI_DOUBLE, 0, 41, comm);
        MPI_Sendrecv(out, 2, MPI_INT, 1, 43, in, 7, MPI_SHORT, MPI_ANY_SOURCE, 44, comm, MPI_STATUS_IGNORE);
        assert(MPI_Ssend(out, 1, MPI_INT, 99, 45, comm) != MPI_SUCCESS);
        break;
    case 1:
        MPI_Sendrecv(out, 5, MPI_SHORT, 2, 44, in, 6, MPI_INT, 2, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
        break;
    case 0:
        MPI_Probe(MPI_ANY_SOURCE, 41, comm, MPI_STATUS_IGNORE);
        MPI_Recv(in, 8, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
        MPI_Irecv(in, 9, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    }
    MPI_Barrier(WORLD);
    if (rank_in(comm) == 1) MPI_Isend(out, 4, MPI_FLOAT, 0, 42, comm, &request);
    if (rank_in(comm) != 2) MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Bcast(out, 5, MPI_CHAR, 2, comm);
    MPI_Reduce(out, in, 2, MPI_DOUBLE, MPI_MAX, 0, comm);
    MPI_Allreduce(out, in, 3, MPI_INT, MPI_SUM, WORLD);
    MPI_Gather(out, 2, MPI_INT, in, 2, MPI_INT, 2, comm);
    MPI_Finalize();
    return 0;
}
