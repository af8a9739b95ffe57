/* On 3 processes, ranks 1 and 2 access rank 0's memory. Only the lines that are marked as a race conflict. */
#include <shmem.h>

static long grid[4096], flag, lock, counter;
static long local[4096];

int main(void) {
    shmem_init();
    int me = shmem_my_pe();
    long *heap = shmem_calloc(64, sizeof(long));

    /* Interleaved, though they overlap as long as their bytes, and from end to end. */
    if (me) shmem_long_iput(grid + me, local, 2, 1, 2000, 0);
    shmem_barrier_all();
    if (me == 1) shmem_long_iput(heap, local, 4, 1, 10, 0);
    if (me == 2) shmem_long_iget(local, heap + 1, 1, 6, 10, 0);
    shmem_barrier_all();
    if (me == 1) shmem_long_iput(grid, local, 8, 1, 10, 0);
    if (me == 2) shmem_long_put(grid + 1, local, 7, 0);
    shmem_barrier_all();

    /* They meet only in element 40, which is beyond the bytes of either. */
    if (me == 1) shmem_long_iput(grid, local, 10, 1, 5, 0); /* race 1a */
    if (me == 2) shmem_long_iput(grid + 19, local, 7, 1, 5, 0); /* race 1b */
    shmem_barrier_all();
    if (me == 1) shmem_long_iget(local, heap, 1, 9, 4, 0); /* race 2a */
    if (me == 2) shmem_long_put(heap + 26, local, 3, 0); /* race 2b */
    shmem_barrier_all();

    /* A put's source is free at once. A nonblocking get's destination is not, but for a stride's gaps. */
    shmem_long_put(grid + 100 * me, local, 8, 0);
    shmem_long_get(local, heap, 8, 0);
    shmem_long_get_nbi(local + 9, heap, 2, 0); /* race 3a */
    shmem_long_iput(grid + 1000 + 100 * me, local, 1, 4, 8, 0);
    shmem_long_iput(grid + 2000 + 100 * me, local, 1, 5, 3, 0); /* race 3b */
    shmem_barrier_all();

    /* Ordered by a lock, by a flag that is waited for, by one that is polled with loads, and by an allocation. */
    shmem_long_atomic_inc(&counter, 0);
    shmem_set_lock(&lock);
    shmem_long_put(grid, local, 4, 0);
    shmem_clear_lock(&lock);
    for (int round = 1; round <= 2; round++) {
        shmem_barrier_all();
        if (me == 2 && round == 1) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
        /* The get only lets the library make progress. */
        while (me == 2 && *(volatile long *)&flag != round) shmem_long_get(local + 3000, grid + 3000, 2, 0);
        if (me) shmem_long_put(grid, local, 4, 0);
        shmem_quiet();
        if (me == 1) shmem_long_p(&flag, round, 2);
    }
    shmem_barrier_all();
    if (me == 1) shmem_long_put(grid, local, 4, 0);
    shmem_long_get_nbi(local + 8, heap, 4, 0);
    shmem_free(shmem_malloc(8));
    if (me == 2) shmem_long_put(grid, local + 8, 4, 0);
    shmem_finalize();
    return 0;
}
