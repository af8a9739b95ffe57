/* PE 0 waits for PE 1, as in ../waiting/delays.c. */
#include <shmem.h>

#include "../waiting/arrivals.h"

static long flag;

static void barrier__wait_at_collective(void) {
    ARRIVE, shmem_barrier_all();
}

static void flag__late_sender(long value) {
    if (is_late) ARRIVE, shmem_long_p(&flag, value, 0), shmem_quiet();
    else ARRIVE, shmem_long_wait_until(&flag, SHMEM_CMP_EQ, value);
}

int main(void) {
    shmem_init();
    is_late = shmem_my_pe();
    shmem_barrier_all();
    for (int round = 1; round <= ROUNDS; round++) barrier__wait_at_collective(), flag__late_sender(round);
    write_arrivals();
    shmem_finalize();
}
