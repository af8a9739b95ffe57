/* edges NAME: legal ways to start, to end, and to do nothing. On 3 processes. */
#include <mpi.h>
#include <shmem.h>
#include <string.h>
#include <unistd.h>

static long flag;

int main(int argc, char **argv) {
    shmem_init();
    int me = shmem_my_pe(), item = 0;
    if (me == 0) shmem_free(NULL);
    shmem_barrier_all();
    if (!strcmp(argv[1], "mpi")) MPI_Sendrecv_replace(&item, 1, MPI_INT, (me + 1) % 3, 0, (me + 2) % 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(argv[1], "exit") && me == 0) usleep(300000), shmem_global_exit(0);
    shmem_long_p(&flag, 1, (me + 1) % 3);
    shmem_barrier_all();
    if (strcmp(argv[1], "return")) shmem_finalize();
    return 0;
}
