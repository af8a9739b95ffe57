/* Each message has a datatype of its own. */
#include <mpi.h>

int main(int argc, char **argv) {
    static double values[200002];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int stride = 2; stride < 100002; stride++) {
        MPI_Datatype type;
        MPI_Type_vector(2, 1, stride, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
        if (rank == 0)
            MPI_Send(values, 1, type, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(values, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Type_free(&type);
    }
    MPI_Finalize();
    return 0;
}
