/* What the generated call trees share. Each call prints its path as glibc's backtrace() has it. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Each node goes on as the bits of its `route` say, for `depth` more levels. */
typedef void Node(unsigned long route, int depth);
#define NODE __attribute__((noinline, noclone)) void

extern volatile long sink;

NODE leaf(unsigned long route, int depth);
NODE through_signal(Node *next, unsigned long route, int depth);
NODE through_plugin(Node *next, unsigned long route, int depth);

#ifdef PLUGIN
/* Two builds have the same code at the same addresses, but for their names and the sizes of their frames. */
NODE PLUGIN(Node *next, unsigned long route, int depth) {
    volatile char frame[FRAME];
    frame[0] = 0;
    next(route, depth);
    sink += frame[0];
}
#else
volatile long sink;

NODE leaf(unsigned long route, int depth) {
    void *frames[256];
    char line[1 << 14] = "path";
    int found, count = backtrace(frames, 256);
    for (int i = 1; i < count; i++) {
        Dl_info place;
        dladdr((char *)frames[i] - 1, &place);
        if (strstr(place.dli_fname, "libc.so") || !place.dli_sname) strcat(line, " libc");
        else sprintf(strchr(line, 0), " %s+%#tx", place.dli_sname, (char *)frames[i] - (char *)place.dli_saddr);
    }
    puts(line);
    /* The second call repeats the first. */
    for (int i = 0; i < 2; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    sink += route + depth;
}

static __thread struct { Node *next; unsigned long route; int depth; } pending;

NODE handler(int signal) {
    pending.next(pending.route, pending.depth);
    sink += signal;
}

NODE through_signal(Node *next, unsigned long route, int depth) {
    pending.next = next, pending.route = route, pending.depth = depth;
    raise(SIGUSR1);
    sink++;
}

NODE through_plugin(Node *next, unsigned long route, int depth) {
    void *library = dlopen(route & 1 ? "./first.so" : "./second.so", RTLD_NOW);
    ((void (*)(Node *, unsigned long, int))dlsym(library, route & 1 ? "plugin_one" : "plugin_two"))(next, route >> 1, depth);
    dlclose(library);
}

NODE node_0(unsigned long route, int depth);

/* A few routes come again and again. */
__attribute__((noinline)) void *explore(void *seed) {
    for (unsigned long i = 0; i < 400; i++) node_0(((unsigned long)seed + i % 100) * 0x9e3779b97f4a7c15 >> 8, i % 100 % 9);
    return NULL;
}

int main(int argc, char **argv) {
    int level;
    pthread_t thread;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, NULL);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    for (long seed = 1000; seed < 3000; seed += 1000) {
        pthread_create(&thread, NULL, explore, (void *)seed);
        explore(NULL);
        pthread_join(thread, NULL);
    }
    MPI_Finalize();
    return 0;
}
#endif
