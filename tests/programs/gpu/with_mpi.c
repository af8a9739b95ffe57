/* Each MPI rank drives two devices. */
#include <mpi.h>
#include <nccl.h>

#include "job.h"

int main(void) {
    int rank, size, in[2][8] = {0}, out[2][8];
    ncclUniqueId id;
    ncclComm_t comms[2];
    cudaStream_t streams[2] = {standin_stream_create(), standin_stream_create()};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) OK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    /* The communicator has the processes in reverse. */
    int first = 2 * (size - 1 - rank);
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) standin_set_device(i), OK(ncclCommInitRank(&comms[i], 2 * size, id, first + i));
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) OK(ncclAllReduce(in[i], out[i], 8, ncclInt32, ncclSum, comms[i], streams[i]));
    rank == 0 ? OK(ncclSend(in, 3, ncclInt32, 1, comms[0], streams[0])) : OK(ncclRecv(out, 3, ncclInt32, 2, comms[1], streams[1]));
    OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++) standin_stream_synchronize(streams[i]), OK(ncclCommDestroy(comms[i]));
    return MPI_Finalize();
}
