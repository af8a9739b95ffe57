// solver MODE: as solver.c, in templates that the compiler is free to inline.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <chrono>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

namespace model {

volatile double sink;

template <typename T> T sum_over_ranks(T own) {
    T all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* helper */
    return all;
}

template <typename T, int DIMENSIONS> struct Solver {
    std::vector<T> cells = std::vector<T>(20000, 1);
    int rank = 0;

    void burn(double seconds) {
        for (auto end = std::clock() + seconds * CLOCKS_PER_SEC; std::clock() < end;)
            for (auto &cell : cells) sink = sink * 0.5 + cell;
    }
    void move_particles() { burn(0.004), sink = 1; }
    void stiff_sources() { burn(0.010), sink = 2; }
    void wait_for_licence() { std::this_thread::sleep_for(std::chrono::milliseconds(10)), sink = 3; }

    void transport() {
        move_particles();
        sink = sum_over_ranks<T>(1); /* transport */
    }

    void chemistry(const std::string &mode) {
        if (rank == 1 && mode == "computing") stiff_sources();
        if (rank == 1 && mode == "sleeping") wait_for_licence();
        sink = sum_over_ranks<T>(2); /* chemistry */
    }
};

} // namespace model

int main(int argc, char **argv) {
    model::Solver<double, 3> solver;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &solver.rank);
    for (int step = 0; step < 70; step++) solver.transport(), solver.chemistry(argv[1]); /* main */
    MPI_Finalize();
}
