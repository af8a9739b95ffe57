/* Ranks 0 and 1 run a model on a communicator of their own, and rank 2 takes its output. */
#include <mpi.h>

static MPI_Comm team, coupler;
static char field[100];

static void run_ocean(int rank) {
    double own = 1, all;
    MPI_Comm_set_name(team, "ocean");
    for (int step = 0; step < 20; step++) {
        MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, team);
        if (rank == 0) MPI_Send(field, 100, MPI_BYTE, 2, 0, coupler);
    }
}

static void write_output(void) {
    for (int step = 0; step < 20; step++) MPI_Recv(field, 100, MPI_BYTE, 0, 0, coupler, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 2, 0, &team);
    MPI_Comm_dup(MPI_COMM_WORLD, &coupler);
    MPI_Comm_set_name(coupler, "coupler");
    rank == 2 ? write_output() : run_ocean(rank);
    MPI_Finalize();
    return 0;
}
