/* Rank 0 sends rank 1 messages whose lengths count from 1 to 1000 and again, and gets an answer to each.
 *
 *     numbered MESSAGES [pause|kill]
 *
 * With `pause`, rank 0 pauses for the second third. With `kill`, rank 1 dies while rank 0 waits for one more answer. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char data[1000];
    int rank, messages = atoi(argv[1]), twist = argc > 2 ? argv[2][0] : 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 2) usleep(twist ? 0 : 1000 + 10 * messages);
    for (int i = 0; i < messages && rank < 2; i++) {
        if (twist == 'p' && rank == 0) MPI_Pcontrol(i < messages / 3 || i >= 2 * messages / 3);
        if (rank == 0) {
            MPI_Send(data, i % 1000 + 1, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Request answer;
            MPI_Irecv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &answer);
            MPI_Waitall(1, &answer, MPI_STATUSES_IGNORE);
        } else {
            MPI_Recv(data, sizeof data, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        }
    }
    if (twist == 'k' && rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (twist == 'k' && rank == 1) usleep(300000), raise(SIGKILL);
    MPI_Finalize();
    return 0;
}
