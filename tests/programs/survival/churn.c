/* churn LEDGER THREADS: one process that makes calls on command, and counts them where a kill cannot reach.
 *
 * Each line of input is a number of rounds for every thread, or "block" to enter a receive that never ends. At the end
 * of input it finalizes. A round mixes calls that repeat, calls that never do, and failed polls. It exits with 3 if a
 * call that does nothing changes errno. */
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { IRECV, TEST, IPROBE, SEND, WAIT, BSEND, BARRIER, RECV, FUNCTIONS };
enum { MAX_THREADS = 8, MAX_BYTES = 256 };

/* The test reads this as an array of 64-bit numbers. */
static struct {
    atomic_ullong pid, rounds;
    struct {
        atomic_ullong started, finished;
    } calls[FUNCTIONS], sent_bytes;
} *ledger;

#define COUNTED(function, call) (ledger->calls[function].started++, (void)call, ledger->calls[function].finished++)

static struct worker {
    pthread_t thread;
    MPI_Comm comm;
    unsigned seed;
    char out[4096 + MAX_BYTES], in[MAX_BYTES];
} workers[MAX_THREADS];

static long rounds;

static void one_round(struct worker *self) {
    int repeats = rand_r(&self->seed) % 2, flag;
    int tag = repeats ? 0 : rand_r(&self->seed) % 32768, bytes = repeats ? 8 : rand_r(&self->seed) % MAX_BYTES;
    char *out = &self->out[tag % 4096];
    MPI_Request request;
    COUNTED(IRECV, MPI_Irecv(self->in, MAX_BYTES, MPI_BYTE, 0, tag, self->comm, &request));
    for (int polls = rand_r(&self->seed) % 4; polls > 0; polls--) {
        COUNTED(TEST, MPI_Test(&request, &flag, MPI_STATUS_IGNORE));
        COUNTED(IPROBE, MPI_Iprobe(0, tag, self->comm, &flag, MPI_STATUS_IGNORE));
    }
    ledger->sent_bytes.started += bytes;
    COUNTED(SEND, MPI_Send(out, bytes, MPI_BYTE, 0, tag, self->comm));
    ledger->sent_bytes.finished += bytes;
    COUNTED(WAIT, MPI_Wait(&request, MPI_STATUS_IGNORE));
    COUNTED(BARRIER, MPI_Barrier(self->comm));
    errno = EDOM;
    COUNTED(BSEND, MPI_Bsend(out, bytes, MPI_BYTE, MPI_PROC_NULL, rand_r(&self->seed) % 32768, self->comm));
    if (errno != EDOM) _exit(3);
    ledger->rounds++;
}

static void *work(void *worker) {
    for (long i = 0; i < rounds; i++) one_round(worker);
    return NULL;
}

int main(int argc, char **argv) {
    int threads = atoi(argv[2]), provided;
    char line[32];
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    ledger->pid = getpid();
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    for (int i = 0; i < threads; i++) {
        workers[i].seed = i + 1;
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    }
    while (fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "block\n") == 0)
            COUNTED(RECV, MPI_Recv(line, 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        rounds = atol(line);
        for (int i = 1; i < threads; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
        work(&workers[0]);
        for (int i = 1; i < threads; i++) pthread_join(workers[i].thread, NULL);
    }
    MPI_Finalize();
    puts("finished");
    return 0;
}
