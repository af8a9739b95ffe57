/* Two HCCL ranks that know each other from a table, whose communicator has no id. */
#include "hccl.h"
#include "job.h"

int main(void) {
    int rank = process_number(), data[3] = {0};
    hand_round("table", rank == 0, (char[]){"2\n"}, 2);
    HcclComm comm;
    struct standin_stream *stream = standin_stream_create();
    OK(HcclCommInitClusterInfo("table.0", rank, &comm));
    OK((rank == 0 ? HcclSend : HcclRecv)(data, 3, HCCL_DATA_TYPE_INT32, 1 - rank, comm, stream));
    standin_stream_synchronize(stream);
    return HcclCommDestroy(comm);
}
