/* One rank that takes the recorder through each of its stages, prints what every call gave, and exits with 7.
 *
 * With FAIL_FROM=N, the recorder's Nth allocation fails, and all that follow. With COUNT set, their number is printed. */
#define _GNU_SOURCE
#include <commtrace.h>
#include <errno.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static size_t recorder, recorder_size, allocations, fail_from;

static int find_recorder(struct dl_phdr_info *object, size_t size, void *unused) {
    for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "libcommtrace"); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_flags & PF_X) recorder = object->dlpi_addr + segment->p_vaddr, recorder_size = segment->p_memsz;
    }
    return 0;
}

static int fails(void *caller) {
    if ((size_t)caller - recorder >= recorder_size) return 0;
    int is_late = __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED) >= fail_from && fail_from != 0;
    if (is_late) errno = ENOMEM;
    return is_late;
}

void *malloc(size_t size) { return fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return fails(__builtin_return_address(0)) ? NULL : __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return fails(__builtin_return_address(0)) ? NULL : __libc_realloc(old, size); }

static int calls, failures;
#define TRY(call) (calls++, failures += (call) != MPI_SUCCESS)

/* A call that ran twice would take or leave a message too many. */
static long pass(MPI_Comm comm, int count, int tags) {
    long sum = 0;
    for (int i = 0, out, in; i < count; i++) {
        MPI_Request request;
        out = i;
        TRY(MPI_Irecv(&in, 1, MPI_INT, 0, i % tags, comm, &request));
        TRY(MPI_Send(&out, 1, MPI_INT, 0, i % tags, comm));
        TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
        sum += in;
    }
    return sum;
}

static void *on_thread(void *sum) {
    *(long *)sum = pass(MPI_COMM_WORLD, 3, 1);
    return NULL;
}

static void add_after_a_call(void *in, void *inout, int *length, MPI_Datatype *type) {
    *(int *)inout += *(int *)in + pass(MPI_COMM_SELF, 3, 1);
}

int main(int argc, char **argv) {
    enum { LIST = 300 };
    int provided, found, index, one = 1, total = 0, values[LIST];
    long sum;
    MPI_Comm comm;
    MPI_Datatype pair;
    MPI_Op op;
    MPI_Request requests[LIST];
    pthread_t thread;
    fail_from = atol(getenv("FAIL_FROM") ?: "0");
    dl_iterate_phdr(find_recorder, NULL);

    TRY(MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided));
    commtrace_region_begin("all");
    TRY(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    TRY(MPI_Type_contiguous(2, MPI_INT, &pair));
    TRY(MPI_Type_commit(&pair));
    printf("repeated %ld\n", pass(comm, 4, 1));
    for (int i = 0; i < 4; i++) TRY(MPI_Iprobe(0, 0, comm, &found, MPI_STATUS_IGNORE));
    TRY(MPI_Op_create(add_after_a_call, 1, &op));
    TRY(MPI_Reduce_local(&one, &total, 1, MPI_INT, op));
    TRY(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm));
    printf("reduced %d\n", total);
    TRY(MPI_Pcontrol(0));
    printf("paused %ld\n", pass(comm, 2, 1));
    TRY(MPI_Pcontrol(1));
    pthread_create(&thread, NULL, on_thread, &sum);
    pthread_join(thread, NULL);
    printf("on a thread %ld\n", sum);
    for (int i = 0; i < LIST; i++) TRY(MPI_Irecv(&values[i], 1, MPI_INT, 0, i, comm, &requests[i]));
    for (int i = 0; i < LIST; i++) TRY(MPI_Send(&i, 1, MPI_INT, 0, i, comm));
    for (int i = 0; i < 2; i++) TRY(MPI_Waitany(LIST, requests, &index, MPI_STATUS_IGNORE));
    TRY(MPI_Waitall(LIST, requests, MPI_STATUSES_IGNORE));
    printf("listed %d %d\n", index, values[LIST - 1]);
    printf("buffers full %ld\n", pass(comm, 6000, 6000));
    TRY(MPI_Iprobe(0, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE));
    TRY(MPI_Type_free(&pair));
    TRY(MPI_Comm_free(&comm));
    commtrace_region_end("all");
    TRY(MPI_Finalize());
    printf("%d calls, %d failed, %d left over\n", calls, failures, found);
    if (getenv("COUNT")) printf("%zu\n", allocations);
    return 7;
}
