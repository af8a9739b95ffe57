/* Jobs that have no memory left for the recorder. */
#include <sys/resource.h>
#include <unistd.h>

#include "scenario.h"

static struct rlimit before;

static void limit_address_space(size_t spare) {
    size_t pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (fscanf(statm, "%zu", &pages) != 1) abort();
    fclose(statm);
    getrlimit(RLIMIT_AS, &before);
    setrlimit(RLIMIT_AS, &(struct rlimit){pages * getpagesize() + spare, before.rlim_max});
}

static void full_heap(void) {
    void *blocks = NULL, *block;
    limit_address_space(4 << 20);
    for (size_t size = 1 << 20; size >= sizeof blocks; size -= size > 1024 ? size / 2 : 8) {
        while ((block = malloc(size))) *(void **)block = blocks, blocks = block;
    }
    int code = 0;
    for (int i = 0; i < 50000; i++) code |= MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, i % 1000, WORLD);
    for (; blocks; blocks = block) block = *(void **)blocks, free(blocks);
    setrlimit(RLIMIT_AS, &before);
    say("the sends gave %d", code);
}

/* The requests are many, but all have finished, and cost the runtime nothing more. */
static void wait_with_little_room(int count, size_t spare) {
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (int i = 0; i < count; i++) MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[i]);
    limit_address_space(spare);
    int code = MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    setrlimit(RLIMIT_AS, &before);
    say("the wait gave %d, and %d", code, requests[count - 1] == MPI_REQUEST_NULL);
}

static void many_requests(void) { wait_with_little_room(100000, 2 << 20); }

static void more_requests_than_any_reserve(void) { wait_with_little_room(250000, 3 << 20); }

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"full_heap", full_heap},
        {"many_requests", many_requests},
        {"more_requests", more_requests_than_any_reserve},
    };
    return play(scenarios, LENGTH(scenarios), argv[argc - 1]);
}
