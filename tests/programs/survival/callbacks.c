/* The program's own code running inside an MPI call. Runs on two ranks. */
#include <errno.h>
#include <setjmp.h>

#include "scenario.h"

/* One MPI_Allreduce of 4 bytes, and one message of 4 bytes from rank 0. */
static int communicate(MPI_Comm comm, int key, void *value, void *state) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) MPI_Send(&sum, 1, MPI_INT, 1, 0, WORLD);
    else MPI_Recv(&sum, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    say("the callback got %d", sum);
    return MPI_SUCCESS;
}

static void communicate_when_freed(MPI_Comm comm) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, communicate, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    MPI_Comm_free_keyval(&key);
}

static void inside_comm_free(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    communicate_when_freed(comm);
    MPI_Comm_free(&comm);
}

static void inside_finalize(void) { communicate_when_freed(MPI_COMM_SELF); }

static jmp_buf recovery;

static void jump_out(MPI_Comm *comm, int *code, ...) { longjmp(recovery, 1); }

/* 100 sends fail, and none returns. */
static void long_jump(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump_out, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    static int jumps;
    if (setjmp(recovery)) jumps++;
    if (jumps < 100) MPI_Send(&rank, 1, MPI_INT, 77, 0, WORLD);
    say("%d jumps", jumps);
}

static int errno_inside;

static void swap_errno(void *in, void *out, int *count, MPI_Datatype *type) {
    errno_inside = errno;
    errno = ERANGE;
}

/* 100,000 reductions of 1 byte that never repeat. errno must get into each, and out of it, unchanged. */
static void keep_errno(void) {
    static char bytes[100001];
    int changed = 0;
    MPI_Op op;
    MPI_Op_create(swap_errno, 1, &op);
    for (int i = 1; i <= 100000; i++) {
        errno = EDOM;
        MPI_Reduce_local(&bytes[0], &bytes[i], 1, MPI_CHAR, op);
        changed += errno_inside != EDOM || errno != ERANGE;
    }
    MPI_Op_free(&op);
    say("errno changed %d times", changed);
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"inside_comm_free", inside_comm_free},
        {"inside_finalize", inside_finalize},
        {"long_jump", long_jump},
        {"keep_errno", keep_errno},
    };
    return play(scenarios, LENGTH(scenarios), argv[argc - 1]);
}
