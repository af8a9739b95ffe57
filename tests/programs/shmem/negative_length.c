/* One process puts -8 bytes, and crashes inside that call. */
#include <shmem.h>

int main(int argc, char **argv) {
    shmem_init();
    char *heap = shmem_malloc(1 << 20);
    shmem_putmem(heap, argv, -8 * argc, 0);
    shmem_finalize();
    return 0;
}
