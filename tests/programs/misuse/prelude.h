/* What the generated cases share. W(right, wrong) picks by whether the case runs with its fault. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define W(right, faulty) (wrong ? (faulty) : (right))
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define PAUSE usleep(100000)

static int wrong, rank, flag, out[64], in[64], shared[64];
static const int ones[] = {1, 1, 1}, twos[] = {2, 2, 2}, apart[] = {0, 4, 8}, bytes_apart[] = {0, 16, 32};
static MPI_Request request, requests[2];
static MPI_Datatype type, other_type;
static MPI_Comm comm;
static MPI_Group group, peers;
static MPI_Win window;
static MPI_File file;
static MPI_Op op;
static pthread_t thread;

static void add(void *from, void *to, int *count, MPI_Datatype *of) {}

static void open_window(void) { MPI_Win_create(shared, sizeof shared, sizeof(int), MPI_INFO_NULL, WORLD, &window); }

/* The group of ranks 0 and 1 has each of them name the other. */
static void find_peers(void) {
    MPI_Comm_group(WORLD, &group);
    MPI_Group_incl(group, 1, (int[]){!rank}, &peers);
    MPI_Group_free(&group);
}

static MPI_Datatype committed(MPI_Datatype it) { return MPI_Type_commit(&it), it; }

static MPI_Datatype uncommitted_type(void) { return MPI_Type_contiguous(1, MPI_INT, &other_type), other_type; }

static MPI_Datatype freed_type(void) {
    MPI_Datatype it = committed(uncommitted_type()), copy = it;
    return MPI_Type_free(&it), copy;
}

static MPI_Comm freed_comm(void) {
    MPI_Comm it, copy;
    MPI_Comm_dup(MPI_COMM_SELF, &it), copy = it;
    return MPI_Comm_free(&it), copy;
}

static MPI_Op freed_op(void) {
    MPI_Op it, copy;
    MPI_Op_create(add, 1, &it), copy = it;
    return MPI_Op_free(&it), copy;
}

/* Two ints, on one place or on two. */
static MPI_Datatype two_ints(int overlap) { return MPI_Type_vector(2, 1, overlap ? 0 : 2, MPI_INT, &type), committed(type); }

static MPI_Datatype pair_of(MPI_Datatype first, MPI_Datatype second) {
    MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){first, second}, &type);
    return committed(type);
}

static void *receive_from_peer(void *it) { return MPI_Recv(in + 8, 1, MPI_INT, !rank, 0, WORLD, IGNORE), it; }
static void *barrier_on(void *it) { return MPI_Barrier(*(MPI_Comm *)it), NULL; }
