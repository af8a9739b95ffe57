/* Three phases on a ring of 3 ranks, with a pause between them. In phase N each rank passes 1 integer to its right 5
 * times under tag N, and makes 1,000 short local calls. */
#include <unistd.h>

#include "program.h"

int main(int argc, char **argv) {
    int out = 0, in = 0;
    MPI_Init(&argc, &argv);
    int left = (rank_in(WORLD) + 2) % 3, right = (rank_in(WORLD) + 1) % 3;
    for (int phase = 1; phase <= 3; phase++) {
        MPI_Barrier(WORLD);
        usleep(50000);
        for (int lap = 0; lap < 5; lap++) {
            MPI_Sendrecv(&out, 1, MPI_INT, right, phase, &in, 1, MPI_INT, left, phase, WORLD, MPI_STATUS_IGNORE);
        }
        for (int i = 0; i < 1000; i++) MPI_Reduce_local(&out, &in, 1, MPI_INT, MPI_SUM);
    }
    MPI_Finalize();
    return 0;
}
