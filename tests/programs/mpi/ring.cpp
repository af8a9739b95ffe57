// The calls of ring.c, from a class, a template and a lambda.
#include <mpi.h>

#include <array>
#include <vector>

namespace {

class Ring {
  public:
    Ring() {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_rank(comm, &rank);
        left = (rank + 2) % 3;
        right = (rank + 1) % 3;
    }
    ~Ring() { MPI_Comm_free(&comm); }

    template <int count> void pass_on() const {
        std::vector<int> out(count), in(count);
        std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        int index;
        MPI_Irecv(in.data(), count, MPI_INT, left, 4, comm, &requests[1]);
        MPI_Send(out.data(), count, MPI_INT, right, 4, comm);
        MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
    }

    MPI_Comm comm;
    int rank, left, right;
};

void go_round(const Ring &ring) {
    int out[8] = {}, in[8], more[8], counts[] = {1, 2, 4}, offsets[] = {0, 1, 3};
    MPI_Request requests[4];
    MPI_Status statuses[4];
    auto lap = [&] {
        MPI_Irecv(in, 8, MPI_INT, MPI_ANY_SOURCE, 0, ring.comm, &requests[0]);
        MPI_Send(out, 4, MPI_INT, ring.right, 0, ring.comm);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    };
    lap();
    lap();
    lap();
    MPI_Barrier(ring.comm);

    MPI_Irecv(in, 8, MPI_INT, ring.left, 1, ring.comm, &requests[0]);
    MPI_Irecv(more, 8, MPI_INT, ring.left, 2, ring.comm, &requests[1]);
    MPI_Isend(out, 2, MPI_INT, ring.right, 1, ring.comm, &requests[2]);
    MPI_Isend(out, 3, MPI_INT, ring.right, 2, ring.comm, &requests[3]);
    MPI_Waitall(4, requests, statuses);
    MPI_Sendrecv(out, 5, MPI_INT, ring.left, 3, in, 8, MPI_INT, ring.right, 3, ring.comm, MPI_STATUS_IGNORE);
    ring.pass_on<6>();
    ring.pass_on<7>();

    MPI_Allreduce(MPI_IN_PLACE, out, 2, MPI_INT, MPI_SUM, ring.comm);
    MPI_Allgatherv(out, counts[ring.rank], MPI_INT, in, counts, offsets, MPI_INT, ring.comm);
    MPI_Barrier(ring.comm);
}

} // namespace

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    go_round(Ring());
    MPI_Finalize();
}
