/* hidden NAME: rank 1 is late by 30 ms in each of 10 steps, where that is hard to see. */
#include <string.h>
#include <unistd.h>

#include "../mpi/program.h"

int main(int argc, char **argv) {
#define IS(name) (!strcmp(argv[1], #name))
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD), item = 0, sum, done;
    MPI_Request request;
    MPI_File file;
    if (IS(file)) MPI_File_open(WORLD, "file", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_Barrier(WORLD);
    for (int step = 0; step < 10; step++) {
        if (IS(overlap)) MPI_Iallreduce(&item, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
        if (rank == 1) usleep(30000);
        if (IS(overlap)) MPI_Wait(&request, MPI_STATUS_IGNORE); /* overlap */
        if (IS(file)) MPI_File_write_ordered(file, &item, 1, MPI_INT, MPI_STATUS_IGNORE);
        if (IS(naps) && rank == 1) MPI_Send(&item, 1, MPI_INT, 0, 0, WORLD);
        if (IS(naps) && rank == 0) {
            MPI_Irecv(&item, 1, MPI_INT, 1, 0, WORLD, &request);
            while (MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done) usleep(300);
        }
        for (int i = 0; IS(flood) && i < 2000; i++)
            rank == 0 ? MPI_Send(&item, 1, MPI_INT, 1, 0, WORLD) : MPI_Recv(&item, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE); /* flood */
        if (IS(flood)) MPI_Barrier(WORLD);
    }
    if (IS(file)) MPI_File_close(&file);
    return MPI_Finalize();
}
