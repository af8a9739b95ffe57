/* pauses SCRIPT0 SCRIPT1: rank 0 sends rank 1 messages of 1, 2, 3... bytes, all with one tag, so that only their order
 * pairs them and their size shows a wrong pair. Each rank follows its script:
 *
 *   m   send or receive the next message          (   pause with MPI_Pcontrol(0)
 *   i   post it as a request                      )   resume with MPI_Pcontrol(1)
 *   w   wait for the oldest request               ]   resume with MPI_Pcontrol(2)
 *   d   go on with a new communicator
 */
#include <mpi.h>

int main(int argc, char **argv) {
    enum { MAX = 64 };
    static char buffers[MAX][MAX];
    MPI_Request requests[MAX];
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank, size = 0, posted = 0, completed = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    for (const char *step = argv[1 + rank]; *step; step++) {
        size += *step == 'm' || *step == 'i';
        char *buffer = buffers[size];
        if (*step == 'm' && rank == 0) MPI_Send(buffer, size, MPI_BYTE, 1, 0, comm);
        if (*step == 'm' && rank == 1) MPI_Recv(buffer, MAX, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
        if (*step == 'i' && rank == 0) MPI_Isend(buffer, size, MPI_BYTE, 1, 0, comm, &requests[posted++]);
        if (*step == 'i' && rank == 1) MPI_Irecv(buffer, MAX, MPI_BYTE, 0, 0, comm, &requests[posted++]);
        if (*step == 'w') MPI_Wait(&requests[completed++], MPI_STATUS_IGNORE);
        if (*step == '(') MPI_Pcontrol(0);
        if (*step == ')') MPI_Pcontrol(1);
        if (*step == ']') MPI_Pcontrol(2);
        if (*step == 'd') MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    }
    return MPI_Finalize();
}
