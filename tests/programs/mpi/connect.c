/* Two ranks meet through a port, where rank 0 sends 1 integer, and through a loopback socket, where rank 1 sends 2. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "program.h"

static int connected_socket(int rank) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int end = socket(AF_INET, SOCK_STREAM, 0);
    if (rank == 0) {
        assert(bind(end, (struct sockaddr *)&address, length) == 0 && listen(end, 1) == 0);
        getsockname(end, (struct sockaddr *)&address, &length);
    }
    MPI_Bcast(&address.sin_port, 2, MPI_BYTE, 0, WORLD);
    if (rank == 0) return accept(end, NULL, NULL);
    assert(connect(end, (struct sockaddr *)&address, length) == 0);
    return end;
}

int main(int argc, char **argv) {
    char port[2048] = "";
    int buffer[2] = {0};
    MPI_Comm by_port, by_socket;
    MPI_Init(&argc, &argv);
    int rank = rank_in(WORLD);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    if (rank == 0) MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &by_port);
    if (rank == 1) MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &by_port);
    MPI_Comm_join(connected_socket(rank), &by_socket);

    MPI_Send(buffer, rank + 1, MPI_INT, 0, 0, rank == 0 ? by_port : by_socket);
    MPI_Recv(buffer, 2, MPI_INT, 0, 0, rank == 0 ? by_socket : by_port, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&by_port);
    MPI_Comm_disconnect(&by_socket);
    MPI_Finalize();
    return 0;
}
