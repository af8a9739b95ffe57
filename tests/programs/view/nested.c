/* Four ranks. Each of 5 steps passes 10 messages of 1,024 bytes round a ring, and ends in an allreduce for which rank 2
 * is 40 ms late. Then rank 3 sends rank 0 one message of 64 bytes. */
#include <commtrace.h>
#include <mpi.h>
#include <unistd.h>

static const char REGION[] = "</script><img src=x onerror=\"window.hacked=1\">";

int main(int argc, char **argv) {
    static char out[1024], in[1024];
    int rank, sum;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    for (int step = 0; step < 5; step++) {
        commtrace_region_begin(REGION);
        for (int i = 0; i < 10; i++)
            MPI_Sendrecv(out, 1024, MPI_BYTE, (rank + 1) % 4, 0, in, 1024, MPI_BYTE, (rank + 3) % 4, 0, world, MPI_STATUS_IGNORE);
        commtrace_region_end(REGION);
        if (rank == 2) usleep(40000);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, world);
    }
    if (rank == 3) MPI_Ssend(out, 64, MPI_BYTE, 0, 7, world);
    if (rank == 0) MPI_Recv(in, 64, MPI_BYTE, 3, 7, world, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
