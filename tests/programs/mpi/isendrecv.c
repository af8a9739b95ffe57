/* Two ranks swap 2 integers for 3, and then 5 for 5 in place. Each receive names its peer, tag and exact size, because
 * some runtimes leave the status of these calls empty. */
#include "program.h"

int main(int argc, char **argv) {
    int out[5] = {0}, in[5] = {0};
    MPI_Request request;
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD), peer = 1 - rank;
    SIZED(MPI_Isendrecv)(out, 2 + rank, MPI_INT, peer, 2 + rank, in, 2 + peer, MPI_INT, peer, 2 + peer, WORLD,
                         &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    SIZED(MPI_Isendrecv_replace)(in, 5, MPI_INT, peer, 5, peer, 5, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
