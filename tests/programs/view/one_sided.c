/* Two ranks. Rank 0 sends rank 1 a nonblocking message of 800 bytes. Then it makes 3 puts of 4,096 bytes and a get of 16. */
#include <mpi.h>

int main(int argc, char **argv) {
    static char own[4096], fetched[16];
    char *exposed;
    int rank;
    MPI_Request request;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) MPI_Isend(own, 800, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Irecv(own, 800, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Win_allocate(4 * sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    for (int block = 0; rank == 0 && block < 3; block++)
        MPI_Put(own, sizeof own, MPI_BYTE, 1, block * sizeof own, sizeof own, MPI_BYTE, window);
    if (rank == 0) MPI_Get(fetched, 16, MPI_BYTE, 1, 3 * sizeof own, 16, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
