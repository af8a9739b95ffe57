/* Two ranks that never call MPI_Init. Rank 0 sends 1 integer on a communicator of both, and rank 1 sends 2 as the first
 * rank of a reversed one. Rank 0 then sends 3 on an intercommunicator between the two. */
#include "program.h"

static int buffer[4];

static void transfer(int count, int sends, int peer, MPI_Comm comm) {
    if (sends) MPI_Send(buffer, count, MPI_INT, peer, 0, comm);
    if (!sends) MPI_Recv(buffer, 4, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE);
}

int main(void) {
    MPI_Session session;
    MPI_Group all, reversed, own, other;
    MPI_Comm comms[3];
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Comm_create_from_group(all, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[0]);
    int rank = rank_in(comms[0]), peer = 1 - rank;
    MPI_Group_incl(all, 2, (int[]){1, 0}, &reversed);
    MPI_Group_incl(all, 1, &rank, &own);
    MPI_Group_incl(all, 1, &peer, &other);
    MPI_Comm_create_from_group(reversed, "reversed", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[1]);
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "between", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[2]);

    transfer(1, rank == 0, peer, comms[0]);
    transfer(2, rank == 1, rank, comms[1]);
    transfer(3, rank == 0, 0, comms[2]);
    MPI_Allreduce(MPI_IN_PLACE, buffer, 4, MPI_INT, MPI_SUM, comms[0]);

    for (int i = 0; i < 3; i++) MPI_Comm_free(&comms[i]);
    MPI_Group groups[4] = {all, reversed, own, other};
    for (int i = 0; i < 4; i++) MPI_Group_free(&groups[i]);
    MPI_Session_finalize(&session);
    return 0;
}
