/* ring_and_result RESULT DONE: a job that makes calls and writes its result on command. Rank 0 reads these lines:
 *
 *   calls N     each rank sends 8 bytes round the ring, and then makes N sends of 4 bytes to nobody, which never repeat
 *   threads N   each rank does the same on N threads that are all alive at once, with 100 sends to nobody each
 *   comms N     each rank makes N communicators, and frees none
 *   write N     rank 0 writes N bytes to RESULT, in four files, and the job exits with 1 if that fails
 *
 * DONE grows by a byte when every rank has obeyed a line. Ranks sleep while they wait, so that many can share a CPU. */
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;
static char bytes[1 << 16];

static void finish(MPI_Request *request) {
    for (int is_done = 0; MPI_Test(request, &is_done, MPI_STATUS_IGNORE), !is_done;) usleep(2000);
}

static void to_nobody(long count) {
    for (long i = 0; i < count; i++)
        MPI_Bsend(&bytes[rand() % 16384], 4, MPI_BYTE, MPI_PROC_NULL, rand() % 32768, MPI_COMM_WORLD);
}

static void ring(void) {
    long in, out = rank;
    MPI_Request requests[2];
    MPI_Irecv(&in, 1, MPI_LONG, (rank + size - 1) % size, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&out, 1, MPI_LONG, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
    finish(&requests[0]);
    finish(&requests[1]);
}

/* Each starts the next and waits for it, so that only one is in MPI at a time. */
static void *chain(void *left) {
    pthread_t next;
    to_nobody(100);
    if ((long)left > 1) {
        if (pthread_create(&next, NULL, chain, (void *)((long)left - 1)) != 0) abort();
        pthread_join(next, NULL);
    }
    return NULL;
}

static void write_result(const char *stem, long length) {
    for (int part = 0; part < 4; part++) {
        char name[4096];
        snprintf(name, sizeof name, "%s.%d", stem, part);
        int file = creat(name, 0666);
        for (long left = length / 4, written = 0; left > 0 || file < 0; left -= written) {
            if (file < 0 || (written = write(file, bytes, left < sizeof bytes ? left : sizeof bytes)) < 0) {
                perror(name);
                exit(1);
            }
        }
        close(file);
    }
}

int main(int argc, char **argv) {
    int provided, lines = 0;
    MPI_Request request;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (;;) {
        char line[64] = "";
        long number;
        if (rank == 0 && !fgets(line, sizeof line, stdin)) line[0] = 0;
        MPI_Ibcast(line, sizeof line, MPI_CHAR, 0, MPI_COMM_WORLD, &request);
        finish(&request);
        if (sscanf(line, "calls %ld", &number) == 1) {
            ring();
            to_nobody(number);
        } else if (sscanf(line, "threads %ld", &number) == 1) {
            ring();
            chain((void *)number);
        } else if (sscanf(line, "comms %ld", &number) == 1) {
            for (MPI_Comm comm; number > 0; number--) MPI_Comm_dup(MPI_COMM_SELF, &comm);
        } else if (sscanf(line, "write %ld", &number) == 1) {
            if (rank == 0) write_result(argv[1], number);
        } else {
            break;
        }
        MPI_Ibarrier(MPI_COMM_WORLD, &request);
        finish(&request);
        if (rank == 0 && truncate(argv[2], ++lines) != 0) abort();
    }
    return MPI_Finalize();
}
