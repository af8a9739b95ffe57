/* nccl_loop 1 VERSION: ncclAllReduce on eight buffers in turn, with that version of the profiler plugin or with 0 none. It takes
 * turns as loop.c does. Built as a library, it is run by python_loop.py. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 60000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    static float buffers[8][16];
    ncclComm_t comms[2];
    if (ncclCommInitAll(comms, 2, (int[]){atoi(argv[2]), 1})) return 1;
    while (getchar() != EOF) {
        double begin = now();
        for (int i = 0; i < CALLS; i++) ncclAllReduce(buffers[i % 8], buffers[i % 8], 16, ncclFloat32, ncclSum, comms[0], NULL);
        printf("result %f %d 0\n", (now() - begin) / CALLS, CALLS);
        fflush(stdout);
    }
    return 0;
}
