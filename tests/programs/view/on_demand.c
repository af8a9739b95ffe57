/* One rank. It makes 7 barriers when the file `go` appears, and ends when the file `stop` does. */
#include <mpi.h>
#include <unistd.h>

static void await(const char *file) {
    while (access(file, F_OK) != 0) usleep(50000);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    await("go");
    for (int i = 0; i < 7; i++) MPI_Barrier(MPI_COMM_WORLD);
    await("stop");
    return MPI_Finalize();
}
