/* algorithms [MUTATION]: collectives made of sends and receives, on 4 ranks. A mutation strikes rank 1 in each of them. */
#include <assert.h>
#include <commtrace.h>
#include <mpi.h>
#include <string.h>

enum { RANKS = 4, BLOCK = 8, ALL = RANKS * BLOCK };
static int rank, input[ALL], output[ALL + 1], scratch[ALL + 1];
static const char *mutation = "";
static MPI_Request late = MPI_REQUEST_NULL;

static int strikes(const char *name, int step) { return rank == 1 && step == 0 && !strcmp(mutation, name); }

static void copy(int *to, const int *from, int count) {
    memcpy(to, from, count * sizeof(int));
    commtrace_copied(to, from, count * sizeof(int));
}

static void add(int *to, const int *from, int count) {
    for (int i = 0; i < count; i++) to[i] += from[i];
    commtrace_reduced(to, from, count * sizeof(int));
}

/* Sends `count` numbers, and adds or copies as many that it receives. */
static void step(int number, const int *from, int dest, int *to, int source, int count, void (*use)(int *, const int *, int)) {
    MPI_Request request;
    MPI_Irecv(scratch, count, MPI_INT, source, 0, MPI_COMM_WORLD, &request);
    MPI_Send(from, count, MPI_INT, dest, 0, MPI_COMM_WORLD);
    if (strikes("dropped_wait", number)) late = request;
    else MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (source != MPI_PROC_NULL && !strikes("missing_step", number)) use(to + strikes("shifted_offset", number), scratch, count);
    if (strikes("done_twice", number)) add(to, scratch, count);
    MPI_Wait(&late, MPI_STATUS_IGNORE);
}

static int *block(int number) { return output + (number + 2 * RANKS) % RANKS * BLOCK; }

static void ring(int first, int shift, void (*use)(int *, const int *, int)) {
    for (int i = 0; i < RANKS - 1; i++)
        step(first + i, block(rank + shift - i), (rank + 1) % RANKS, block(rank + shift - i - 1), (rank + RANKS - 1) % RANKS, BLOCK, use);
}

static void ring_allreduce(void) { ring(0, 0, add), ring(RANKS, 1, copy); }

static void recursive_doubling(void) {
    for (int bit = 1; bit < RANKS; bit *= 2) step(bit / 2, output, rank ^ bit, output, rank ^ bit, ALL, add);
}

/* Rank 1 is the root, and rank 3 its child with a child. */
static void tree(void) {
    const int up[][RANKS] = {{1, -1, 3, -1}, {-1, -1, -1, 1}}, down[][RANKS] = {{-1, 0, -1, 2}, {-1, 3, -1, -1}};
    for (int i = 0; i < 4; i++) {
        int level = i < 2 ? i : 3 - i, dest = (i < 2 ? up : down)[level][rank], source = (i < 2 ? down : up)[level][rank];
        step(i, output, dest < 0 ? MPI_PROC_NULL : dest, output, source < 0 ? MPI_PROC_NULL : source, ALL, i < 2 ? add : copy);
    }
}

#define ALLREDUCE(algorithm)                                                                                           \
    commtrace_collective_begin(&whole), copy(output, input, ALL), algorithm(), commtrace_collective_end();             \
    assert(*mutation || output[ALL - 1] == 6)

/* Rank r gives rank p a block of 1 + p numbers, and takes the blocks in reverse order. */
static void alltoallv(void) {
    size_t given[RANKS], gotten[RANKS], places[RANKS];
    for (int p = 0; p < RANKS; p++) given[p] = 4 * (1 + p), gotten[p] = 4 * (1 + rank), places[p] = 4 * BLOCK * (RANKS - 1 - p);
    commtrace_collective it = {COMMTRACE_ALLTOALL, rank, RANKS, 0, input, output, 0, given, NULL, gotten, places};
    commtrace_collective_begin(&it);
    for (int i = 0; i < RANKS; i++) {
        int dest = (rank + i) % RANKS, source = (rank + RANKS - i) % RANKS;
        MPI_Sendrecv(input + dest * (dest + 1) / 2, 1 + dest, MPI_INT, dest, 0, output + places[source] / 4, 1 + rank, MPI_INT,
                     source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    commtrace_collective_end();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1) mutation = argv[1];
    for (int i = 0; i < ALL; i++) input[i] = rank;
    commtrace_collective whole = {.kind = COMMTRACE_ALLREDUCE, .rank = rank, .size = RANKS, .input = input, .output = output, .bytes = sizeof input};
    ALLREDUCE(ring_allreduce);
    ALLREDUCE(recursive_doubling);
    ALLREDUCE(tree);

    whole.kind = COMMTRACE_ALLGATHER, whole.bytes /= RANKS;
    commtrace_collective_begin(&whole); /* allgather */
    copy(block(rank), input, BLOCK);
    ring(0, 0, copy);
    commtrace_collective_end();
    alltoallv();
    return MPI_Finalize();
}
