/* numbered MESSAGES [FILLER0 FILLER1 [abort]]: rank 0 sends rank 1 messages of 1, 2, 3... bytes, so that a message's
 * size says which one it is. After each, rank N makes FILLERN calls of MPI_Bsend to nobody, which never repeat and so
 * fill its trace. Rank 1 prints the bytes it got. With "abort" it then ends the job with code 7. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef OWN_SANITIZER_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=0"; }
#endif

int main(int argc, char **argv) {
    static char buffer[32768];
    int rank, messages = atoi(argv[1]);
    long total = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int filler = argc > 3 ? atoi(argv[2 + rank]) : 0;
    for (int size = 1; size <= messages; size++) {
        if (rank == 0) {
            MPI_Send(buffer, size, MPI_BYTE, 1, size % 3, MPI_COMM_WORLD);
        } else {
            int arrived;
            MPI_Status status;
            MPI_Recv(buffer, sizeof buffer, MPI_BYTE, 0, size % 3, MPI_COMM_WORLD, &status);
            MPI_Get_count(&status, MPI_BYTE, &arrived);
            total += arrived;
        }
        for (int i = 0; i < filler; i++)
            MPI_Bsend(&buffer[rand() % 16384], rand() % 16384, MPI_BYTE, MPI_PROC_NULL, rand() % 32768, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) printf("%ld bytes\n", total);
    if (rank == 1 && argc > 4) MPI_Abort(MPI_COMM_WORLD, 7);
    /* MPICH 4.0 over UCX's TCP hangs, also untraced, if a rank closes its connections while another is still in a call. */
    if (getenv("UCX_TLS") && strstr(getenv("UCX_TLS"), "tcp")) usleep(300000);
    return MPI_Finalize();
}
