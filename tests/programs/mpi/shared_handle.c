/* Rank 0 has two small sends live at once, of 1 and 2 integers. Both finish inside MPI_Isend, so the runtime returns
 * one handle twice. */
#include "program.h"

int main(int argc, char **argv) {
    int buffer[2] = {0};
    MPI_Init(&argc, &argv);
    /* Sets up the connection, which would delay the first send. */
    MPI_Barrier(WORLD);
    if (rank_in(WORLD) == 0) {
        MPI_Request first, second;
        MPI_Isend(buffer, 1, MPI_INT, 1, 1, WORLD, &first);
        MPI_Isend(buffer, 2, MPI_INT, 1, 2, WORLD, &second);
        puts(first == second ? "one handle" : "two handles");
        MPI_Wait(&first, MPI_STATUS_IGNORE);
        MPI_Wait(&second, MPI_STATUS_IGNORE);
    } else {
        for (int tag = 1; tag <= 2; tag++) MPI_Recv(buffer, 2, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
