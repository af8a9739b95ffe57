/* Two parents spawn two children, with MPI_Comm_spawn_multiple under -DMULTIPLE.
 *
 * Parent N sends N + 1 integers to child 1 - N. Child 0 sends 3 to child 1 in their own world. In the merged
 * communicator, parents first, child 1 sends 4 to parent 0, and all reduce 5. */
#include "program.h"

int main(int argc, char **argv) {
    int buffer[8] = {0};
    MPI_Comm inter, merged;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&inter);
    int child = inter != MPI_COMM_NULL, rank = rank_in(WORLD);
    if (child) {
#ifdef OPEN_MPI
        int source = MPI_ANY_SOURCE;
#else
        /* With a wildcard, MPICH 5 hangs here if the message has come already, also untraced. */
        int source = 1 - rank;
#endif
        MPI_Recv(buffer, 8, MPI_INT, source, 0, inter, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(buffer, 3, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(buffer, 8, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
#ifdef MULTIPLE
        char *programs[2] = {argv[0], argv[0]};
        MPI_Info infos[2] = {MPI_INFO_NULL, MPI_INFO_NULL};
        MPI_Comm_spawn_multiple(2, programs, MPI_ARGVS_NULL, (int[]){1, 1}, infos, 0, WORLD, &inter,
                                MPI_ERRCODES_IGNORE);
#else
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &inter, MPI_ERRCODES_IGNORE);
#endif
        MPI_Send(buffer, rank + 1, MPI_INT, 1 - rank, 0, inter);
    }

    MPI_Intercomm_merge(inter, child, &merged);
    if (rank_in(merged) == 3) MPI_Send(buffer, 4, MPI_INT, 0, 0, merged);
    if (rank_in(merged) == 0) MPI_Recv(buffer, 8, MPI_INT, 3, 0, merged, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, buffer, 5, MPI_INT, MPI_SUM, merged);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
    MPI_Finalize();
    return 0;
}
