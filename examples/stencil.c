/* Heat spreading over a square plate: a small MPI program to try commtrace on.
 *
 *     mpicc -g -O2 -Iinclude examples/stencil.c -o stencil
 *     commtrace run -- mpirun -np 4 ./stencil
 *
 * The ranks form a two-dimensional grid, and each owns one tile. In each of STEPS steps a rank sends each neighbour
 * the TILE doubles along their common edge, and then updates its tile. Every CHECK_EVERY steps all ranks reduce the
 * largest change. On 4 ranks each has two neighbours, which makes 4 * 2 * STEPS messages. */
#include <commtrace.h>
#include <mpi.h>
#include <stdio.h>

enum { TILE = 256, STEPS = 200, CHECK_EVERY = 20 };
enum { NORTH, SOUTH, WEST, EAST, SIDES };

/* A tile inside a border of cells that belong to its neighbours. */
typedef double Tile[TILE + 2][TILE + 2];

static void exchange_edges(Tile tile, const int neighbour[SIDES], MPI_Datatype row, MPI_Datatype column,
                           MPI_Comm grid) {
    double *edge[SIDES] = {&tile[1][1], &tile[TILE][1], &tile[1][1], &tile[1][TILE]};
    double *border[SIDES] = {&tile[0][1], &tile[TILE + 1][1], &tile[1][0], &tile[1][TILE + 1]};
    MPI_Request requests[2 * SIDES];
    MPI_Status statuses[2 * SIDES];
    int posted = 0;

    for (int side = 0; side < SIDES; side++) {
        if (neighbour[side] == MPI_PROC_NULL) continue;
        MPI_Datatype shape = side == NORTH || side == SOUTH ? row : column;
        MPI_Irecv(border[side], 1, shape, neighbour[side], 0, grid, &requests[posted++]);
        MPI_Isend(edge[side], 1, shape, neighbour[side], 0, grid, &requests[posted++]);
    }
    MPI_Waitall(posted, requests, statuses);
}

/* Returns the largest change of any cell. */
static double relax(Tile old, Tile next) {
    double largest = 0;
    for (int y = 1; y <= TILE; y++) {
        for (int x = 1; x <= TILE; x++) {
            next[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) / 4;
            double change = next[y][x] - old[y][x];
            if (change > largest) largest = change;
        }
    }
    return largest;
}

int main(int argc, char **argv) {
    static Tile tiles[2];
    int ranks, rank, shape[2] = {0, 0}, periodic[2] = {0, 0}, neighbour[SIDES];
    MPI_Comm grid;
    MPI_Datatype row, column;

    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, shape);
    MPI_Cart_create(MPI_COMM_WORLD, 2, shape, periodic, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_shift(grid, 0, 1, &neighbour[NORTH], &neighbour[SOUTH]);
    MPI_Cart_shift(grid, 1, 1, &neighbour[WEST], &neighbour[EAST]);
    MPI_Type_contiguous(TILE, MPI_DOUBLE, &row);
    MPI_Type_vector(TILE, 1, TILE + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&row);
    MPI_Type_commit(&column);

    /* The plate's north edge is held at 100 degrees. */
    if (neighbour[NORTH] == MPI_PROC_NULL) {
        for (int x = 1; x <= TILE; x++) tiles[0][0][x] = tiles[1][0][x] = 100;
    }

    double largest_change = 0;
    for (int step = 0; step < STEPS; step++) {
        commtrace_region_begin("exchange");
        exchange_edges(tiles[step % 2], neighbour, row, column, grid);
        commtrace_region_end("exchange");

        commtrace_region_begin("relax");
        double change = relax(tiles[step % 2], tiles[(step + 1) % 2]);
        commtrace_region_end("relax");

        if ((step + 1) % CHECK_EVERY == 0) MPI_Allreduce(&change, &largest_change, 1, MPI_DOUBLE, MPI_MAX, grid);
    }
    if (rank == 0) printf("After %d steps on %d ranks, no cell changes by more than %.3f.\n", STEPS, ranks, largest_change);

    MPI_Type_free(&row);
    MPI_Type_free(&column);
    MPI_Comm_free(&grid);
    MPI_Finalize();
    return 0;
}
