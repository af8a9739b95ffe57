/* 1,000 steps of a halo exchange on a ring, with an allreduce every tenth. Sizes, tags and addresses change with the step.
 * Then, in the region "columns", rank 0 sends rank 1 a column of a matrix, and rank 1 takes it by a matched probe. */
#include <commtrace.h>

#include "program.h"

static double field[4][2000], matrix[8][8];

static void exchange(int step, int left, int right) {
    int length = 1 + step % 7;
    MPI_Request requests[4];
    MPI_Irecv(&field[0][step], length, MPI_DOUBLE, left, step, WORLD, &requests[0]);
    MPI_Irecv(&field[1][step], length, MPI_DOUBLE, right, step, WORLD, &requests[1]);
    MPI_Isend(&field[2][step], length, MPI_DOUBLE, right, step, WORLD, &requests[2]);
    MPI_Isend(&field[3][step], length, MPI_DOUBLE, left, step, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void columns(int rank) {
    MPI_Datatype strided, column;
    MPI_Message message;
    MPI_Type_vector(8, 1, 8, MPI_DOUBLE, &strided);
    MPI_Type_create_resized(strided, 0, sizeof(double), &column);
    MPI_Type_commit(&column);
    commtrace_region_begin("columns");
    if (rank == 0) {
        MPI_Send(&matrix[0][2], 2, column, 1, 5, WORLD);
        MPI_Send(matrix[1], 8, MPI_DOUBLE, 1, 6, WORLD);
    } else if (rank == 1) {
        MPI_Mprobe(0, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(field[0], 100, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
        MPI_Recv(field[1], 100, MPI_DOUBLE, MPI_ANY_SOURCE, 6, WORLD, MPI_STATUS_IGNORE);
    }
    commtrace_region_end("columns");
}

int main(int argc, char **argv) {
    double residual = 1, total;
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD), size = size_of(WORLD);
    for (int step = 1; step <= 1000; step++) {
        exchange(step, (rank + size - 1) % size, (rank + 1) % size);
        if (step % 10 == 0) MPI_Allreduce(&residual, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    }
    columns(rank);
    MPI_Finalize();
    return 0;
}
