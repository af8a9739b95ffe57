/* Preloaded, it sets the wall clock of process 1 half a second ahead. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (failed || clock != CLOCK_REALTIME || !getenv("PROCESS") || strcmp(getenv("PROCESS"), "1")) return failed;
    time->tv_sec += time->tv_nsec >= 500000000;
    time->tv_nsec = (time->tv_nsec + 500000000) % 1000000000;
    return 0;
}
