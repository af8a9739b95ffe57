/* Routines of OpenSHMEM 1.5 that Open MPI 4 lacks, on one process. With -DLIBRARY it is a library in which they do nothing. */
#include <stddef.h>
#include <stdint.h>

#ifdef LIBRARY
#define BODY { return 0; }
void *SHMEM_TEAM_WORLD = &SHMEM_TEAM_WORLD;
int shmem_my_pe(void) { return 0; }
int shmem_n_pes(void) { return 1; }
#else
#define BODY ;
extern void *SHMEM_TEAM_WORLD;
#endif

int shmem_init(void) BODY
int shmem_finalize(void) BODY
int shmem_quiet(void) BODY
int shmem_long_get(long *dest, const long *source, size_t nelems, int pe) BODY
int shmem_long_put_signal(long *dest, const long *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) BODY
int shmem_long_atomic_fetch_nbi(long *fetch, const long *source, int pe) BODY
int shmem_long_atomic_swap_nbi(long *fetch, long *dest, long value, int pe) BODY
int shmem_long_broadcast(void *team, long *dest, const long *source, size_t nelems, int root) BODY
int shmem_long_alltoalls(void *team, long *dest, const long *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems) BODY

#ifndef LIBRARY
static long grid[64];

int main(void) {
    long copy[64];
    shmem_init();
    shmem_long_get(copy, grid, 64, 0);
    shmem_long_put_signal(grid + 1, copy + 2, 3, (uint64_t *)grid + 9, 1, 0, 0);
    shmem_long_atomic_fetch_nbi(copy + 10, grid + 11, 0);
    shmem_long_atomic_swap_nbi(copy + 12, grid + 13, 5, 0);
    shmem_quiet();
    shmem_long_broadcast(SHMEM_TEAM_WORLD, grid + 20, grid + 30, 2, 0);
    shmem_long_alltoalls(SHMEM_TEAM_WORLD, grid + 20, grid + 40, 2, 3, 4);
    return shmem_finalize();
}
#endif
