/* descriptors SCENARIO: one process that makes 200,000 sends to nobody, and prints what it sees of its descriptors. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static atomic_int has_sent;

static void *send_half(void *unused) {
    static char bytes[4096];
    for (int i = 0; i < 100000; i++)
        MPI_Send(&bytes[rand() % 4096], 1, MPI_BYTE, MPI_PROC_NULL, rand() % 32768, MPI_COMM_WORLD);
    has_sent++;
    return NULL;
}

static void *send_all(void *unused) { return send_half(send_half(NULL)); }

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0) abort();
    return thread;
}

/* With every descriptor in use, it sends on this thread and on a new one, and ends. */
static void exhausted(void) {
    int count = 0;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256});
    while (dup(STDOUT_FILENO) >= 0) count++;
    send_half(NULL);
    pthread_join(start(send_half), NULL);
    printf("%d were free\n", count);
}

/* While another thread sends, the lowest free number must stay the same. */
static void numbers(void) {
    int lowest = dup(STDOUT_FILENO), others = 0;
    close(lowest);
    pthread_t sender = start(send_all);
    while (has_sent < 2) {
        int number = dup(STDOUT_FILENO);
        others += number != lowest;
        close(number);
    }
    pthread_join(sender, NULL);
    printf("%d other numbers\n", others);
}

/* For the first half of its sends, no thread can open anything. */
static void forbidden(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    send_half(NULL);
    setrlimit(RLIMIT_NOFILE, &limit);
    send_half(NULL);
}

static void *outlive_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    send_all(NULL);
    MPI_Finalize();
    printf("this stays in stdout's buffer until the last thread ends\n");
    return NULL;
}

int main(int argc, char **argv) {
    int provided, ends[2];
    char byte;
    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0) abort();
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    close(ends[1]);
    printf("a pipe that was closed gives %d\n", (int)read(ends[0], &byte, 1));
    if (strcmp(argv[1], "exhausted") == 0) exhausted();
    if (strcmp(argv[1], "numbers") == 0) numbers();
    if (strcmp(argv[1], "forbidden") == 0) forbidden();
    if (strcmp(argv[1], "main_ends_first") == 0) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, outlive_main, (void *)pthread_self()) != 0) abort();
        pthread_exit(NULL);
    }
    if (strcmp(argv[1], "exhausted") == 0) exit(0);
    return MPI_Finalize();
}
