/* Two ranks make calls of many shapes, and then rank 0 kills itself inside MPI_Comm_free while rank 1 waits for it.
 *
 * The first argument is a number of messages to begin with. With a second, it also makes the oddest calls that are legal. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, peer, out[1000], in[1000];

static int die(MPI_Comm comm, int key, void *value, void *state) { return raise(SIGKILL); }

static void be_odd(void) {
    MPI_Pcontrol(0);
    MPI_Barrier(WORLD);
    MPI_Pcontrol(1);

    /* Sizes beyond any memory: an exabyte for nobody, room for one, and one in a persistent request. */
    MPI_Datatype gigabyte, exabyte, empty;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Type_contiguous(1 << 30, MPI_BYTE, &gigabyte);
    MPI_Type_contiguous(1 << 30, gigabyte, &exabyte);
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&exabyte);
    MPI_Type_commit(&empty);
    MPI_Send(out, 1, exabyte, MPI_PROC_NULL, 0, WORLD);
    MPI_Send_init(out, 1, exabyte, MPI_PROC_NULL, 0, WORLD, requests);
    MPI_Start(requests);
    MPI_Wait(requests, statuses);
    MPI_Sendrecv(out, 8, MPI_BYTE, peer, 0, in, 1, exabyte, peer, 0, WORLD, statuses);
    MPI_Sendrecv(out, 2000000000, empty, peer, 0, in, 2000000000, empty, peer, 0, WORLD, statuses);

    /* MPICH leaves a send's status as it finds it. */
    memset(statuses, 0x7e, sizeof statuses);
    MPI_Irecv(in, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
    MPI_Issend(out, 4, MPI_INT, peer, 32767, WORLD, requests + 1);
    MPI_Waitall(2, requests, statuses);
    MPI_Irecv(in, 4, MPI_INT, MPI_ANY_SOURCE, 77, WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, statuses);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Send(out, 1, MPI_INT, 12345, 0, WORLD);
    MPI_Send(out, -1, MPI_INT, peer, 0, WORLD);
    MPI_Bcast(out, 1, MPI_INT, -77, WORLD);

    MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE}, gotten[] = {types[rank], types[rank]};
    MPI_Alltoallw(out, (int[]){3, 3}, (int[]){0, 8}, types, in, (int[]){3, 3}, (int[]){0, 32}, gotten, WORLD);
    MPI_Comm line, alone, both;
    MPI_Cart_create(WORLD, 2, (int[]){2, 1}, (int[]){0, 1}, 0, &line);
    MPI_Neighbor_allgather(out, 5, MPI_INT, in, 5, MPI_INT, line);
    MPI_Comm_split(WORLD, rank, 0, &alone);
    MPI_Intercomm_create(alone, 0, WORLD, peer, 5, &both);
    MPI_Gather(out, 5, MPI_INT, in, 5, MPI_INT, rank ? 0 : MPI_ROOT, both);
    MPI_Reduce_scatter(out, in, (int[]){0, 7}, MPI_INT, MPI_SUM, WORLD);

    int found;
    for (int i = 0; i < 100000; i++) MPI_Iprobe(peer, 99, WORLD, &found, statuses);
    if (rank == 1) sleep(1);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    MPI_Request requests[2];
    MPI_Comm doomed;
    int found, key;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    MPI_Comm_dup(MPI_COMM_SELF, &doomed);
    /* Each has a signature of its own, so 5,000 fill a chunk. */
    for (int i = 0; i < atoi(argv[1]); i++) MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, i, WORLD);
    if (argc > 2) be_odd();

    for (int count = 300; count > 0; count -= 150) {
        MPI_Irecv(in, 1000, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, requests);
        MPI_Isend(out, count, MPI_INT, peer, 1, WORLD, requests + 1);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 100; i++) MPI_Iprobe(peer, 99, WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, 2, MPI_INT, peer, 2, in, 2, MPI_INT, peer, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Gather(out, 3, MPI_INT, in, 3, MPI_INT, 0, WORLD);
    MPI_Barrier(WORLD);

    if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, die, &key, NULL);
    MPI_Comm_set_attr(doomed, key, NULL);
    return MPI_Comm_free(&doomed);
}
