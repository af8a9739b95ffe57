/* What a program may do to its own process, and the ways it may end. */
#include <commtrace.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREAD_LEVEL MPI_THREAD_SERIALIZED
#include "scenario.h"

/* 200,000 sends to nobody that never repeat, enough to fill a tracer's buffer many times. */
static void *keep_busy(void *unused) {
    static char bytes[4096];
    for (int i = 0; i < 200000; i++)
        MPI_Send(&bytes[rand() % 4096], 1, MPI_BYTE, MPI_PROC_NULL, rand() % 32768, WORLD);
    return NULL;
}

static void on_new_thread(void *(*work)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0) abort();
    pthread_join(thread, NULL);
}

/* Its sends hold no cancellation point, so the thread makes them all before it ends. */
static void *cancel_then_keep_busy(void *unused) {
    pthread_cancel(pthread_self());
    keep_busy(NULL);
    pthread_testcancel();
    abort();
}

static void cancelled_thread(void) { on_new_thread(cancel_then_keep_busy); }

/* The child marks regions while its parent makes calls, and then runs the exit handlers that it inherited. */
static void forks(void) {
    int status;
    MPI_Barrier(WORLD);
    if (fork() == 0) {
        for (int i = 0; i < 50000; i++) commtrace_region_begin("child"), commtrace_region_end("child");
        exit(3);
    }
    keep_busy(NULL);
    wait(&status);
    say("the child ended with status %d", status);
}

static void shell(void) {
    MPI_Barrier(WORLD);
    say("the shell ended with status %d", system("ls -l /proc/self/fd/ | grep -E 'ctrace|cbuf'; exit 4"));
}

static void *one_message(void *unused) {
    int value = 0;
    MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return NULL;
}

/* On rank 0, each of 10,000 threads sends one message to its own process. */
static void threads(void) {
    for (int i = 0; rank == 0 && i < 10000; i++) on_new_thread(one_message);
}

/* Closes every descriptor but the pipes, sockets and devices that MPI needs, and reuses the numbers for one file. */
static void descriptors(void) {
    static char reused[65536];
    struct stat status;
    int lost = 0, own = fileno(tmpfile());
    MPI_Barrier(WORLD);
    for (int fd = 3; fd < (int)sizeof reused; fd++) {
        if (fd == own || fstat(fd, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) continue;
        close(fd);
        reused[fd] = dup2(own, fd) == fd;
    }
    keep_busy(NULL);
    on_new_thread(keep_busy);
    fstat(own, &status);
    for (int fd = 3; fd < (int)sizeof reused; fd++) {
        struct stat now;
        lost += reused[fd] && (fstat(fd, &now) != 0 || now.st_ino != status.st_ino);
    }
    say("%ld bytes were written to the file, and %d descriptors taken away", (long)status.st_size, lost);
}

static void change_directory(void) {
    mkdir("elsewhere", 0777);
    if (chdir("elsewhere") != 0) abort();
    keep_busy(NULL);
    on_new_thread(keep_busy);
}

static int finalize_late;

/* Registered before MPI_Init, so it runs after any handler that a tracer registers there. */
static void at_exit(void) {
    if (!finalize_late) return;
    swap();
    MPI_Finalize();
    /* MPICH 5 does not tell its launcher of so late an MPI_Finalize, so the first rank to exit gets the other killed. */
    char name[40];
    int alive = open("alive", O_CREAT | O_RDWR, 0600);
    fcntl(alive, F_SETLKW, &(struct flock){.l_type = F_RDLCK});
    snprintf(name, sizeof name, "finalized.%d", rank);
    fclose(fopen(name, "w"));
    snprintf(name, sizeof name, "finalized.%d", peer);
    while (unlink(name) != 0) usleep(1000);
    /* The launcher learns of an exit from a socket's end, which this child puts off until both ranks are gone. */
    if (fork() == 0) fcntl(alive, F_SETLKW, &(struct flock){.l_type = F_WRLCK}), usleep(300000), _exit(0);
}

static void finalize_at_exit(void) {
    finalize_late = 1;
    exit(0);
}

static void never_finalize(void) {
    swap();
    exit(5);
}

/* Swaps. Then rank 1 sleeps for ever, and rank 0 returns once it does. */
static void leave_rank_0_alone(void) {
    swap();
    if (rank == 1) {
        close(creat("asleep", 0666));
        for (;;) pause();
    }
    while (unlink("asleep") != 0) usleep(1000);
}

static void aborts(void) {
    leave_rank_0_alone();
    MPI_Abort(WORLD, 7);
    /* MPICH 5 may return before its launcher ends the process. */
    for (;;) pause();
}

static void segfault(void) {
    leave_rank_0_alone();
    MPI_Reduce_local((int *)16, (int *)32, 1, MPI_INT, MPI_SUM);
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"fork", forks},
        {"system", shell},
        {"threads", threads},
        {"cancelled_thread", cancelled_thread},
        {"descriptors", descriptors},
        {"chdir", change_directory},
        {"finalize_at_exit", finalize_at_exit},
        {"never_finalize", never_finalize},
        {"abort", aborts},
        {"segfault", segfault},
    };
    atexit(at_exit);
    return play(scenarios, LENGTH(scenarios), argv[argc - 1]);
}
