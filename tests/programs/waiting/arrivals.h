/* Planted delays, and the program's own account of them. ARRIVE stands before a call, on its line. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { DELAY_US = 25000, ROUNDS = 2 };

static struct { const char *scenario; int line; long long nanos; } arrivals[200];
static int arrived, is_late;

static void arrive(const char *scenario, int line) {
    struct timespec now;
    if (is_late) usleep(DELAY_US);
    clock_gettime(CLOCK_MONOTONIC, &now);
    arrivals[arrived].scenario = scenario, arrivals[arrived].line = line;
    arrivals[arrived++].nanos = now.tv_sec * 1000000000LL + now.tv_nsec;
}

#define ARRIVE arrive(__func__, __LINE__)

static void write_arrivals(void) {
    FILE *file = fopen(is_late ? "late" : "waiter", "w");
    for (int i = 0; i < arrived; i++) fprintf(file, "%s %d %lld\n", arrivals[i].scenario, arrivals[i].line, arrivals[i].nanos);
    fclose(file);
}
