/* On 3 processes, each uses every family of routines on the next one. Values of every kind of type must get through. */
#include <assert.h>
#include <shmem.h>
#include <stdio.h>

static long flag, lock, counter, syncs[4][SHMEM_REDUCE_SYNC_SIZE + SHMEM_BCAST_SYNC_SIZE + SHMEM_COLLECT_SYNC_SIZE];
static int sums[4], terms[4], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 4];
static float single;
static double twice;
static long double extended;

static void access_next(int next, long *heap) {
    long local[100] = {0};
    shmem_long_put(heap, local, 100, next);
    shmem_putmem_nbi(heap, local, 24, next);
    shmem_iput32(heap, local, 2, 1, 5, next);
    shmem_fence();
    shmem_float_p(&single, 1.5f, next);
    shmem_double_p(&twice, 2.5, next);
    shmem_longdouble_p(&extended, 3.5L, next);
    shmem_quiet();
    assert(shmem_float_g(&single, next) == 1.5f && shmem_longdouble_g(&extended, next) == 3.5L);
    assert(shmem_double_atomic_swap(&twice, 4.5, next) == 2.5 && shmem_double_atomic_fetch(&twice, next) == 4.5);
    shmem_long_get(local, heap, 50, next);
    shmem_int_iget((int *)local, (int *)heap, 1, 2, 3, next);

    shmem_ctx_t context;
    assert(shmem_ctx_create(0, &context) == 0);
    assert(shmem_ctx_long_atomic_fetch_add(context, &counter, 5, next) == 0);
    assert(shmem_long_atomic_compare_swap(&counter, 5, 6, next) == 5);
    shmem_ctx_quiet(context);
    shmem_ctx_destroy(context);
}

int main(void) {
    for (size_t i = 0; i < sizeof syncs / sizeof(long); i++) syncs[0][i] = SHMEM_SYNC_VALUE;
    shmem_init();
    int me = shmem_my_pe(), size = shmem_n_pes();
    long *heap = shmem_malloc(4096);
    access_next((me + 1) % size, heap);

    for (int i = 0; i < 1000; i++) assert(!shmem_long_test(&flag, SHMEM_CMP_EQ, 1));
    shmem_barrier_all();
    shmem_long_p(&flag, 1, (me + 1) % size);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    shmem_set_lock(&lock);
    shmem_clear_lock(&lock);

    terms[0] = me;
    shmem_barrier_all();
    shmem_int_sum_to_all(sums, terms, 4, 0, 0, size, work, syncs[0]);
    assert(sums[0] == 3);
    shmem_broadcast64(heap, heap + 100, 10, 1, 0, 0, size, syncs[1]);
    shmem_fcollect64(heap + 200, heap + 100, 2, 0, 0, size, syncs[2]);
    if (me != 1) shmem_barrier(0, 1, 2, syncs[3]);
    shmem_free(heap);
    shmem_finalize();
    return 0;
}
