/* Gives MPICH 4 the MPIR_CVAR_CH4_PROGRESS_THROTTLE of later versions. Its ranks spin while they wait, so with more
 * ranks than cores each message would take a time slice. They spin on this function, which the tracer does not wrap. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { POLLS_PER_SLEEP = 1000, LONGEST_SLEEP_US = 200 };

static unsigned (*progress)(void *);
static int is_on;
static __thread unsigned idle_polls;

__attribute__((constructor)) static void start(void) {
    progress = dlsym(RTLD_NEXT, "ucp_worker_progress");
    const char *setting = getenv("MPIR_CVAR_CH4_PROGRESS_THROTTLE");
    is_on = setting && atoi(setting);
}

unsigned ucp_worker_progress(void *worker) {
    unsigned events = progress(worker);
    idle_polls = events ? 0 : idle_polls + 1;
    if (is_on && idle_polls && idle_polls % POLLS_PER_SLEEP == 0) {
        /* Not sched_yield, which gives a busy neighbour a whole time slice, nor usleep, at which a thread can be cancelled. */
        struct timespec sleep = {.tv_nsec = 1000 * MIN(idle_polls / POLLS_PER_SLEEP, LONGEST_SLEEP_US)};
        int saved = errno;
        syscall(SYS_nanosleep, &sleep, NULL);
        errno = saved;
    }
    return events;
}
