/* Every send mode, receive and probe, on 2 ranks. Unless noted, a message with tag N holds N integers and goes from
 * rank 0 to rank 1, into a buffer that is larger. */
#include "program.h"

enum { ROOM = 64, RENDEZVOUS = 1 << 18 };
static int out[RENDEZVOUS], in[RENDEZVOUS];

static void send_all(void) {
    static char attached[4096];
    MPI_Request requests[4];
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Barrier(WORLD);
    SIZED(MPI_Send)(out, 1, MPI_INT, 1, 1, WORLD);
    SIZED(MPI_Bsend)(out, 2, MPI_INT, 1, 2, WORLD);
    SIZED(MPI_Ssend)(out, 3, MPI_INT, 1, 3, WORLD);
    SIZED(MPI_Isend)(out, 4, MPI_INT, 1, 4, WORLD, &requests[0]);
    SIZED(MPI_Ibsend)(out, 5, MPI_INT, 1, 5, WORLD, &requests[1]);
    SIZED(MPI_Issend)(out, 6, MPI_INT, 1, 6, WORLD, &requests[2]);
    SIZED(MPI_Rsend)(out, 7, MPI_INT, 1, 7, WORLD);
    SIZED(MPI_Irsend)(out, 8, MPI_INT, 1, 8, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

    for (int tag = 9; tag <= 12; tag++) SIZED(MPI_Send)(out, tag, MPI_INT, 1, tag, WORLD);
    for (int count = 13; count <= 14; count++) SIZED(MPI_Send)(out, count, MPI_INT, 1, 13, WORLD);

    /* Tag 15 is empty, tag 16 has 2 x 3 x 2 integers with holes between them, and tag 17 is too large to go eagerly. */
    MPI_Datatype strided;
    MPI_Type_vector(3, 2, 5, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    SIZED(MPI_Send)(NULL, 0, MPI_INT, 1, 15, WORLD);
    SIZED(MPI_Send)(out, 2, strided, 1, 16, WORLD);
    SIZED(MPI_Send)(out, RENDEZVOUS, MPI_INT, 1, 17, WORLD);
    MPI_Type_free(&strided);
}

static void receive_all(void) {
    int ready[2][ROOM], found;
    MPI_Request requests[2];
    MPI_Message message;
    for (int i = 0; i < 2; i++) SIZED(MPI_Irecv)(ready[i], ROOM, MPI_INT, 0, 7 + i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int tag = 1; tag <= 6; tag++) SIZED(MPI_Recv)(in, ROOM, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);

    MPI_Probe(0, 9, WORLD, MPI_STATUS_IGNORE);
    SIZED(MPI_Recv)(in, ROOM, MPI_INT, 0, 9, WORLD, MPI_STATUS_IGNORE);
    POLL_UNTIL(found, MPI_Iprobe, 0, 10, WORLD, &found, MPI_STATUS_IGNORE);
    SIZED(MPI_Recv)(in, ROOM, MPI_INT, 0, 10, WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
    SIZED(MPI_Mrecv)(in, ROOM, MPI_INT, &message, MPI_STATUS_IGNORE);
    POLL_UNTIL(found, MPI_Improbe, 0, 12, WORLD, &found, &message, MPI_STATUS_IGNORE);
    SIZED(MPI_Imrecv)(in, ROOM, MPI_INT, &message, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);

    /* The probe takes the first message with tag 13, so the receive that follows gets the second. */
    MPI_Mprobe(0, 13, WORLD, &message, MPI_STATUS_IGNORE);
    SIZED(MPI_Recv)(in, ROOM, MPI_INT, 0, 13, WORLD, MPI_STATUS_IGNORE);
    SIZED(MPI_Mrecv)(in, ROOM, MPI_INT, &message, MPI_STATUS_IGNORE);

    for (int tag = 15; tag <= 17; tag++) SIZED(MPI_Recv)(in, RENDEZVOUS, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD), peer = 1 - rank;
    rank == 0 ? send_all() : receive_all();

    /* Both ways, and then from rank 1 to itself. */
    MPI_Status status;
    SIZED(MPI_Sendrecv)(out, 18 + rank, MPI_INT, peer, 18 + rank, in, ROOM, MPI_INT, peer, 18 + peer, WORLD, &status);
    assert(status.MPI_SOURCE == peer && status.MPI_TAG == 18 + peer);
    SIZED(MPI_Sendrecv_replace)(in, 20, MPI_INT, peer, 20, peer, 20, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) SIZED(MPI_Sendrecv)(out, 21, MPI_INT, 0, 21, in, ROOM, MPI_INT, 0, 21, MPI_COMM_SELF, &status);
    MPI_Finalize();
    return 0;
}
