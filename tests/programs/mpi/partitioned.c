/* Rank 0 twice sends 4 partitions of 3 integers, which rank 1 receives as 2 partitions of 6. An ordinary message of 1
 * integer with the same tag goes first and is received last: the two kinds never match each other. */
#include "program.h"

/* Open MPI 5.0 does mix them up, and crashes. */
#ifdef OPEN_MPI
enum { ORDINARY_TAG = 6 };
#else
enum { ORDINARY_TAG = 5 };
#endif

int main(int argc, char **argv) {
    int buffer[12] = {0}, single = 0, arrived;
    MPI_Request request, ordinary;
    MPI_Init(&argc, &argv);
    if (rank_in(WORLD) == 0) {
        MPI_Isend(&single, 1, MPI_INT, 1, ORDINARY_TAG, WORLD, &ordinary);
        MPI_Psend_init(buffer, 4, 3, MPI_INT, 1, 5, WORLD, MPI_INFO_NULL, &request);
        for (int round = 0; round < 2; round++) {
            MPI_Start(&request);
            MPI_Pready(0, request);
            MPI_Pready_range(1, 2, request);
            MPI_Pready_list(1, (int[]){3}, request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&ordinary, MPI_STATUS_IGNORE);
    } else {
        MPI_Precv_init(buffer, 2, 6, MPI_INT, 0, 5, WORLD, MPI_INFO_NULL, &request);
        for (int round = 0; round < 2; round++) {
            MPI_Start(&request);
            POLL_UNTIL(arrived, MPI_Parrived, request, 1, &arrived);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Recv(&single, 1, MPI_INT, 0, ORDINARY_TAG, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
    MPI_Finalize();
    return 0;
}
