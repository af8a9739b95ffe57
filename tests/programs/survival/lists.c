/* Rank 0 posts COUNT receives from rank 1, or from itself if it is alone, and completes them in the way that is named.
 *
 *     lists WAY COUNT
 *
 * The messages come one at a time, in an order that jumps about. Message i has 1 + i % 4 bytes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *way;
static int is(const char *name) { return strcmp(way, name) == 0; }

/* Rank 0 ends up waiting for rank 2 alone, with a receive from rank 1 open in another list. */
static void hang(int rank, int count, MPI_Request *requests) {
    MPI_Request *others = malloc(count * sizeof *others);
    int index, found = 0;
    for (int i = 0; rank == 2 && i < count - 1; i++) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    if (rank != 0) pause();
    for (int i = 0; i < count; i++) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &others[i]);
    }
    MPI_Testall(count, others, &found, MPI_STATUSES_IGNORE);
    for (int i = 1; i < count; i++) MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
    while (is("hang_polling")) MPI_Testany(count, requests, &index, &found, MPI_STATUS_IGNORE);
    MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE); /* For the last, which never comes. */
}

int main(int argc, char **argv) {
    int count = atoi(argv[2]), length = count, rank, done = 0, found, index;
    MPI_Request *requests = malloc(count * sizeof *requests), *copy = malloc(count * sizeof *copy);
    int *indices = malloc(count * sizeof *indices);
    char(*data)[4] = calloc(count, 4), out[4] = {0};
    way = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (is("hang") || is("hang_polling")) hang(rank, count, requests);

    /* The receives are matched in the order of their posting, but lie about in the array. */
    for (long i = 0; i < count; i++) MPI_Irecv(data[i], 4, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i * 7919 % count]);
    for (int i = 0; is("alternating") && i < 10 * count; i++) {
        /* Three lists that overlap, through one array, as a binding passes them. */
        memcpy(copy, requests + i % 3, 1000 * sizeof *copy);
        MPI_Testall(1000, copy, &found, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < count; i++) {
        if (is("Testany") || is("Testall")) MPI_Testall(length, requests, &found, MPI_STATUSES_IGNORE);
        MPI_Send(out, 1 + i % 4, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        found = 0;
        if (is("Wait")) found = MPI_Wait(&requests[(long)i * 7919 % count], MPI_STATUS_IGNORE) == MPI_SUCCESS;
        while (is("Test") && !found) MPI_Test(&requests[(long)i * 7919 % count], &found, MPI_STATUS_IGNORE);
        while (is("Testany") && !found) MPI_Testany(length, requests, &index, &found, MPI_STATUS_IGNORE);
        while (is("Testsome") && !found) MPI_Testsome(length, requests, &found, indices, MPI_STATUSES_IGNORE);
        if (is("Waitsome")) MPI_Waitsome(length, requests, &found, indices, MPI_STATUSES_IGNORE);
        if (is("Waitany") || is("closing_gaps") || is("swapping")) {
            found = MPI_Waitany(length, requests, &index, MPI_STATUS_IGNORE) == MPI_SUCCESS;
        }
        if (is("closing_gaps")) memmove(&requests[index], &requests[index + 1], (--length - index) * sizeof *requests);
        if (is("swapping")) requests[index] = requests[--length];
        done += found;
    }
    for (found = 0; is("Testall") && !found;) MPI_Testall(length, requests, &found, MPI_STATUSES_IGNORE);
    if (is("Waitall") || is("alternating")) found = MPI_Waitall(length, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS;
    printf("%d\n", found ? count : done);
    return MPI_Finalize();
}
