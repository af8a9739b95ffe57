/* Every constructor of an intracommunicator from another, on 3 ranks.
 *
 * On the Nth communicator, its rank 0 sends N integers to its rank 1, always with one tag. The receives run from the
 * last communicator to the first, so that they pair rightly only if the communicators are told apart. */
#include "program.h"

enum { MOST = 16 };

static MPI_Group group_of(int first, int second) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){first, second}, &group);
    return group;
}

/* The comments give the world ranks of each sender and receiver. */
static int construct(MPI_Comm *comms, int rank) {
    const int next = (rank + 1) % 3, previous = (rank + 2) % 3, one = 1;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comms[1]);                                                       /* 0 to 1 */
    MPI_Comm_split(WORLD, 0, -rank, &comms[2]);                                           /* 2 to 1 */
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 7, 0, &comms[3]);                   /* 0 to 2 */
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, previous, MPI_INFO_NULL, &comms[4]); /* 1 to 2 */
    MPI_Comm_create(WORLD, group_of(2, 0), &comms[5]);                                    /* 2 to 0 */
    if (rank != 2) MPI_Comm_create_group(WORLD, group_of(1, 0), 3, &comms[6]);            /* 1 to 0 */
    MPI_Comm_dup(WORLD, &comms[7]);                                                       /* 0 to 1 */
    MPI_Comm_dup_with_info(comms[2], MPI_INFO_NULL, &comms[8]);                           /* 2 to 1 */
    MPI_Comm_idup(comms[4], &comms[9], &request);                                         /* 1 to 2 */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Cart_create(comms[2], 2, (int[]){1, 3}, (int[]){0, 1}, 0, &comms[10]);               /* 2 to 1 */
    MPI_Cart_sub(comms[10], (int[]){0, 1}, &comms[11]);                                      /* 2 to 1 */
    MPI_Graph_create(comms[4], 2, (int[]){1, 2}, (int[]){1, 0}, 0, &comms[12]);              /* 1 to 2 */
    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 0, &comms[13]); /* 0 to 1 */
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0, &comms[14]); /* same */
#ifdef MPI_4
    MPI_Comm_idup_with_info(comms[2], MPI_INFO_NULL, &comms[15], &request); /* 2 to 1 */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return 15;
#else
    return 14;
#endif
}

int main(int argc, char **argv) {
    int out[MOST] = {0}, in[MOST], sends = 0;
    MPI_Comm comms[MOST];
    MPI_Request requests[MOST];
    MPI_Init(&argc, &argv);
    for (int n = 0; n < MOST; n++) comms[n] = MPI_COMM_NULL;
    int last = construct(comms, rank_in(WORLD));

    for (int n = 1; n <= last; n++) {
        if (comms[n] == MPI_COMM_NULL || rank_in(comms[n]) != 0) continue;
        MPI_Isend(out, n, MPI_INT, 1, 0, comms[n], &requests[sends++]);
    }
    for (int n = last; n >= 1; n--) {
        if (comms[n] == MPI_COMM_NULL || rank_in(comms[n]) != 1) continue;
        MPI_Recv(in, MOST, MPI_INT, 0, 0, comms[n], MPI_STATUS_IGNORE);
    }
    MPI_Waitall(sends, requests, MPI_STATUSES_IGNORE);
    for (int n = 1; n <= last; n++) {
        if (comms[n] != MPI_COMM_NULL) MPI_Comm_free(&comms[n]);
    }
    MPI_Finalize();
    return 0;
}
