/* steps SCENARIO RANKS [NUMBER]: allreduces, one rank to a process. */
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "job.h"

static int rank, number, in[4096], out[2][4096];
static ncclComm_t comm;
static cudaStream_t stream;

static void reduce(int count) { OK(ncclAllReduce(in, out[0], count, ncclInt32, ncclSum, comm, stream)); }

static void swap(int count) {
    OK(ncclGroupStart());
    OK(ncclSend(in, count, ncclInt32, rank ^ 1, comm, stream));
    OK(ncclRecv(out[1], count, ncclInt32, rank ^ 1, comm, stream));
    OK(ncclGroupEnd());
}

static void plain(void) {
    for (int step = 0; step < number; step++) reduce(1024), standin_stream_synchronize(stream);
}

/* Rank 1's device is late, and its host is not. */
static void late(void) {
    for (int step = 0; step < 12; step++) {
        if (rank == 1) standin_stream_compute(stream, 40000);
        reduce(1024);
        standin_stream_synchronize(stream);
    }
}

/* A pipeline in which only rank 1 is slow. */
static void stages(void) {
    for (int step = 0; step < 12; step++) {
        if (rank > 0) OK(ncclRecv(out[1], 64, ncclInt32, rank - 1, comm, stream));
        standin_stream_compute(stream, rank == 1 ? 44000 : 4000);
        if (rank < 3) OK(ncclSend(in, 64, ncclInt32, rank + 1, comm, stream));
    }
}

/* The smaller comes first, and is launched second. The empty one is never launched. */
static void reordered(void) {
    OK(ncclGroupStart());
    reduce(8);
    reduce(0);
    OK(ncclAllReduce(in, out[1], 4096, ncclInt32, ncclSum, comm, stream));
    OK(ncclGroupEnd());
}

static void graph(void) {
    reduce(8);
    standin_stream_synchronize(stream);
    standin_capture_begin(stream);
    reduce(1024);
    swap(10);
    if (number) OK(ncclAlltoAll(in, out[1], 16, ncclInt32, comm, stream));
    struct standin_graph *graph = standin_capture_end(stream);
    for (int replay = 0; replay < 100; replay++) standin_graph_launch(graph, stream);
}

/* Rank 2 stops after five. The others enqueue three more, of which the first starts. Each rank then says so. */
static void hang(void) {
    number = 5;
    plain();
    for (int step = 0; rank != 2 && step < 3; step++) OK(ncclAllReduce(in, out[1], 64, ncclInt32, ncclSum, comm, stream));
    char name[40];
    snprintf(name, sizeof name, "stuck.%d", rank);
    int pid = getpid();
    hand_round(name, 1, &pid, sizeof pid);
    pause();
}

/* Rank 2 leaves out the third of five. */
static void skip(void) {
    for (int step = 0; step < 5; step++)
        if (rank != 2 || step != 2) reduce(1024);
    standin_stream_synchronize(stream);
}

/* Rank 2 computes, and the others' patience ends after so many milliseconds. They then exit in order. */
static void watchdog(void) {
    reduce(1024), standin_stream_synchronize(stream);
    for (time_t end = time(NULL) + 4; rank == 2 && time(NULL) < end;) {}
    if (rank == 2) raise(SIGKILL);
    reduce(64);
    usleep(1000 * number);
    OK(ncclCommAbort(comm));
    exit(0);
}

/* Rank 2 has its two communicators in the other order. */
static void crossed(void) {
    ncclComm_t other;
    OK(ncclCommSplit(comm, 0, rank, &other, NULL));
    for (int turn = 0; turn < 2; turn++)
        OK(ncclAllReduce(in, out[0], 8, ncclInt32, ncclSum, turn == (rank == 2) ? comm : other, stream));
    standin_stream_synchronize(stream);
}

/* Kernels that are well apart, of which the second sends to itself. With a number, rank 1 stops before the last. */
static void lagging(void) {
    for (int step = 0; step < 5; step++) {
        if (number && rank == 1 && step == 4) pause();
        if (step == 1) OK(ncclAlltoAll(in, out[1], 16, ncclInt32, comm, stream));
        else reduce(step ? 1024 : 8);
        standin_stream_synchronize(stream);
        usleep(50000);
    }
}

static void exchange(int count, int other_count, int with_self) {
    OK(ncclGroupStart());
    for (int turn = !with_self; turn < 3; turn++) {
        OK(ncclSend(in, turn == 2 ? other_count : count, ncclInt32, turn ? rank ^ 1 : rank, comm, stream));
        OK(ncclRecv(out[turn == 2], turn == 2 ? other_count : count, ncclInt32, turn ? rank ^ 1 : rank, comm, stream));
    }
    OK(ncclGroupEnd());
}

/* One kernel for each letter of $SCRIPT but `c`. Each size, less any 8192, is 64 bytes times the letter's place from 1. */
static void script(void) {
    struct standin_graph *graph = NULL;
    FILE *file = fopen(rank ? "pid.1" : "pid.0", "w");
    fprintf(file, "%d", getpid()), fclose(file);
    for (int count = 16; getenv("SCRIPT")[count / 16 - 1]; count += 16, standin_stream_synchronize(stream)) {
        switch (getenv("SCRIPT")[count / 16 - 1]) {
        case 'a': reduce(count); break;
        case 'g': OK(ncclGroupStart()); reduce(count), reduce(count + 2048); OK(ncclGroupEnd()); break;
        case 'e': OK(ncclAllGather(in, out[0], count / 2, ncclInt32, comm, stream)); break;
        case 't': exchange(count, count, 1); break;
        case 'm': exchange(count, count + 2048, 0); break;
        case 'b': OK(ncclBroadcast(in, out[0], count, ncclInt32, 0, comm, stream)); break;
        case 'B':
            OK(ncclGroupStart());
            for (int root = 0; root < 2; root++) OK(ncclBroadcast(in, out[root], count, ncclInt32, root, comm, stream));
            OK(ncclGroupEnd());
            break;
        case 'c': standin_capture_begin(stream), reduce(count), graph = standin_capture_end(stream); break;
        case 'r': standin_graph_launch(graph, stream); break;
        }
    }
}

static void *plain_on_thread(void *unused) { return plain(), NULL; }

/* As PyTorch's main thread and its backward pass do, threads take turns on one communicator. */
static void turns(void) {
    for (int turn = 0; turn < 3; turn++) {
        pthread_t thread;
        plain();
        OK(pthread_create(&thread, NULL, plain_on_thread, NULL) || pthread_join(thread, NULL));
    }
}

static void crash(void) {
    plain();
    rank == 0 ? exit(3) : (void)raise(SIGKILL);
}

/* Many calls that need no device, between two that do. */
static void many(void) {
    swap(1);
    for (int step = 0; step < number; step++) OK(ncclAllReduce(in + step % 4001, out[0] + step % 3001, 0, ncclInt32, ncclSum, comm, stream));
    standin_stream_synchronize(stream);
    swap(2);
    reduce(1024);
}

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(void); } scenarios[] = {
        {"plain", plain}, {"late", late}, {"reordered", reordered}, {"graph", graph}, {"hang", hang}, {"crash", crash}, {"many", many},
        {"turns", turns}, {"skip", skip}, {"crossed", crossed}, {"stages", stages}, {"lagging", lagging},
        {"script", script}, {"watchdog", watchdog}};
    rank = process_number(), number = argc > 3 ? atoi(argv[3]) : 0, stream = standin_stream_create();
    OK(ncclCommInitRank(&comm, atoi(argv[2]), shared_id("id"), rank));
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (!strcmp(scenarios[i].name, argv[1])) scenarios[i].run();
    standin_stream_synchronize(stream);
    OK(ncclCommDestroy(comm));
    return 0;
}
