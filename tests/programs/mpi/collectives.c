/* Every collective on 3 ranks with root 1, then again with MPI_IN_PLACE where that is allowed, and then the
 * neighbourhood collectives. In the v forms rank N's share is 1, 2 or 4 integers. */
#include "collective.h"

enum { ROOT = 1 };
static int out[64], in[64];
static const Count shares[3] = {1, 2, 4};
static const Displacement places[3] = {0, 8, 16}, byte_places[3] = {0, 32, 64};

static void with_two_buffers(int rank) {
    const Count own[3] = {shares[rank], shares[rank], shares[rank]};
    const MPI_Datatype types[3] = {MPI_CHAR, MPI_INT, MPI_DOUBLE},
                       own_type[3] = {types[rank], types[rank], types[rank]};
    COLLECTIVE_WITHOUT_DATA(MPI_Barrier, MPI_Ibarrier, WORLD);
    COLLECTIVE(MPI_Bcast, MPI_Ibcast, out, 5, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Gather, MPI_Igather, out, 2, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Gatherv, MPI_Igatherv, out, own[0], MPI_INT, in, shares, places, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Scatter, MPI_Iscatter, out, 3, MPI_INT, in, 3, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, out, shares, places, MPI_INT, in, own[0], MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, out, own[0], MPI_INT, in, shares, places, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, out, 3, MPI_INT, in, 3, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, out, shares, places, MPI_INT, in, own, places, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, out, shares, byte_places, types, in, own, byte_places, own_type, WORLD);
    COLLECTIVE(MPI_Reduce, MPI_Ireduce, out, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, out, in, 7, MPI_INT, MPI_MAX, WORLD);
    COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, shares, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Scan, MPI_Iscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Exscan, MPI_Iexscan, out, in, 9, MPI_INT, MPI_SUM, WORLD);
}

/* The counts and types that MPI_IN_PLACE makes meaningless are wrong on purpose. */
static void in_place(int rank) {
    void *const self = MPI_IN_PLACE, *const root_self = rank == ROOT ? self : out;
    const Count own = rank == ROOT ? 50 : shares[rank], two = rank == ROOT ? 50 : 2, three = rank == ROOT ? 50 : 3;
    const Count wrong[3] = {50, 50, 50}, mutual[3] = {rank + 1, rank + 2, rank + 3};
    const MPI_Datatype shorts[3] = {MPI_SHORT, MPI_SHORT, MPI_SHORT};
    COLLECTIVE(MPI_Gather, MPI_Igather, root_self, two, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Gatherv, MPI_Igatherv, root_self, own, MPI_INT, in, shares, places, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Scatter, MPI_Iscatter, in, 3, MPI_INT, root_self, three, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, in, shares, places, MPI_INT, root_self, own, MPI_INT, ROOT, WORLD);
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, self, 50, MPI_INT, in, 2, MPI_INT, WORLD);
    COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, self, 50, MPI_INT, in, shares, places, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, self, 50, MPI_INT, in, 3, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, self, wrong, places, MPI_INT, in, mutual, places, MPI_INT, WORLD);
    COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, self, wrong, byte_places, shorts, in, mutual, byte_places, shorts, WORLD);
    COLLECTIVE(MPI_Reduce, MPI_Ireduce, root_self, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, self, in, 7, MPI_INT, MPI_MAX, WORLD);
    COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, self, in, shares, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, self, in, 2, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Scan, MPI_Iscan, self, in, 8, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(MPI_Exscan, MPI_Iexscan, self, in, 9, MPI_INT, MPI_SUM, WORLD);
}

/* Each rank sends to the ranks above it: 0 to 1 and 2, and 1 to 2. The v and w forms send the sender's share. */
static void along_directed_edges(int rank) {
    const int ranks[3] = {0, 1, 2}, weights[2] = {1, 1};
    const Count own[2] = {shares[rank], shares[rank]};
    const MPI_Aint at[2] = {0, 32};
    const MPI_Datatype types[3] = {MPI_SHORT, MPI_DOUBLE, MPI_CHAR}, own_type[2] = {types[rank], types[rank]};
    MPI_Comm up;
    MPI_Dist_graph_create_adjacent(WORLD, rank, ranks, weights, 2 - rank, ranks + rank + 1, weights, MPI_INFO_NULL, 0,
                                   &up);
    COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, up);
    COLLECTIVE(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, out, rank == 2 ? 0 : own[0], MPI_INT, in, shares,
               places, MPI_INT, up);
    COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 3, MPI_INT, in, 3, MPI_INT, up);
    COLLECTIVE(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, own, places, MPI_INT, in, shares, places, MPI_INT,
               up);
    COLLECTIVE(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, out, own, at, own_type, in, shares, at, types, up);
}

/* The line 0 - 1 - 2, as a graph and as a grid. On the grid each end has MPI_PROC_NULL for a neighbour. */
static void along_a_line(void) {
    MPI_Comm graph, grid;
    MPI_Graph_create(WORLD, 3, (int[]){1, 3, 4}, (int[]){1, 0, 2, 1}, 0, &graph);
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){0}, 0, &grid);
    COLLECTIVE(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, 5, MPI_INT, in, 5, MPI_INT, graph);
    COLLECTIVE(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 7, MPI_INT, in, 7, MPI_INT, grid);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD);
    with_two_buffers(rank);
    in_place(rank);
    along_directed_edges(rank);
    along_a_line();
    SIZED(MPI_Reduce_local)(out, in, 11, MPI_INT, MPI_SUM);
    MPI_Finalize();
    return 0;
}
