/* Messages whose tag, size and address never come again, long enough for the recorder to notice and to look for repeats anew.
 * Every thousandth is empty, and the last ones repeat. */
#include "program.h"

enum { MESSAGES = 70000, REPEATS = 3000 };

static int data[2][MESSAGES + 64];

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int step = 0; step < MESSAGES + REPEATS; step++) {
        int number = step < MESSAGES ? step : 1, count = number % 1000 ? 1 + number % 7 : 0, tag = number % 30000;
        MPI_Request request;
        MPI_Irecv(&data[0][number], 2 * count, MPI_INT, 0, step % 5 ? tag : MPI_ANY_TAG, WORLD, &request);
        MPI_Send(&data[1][number], count, MPI_INT, 0, tag, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    printf("%lu\n", (unsigned long)data[1]);
    MPI_Finalize();
}
