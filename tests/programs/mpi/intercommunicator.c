/* An intercommunicator between the pair of world ranks 1 and 0, in that order, and world rank 2 alone.
 *
 * The lone rank sends N + 1 integers to the pair's rank N, on it and on its duplicate, and gets 3 back from the pair's
 * rank 0. Collectives follow. Last, world rank 2 is rank 0 of the merged communicator and sends 4 to its rank 2. */
#include "program.h"

static int out[32], in[32];

static void messages(MPI_Comm inter, int lone, int rank) {
    if (lone) {
        for (int peer = 0; peer < 2; peer++) MPI_Send(out, peer + 1, MPI_INT, peer, 0, inter);
        MPI_Recv(in, 8, MPI_INT, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(in, 8, MPI_INT, 0, 0, inter, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(out, 3, MPI_INT, 0, 0, inter);
    }
}

static void collectives(MPI_Comm inter, int lone, int rank) {
    const int root_in_pair = lone ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, lone_root = lone ? MPI_ROOT : 0;
    /* The pair's ranks have shares of 1 and 2 integers. */
    const int shares[2] = {1, 2}, places[2] = {0, 8}, *const remote = lone ? shares : &shares[rank];
    MPI_Barrier(inter);
    MPI_Bcast(out, 5, MPI_INT, root_in_pair, inter);
    MPI_Reduce(out, in, 6, MPI_INT, MPI_SUM, root_in_pair, inter);
    MPI_Gather(out, 2, MPI_INT, in, 2, MPI_INT, root_in_pair, inter);
    MPI_Gatherv(out, shares[rank], MPI_INT, in, shares, places, MPI_INT, lone_root, inter);
    MPI_Scatter(out, 3, MPI_INT, in, 3, MPI_INT, lone_root, inter);
    MPI_Allgather(out, 2, MPI_INT, in, 2, MPI_INT, inter);
    MPI_Alltoall(out, 3, MPI_INT, in, 3, MPI_INT, inter);
    MPI_Alltoallv(out, remote, places, MPI_INT, in, remote, places, MPI_INT, inter);
    MPI_Allreduce(out, in, 7, MPI_INT, MPI_SUM, inter);
    MPI_Reduce_scatter_block(out, in, lone ? 4 : 2, MPI_INT, MPI_SUM, inter);
}

int main(int argc, char **argv) {
    MPI_Comm side, inter, copy, merged;
    MPI_Init(&argc, &argv);
    int lone = rank_in(WORLD) == 2;
    MPI_Comm_split(WORLD, lone, -rank_in(WORLD), &side);
    MPI_Intercomm_create(side, 0, WORLD, lone ? 1 : 2, 9, &inter);
    MPI_Comm_dup(inter, &copy);
    messages(inter, lone, rank_in(side));
    messages(copy, lone, rank_in(side));
    collectives(inter, lone, rank_in(side));

    MPI_Intercomm_merge(inter, !lone, &merged);
    if (rank_in(merged) == 0) MPI_Send(out, 4, MPI_INT, 2, 0, merged);
    if (rank_in(merged) == 2) MPI_Recv(in, 8, MPI_INT, 0, 0, merged, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
