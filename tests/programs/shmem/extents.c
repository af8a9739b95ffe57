/* On 3 processes, each routine whose memory is not simply its bytes. What really arrives is checked, so the extents that
 * the test expects are those of the implementation too. */
#include <assert.h>
#include <shmem.h>

enum { N = 64, SYNC = SHMEM_ALLTOALLS_SYNC_SIZE + SHMEM_BCAST_SYNC_SIZE + SHMEM_COLLECT_SYNC_SIZE };
static long grid[N], syncs[5][SYNC];
static long *heap;

static void fill(long *array, long value) {
    for (int i = 0; i < N; i++) array[i] = value;
}

/* After a collective from grid to heap: the elements from `first` to `last` bound what it wrote. */
static void wrote(int first, int last) {
    for (int i = 0; i < N; i++) assert(i < first || i > last ? !heap[i] : heap[i] || (i != first && i != last));
    fill(heap, 0);
    shmem_barrier_all();
}

int main(void) {
    for (int i = 0; i < 5 * SYNC; i++) syncs[i / SYNC][i % SYNC] = SHMEM_SYNC_VALUE;
    shmem_init();
    int me = shmem_my_pe(), next = (me + 1) % 3;
    heap = shmem_calloc(N, sizeof(long));
    long copy[N];
    /* These show where each array starts. */
    shmem_long_get(copy, grid, N, me);
    shmem_getmem(copy, heap, sizeof copy, me);
    shmem_barrier_all();

    fill(copy, 7);
    shmem_long_iput(grid + 1, copy + 2, 3, 2, 5, next);
    shmem_barrier_all();
    assert(grid[1] == 7 && grid[13] == 7 && !grid[14]);
    shmem_iget32((int *)copy + 1, (int *)heap + 4, 4, 5, 3, next);
    assert(!((int *)copy)[9] && ((int *)copy)[10] == 7);
    assert(shmem_long_atomic_fetch(grid + 4, next) == 7);
    shmem_long_atomic_fetch_inc(grid + 5, next);
    shmem_barrier_all();
    fill(grid, 1);
    shmem_barrier_all();

    shmem_collect64(heap + 8, grid + 1, 2 * me + 1, 0, 0, 3, syncs[0]);
    wrote(8, 16);
    shmem_fcollect64(heap + 3, grid + 2, 2, 0, 0, 3, syncs[1]);
    wrote(3, 8);
    shmem_alltoall64(heap + 1, grid + 3, 2, 0, 0, 3, syncs[2]);
    wrote(1, 6);
    shmem_alltoalls64(heap + 2, grid + 4, 3, 2, 2, 0, 0, 3, syncs[3]);
    wrote(2, 17);
    shmem_broadcast64(heap + 5, grid + 6, 4, 1, 0, 0, 3, syncs[4]);
    wrote(me == 1 ? N : 5, 8);
    shmem_finalize();
    return 0;
}
