/* steps MODE [HOST]: six steps of 100 ms, each with a sum over all ranks.
 *
 * "slow": rank 1 takes three times as long, or the ranks on HOST do.
 * "hang": rank 1 falls asleep for good after the second step.
 * "endless": it goes on in steps of 10 ms, which rank 0 prints, unless Slurm has restarted it.
 * "bulk": ranks 0 and 1 first exchange 16 MiB. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char sent[1 << 20], received[1 << 20];

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    char host[256] = "";
    int rank, value = 1, is_done;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof host - 1);
    int is_late = !strcmp(mode, "slow") && (argc > 2 ? !strcmp(host, argv[2]) : rank == 1);
    int is_endless = !strcmp(mode, "endless") && !getenv("SLURM_RESTART_COUNT");

    for (int turn = 0; turn < 16 && !strcmp(mode, "bulk"); turn++)
        MPI_Sendrecv(sent, sizeof sent, MPI_BYTE, 1 - rank, 0, received, sizeof received, MPI_BYTE, 1 - rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int step = 0; step < 6 || is_endless; step++) {
        usleep(is_endless ? 10000 : is_late ? 300000 : 100000);
        if (!strcmp(mode, "hang") && step == 2) {
            if (rank == 1) pause();
            MPI_Ibarrier(MPI_COMM_WORLD, &request);
            for (is_done = 0; !is_done; usleep(1000)) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        }
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (is_endless && rank == 0) printf("step %d\n", step), fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
