// 100 sends fail, and an error handler throws each failure through MPI to the caller. Runs on two ranks.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <stdexcept>

#include "scenario.h"

static void throw_error(MPI_Comm *, int *, ...) { throw std::runtime_error("MPI failed"); }

static void exception() {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(throw_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    int caught = 0;
    for (int i = 0; i < 100; i++) {
        try {
            MPI_Send(&rank, 1, MPI_INT, 77, 0, WORLD);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    say("caught %d", caught);
}

int main(int argc, char **argv) {
    const scenario only = {"exception", exception};
    return play(&only, 1, argv[argc - 1]);
}
