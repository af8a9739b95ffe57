// A backend of c10d that does its allreduce with the test double of NCCL, or with MPI.
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#ifdef WITH_MPI
#define OMPI_SKIP_MPICXX
#include <mpi.h>

static void connect(int, int) { MPI_Init(nullptr, nullptr); }
static MPI_Request request;
static void sum(int *values, int count) {
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
}
static void complete() { MPI_Wait(&request, MPI_STATUS_IGNORE); }
extern "C" void disconnect() { MPI_Finalize(); }
#else
#include <nccl.h>
extern "C" {
#include "../gpu/job.h"
}

static ncclComm_t comm;
static standin_stream *stream;
static void connect(int rank, int size) {
    stream = standin_stream_create();
    OK(ncclCommInitRank(&comm, size, shared_id("id"), rank));
}
static void sum(int *values, int count) {
    OK(ncclAllReduce(values, values, count, ncclInt32, ncclSum, comm, (cudaStream_t)stream));
}
static void complete() { standin_stream_synchronize(stream); }
extern "C" void disconnect() { OK(ncclCommDestroy(comm)); }
#endif

struct Posted : c10d::Work {
    bool wait(std::chrono::milliseconds) override {
        complete();
        return true;
    }
};

struct Nested : c10d::Backend {
    using Backend::Backend;
    const std::string getBackendName() const override { return "nested"; }
    c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor> &tensors, const c10d::AllreduceOptions &) override {
        sum(tensors[0].data_ptr<int>(), tensors[0].numel());
        if (std::getenv("BLOCKS_IN_POST"))
            complete();
        return c10::make_intrusive<Posted>();
    }
};

extern "C" void replace_backend(const char *name) {
    auto group = c10d::resolve_process_group(name);
    connect(group->getRank(), group->getSize());
    c10::intrusive_ptr<c10d::Backend> backend = c10::make_intrusive<Nested>(group->getRank(), group->getSize());
    group->setBackend(c10::DeviceType::CPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
}
