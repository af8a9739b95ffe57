/* exchange BYTES WAY: a halo exchange whose receives are posted first. Rank 0 has four times the work of rank 1. WAY says how the
 * requests are completed. By its own clock, it prints the nanoseconds that rank 1 spent on completing them: up to rank 0's last
 * entry into MPI, and in all. On a quiet machine the two are the same. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WAY(name) if (!strcmp(argv[2], name))

enum { STEPS = 60 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char **argv) {
    static char out[1 << 20], in[1 << 20];
    static double times[3][STEPS], all[2][3][STEPS];
    int rank, bytes = atoi(argv[1]), index, count, indices[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    WAY("persistent") {
        MPI_Recv_init(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Send_init(out, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    }
    for (int step = 0; step < STEPS; step++) {
        times[2][step] = now();
        WAY("persistent") MPI_Startall(2, requests);
        else {
            MPI_Irecv(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
            MPI_Isend(out, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
        }
        for (double end = now() + (rank ? 0.002 : 0.008); (times[0][step] = now()) < end;) {}
        WAY("all") MPI_Waitall(2, requests, statuses);
        WAY("receives") MPI_Wait(&requests[0], statuses), MPI_Wait(&requests[1], statuses);
        if (!strcmp(argv[2], "sends") || !strcmp(argv[2], "persistent")) {
            MPI_Wait(&requests[1], statuses);
            MPI_Wait(&requests[0], statuses);
        }
        WAY("any") for (int left = 2; left > 0; left--) MPI_Waitany(2, requests, &index, statuses);
        WAY("some") for (int left = 2; left > 0; left -= count) MPI_Waitsome(2, requests, &count, indices, statuses);
        WAY("testall") for (int done = 0; !done;) MPI_Testall(2, requests, &done, statuses);
        WAY("tests") for (int i = 1; i >= 0; i--) for (int done = 0; !done;) MPI_Test(&requests[i], &done, statuses);
        times[1][step] = now();
    }
    MPI_Gather(times, 3 * STEPS, MPI_DOUBLE, all, 3 * STEPS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    double for_partner = 0, blocked = 0;
    for (int step = 0; step < STEPS; step++) {
        double begin = all[1][0][step], end = all[1][1][step], last = begin;
        for (int other = 0; other < STEPS; other++) {
            if (all[0][2][other] > last && all[0][2][other] < end) last = all[0][2][other];
            if (all[0][0][other] > last && all[0][0][other] < end) last = all[0][0][other];
        }
        for_partner += last - begin, blocked += end - begin;
    }
    if (rank == 0) printf("%.0f %.0f\n", 1e9 * for_partner, 1e9 * blocked);
    MPI_Finalize();
    return 0;
}
