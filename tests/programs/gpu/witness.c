/* A profiler plugin that believes NCCL. For each operation on rank 0 it prints the bytes, and the time of the first channel. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "profiler.h"

static int init_4(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *logger) {
    return *context = mask, *mask = GROUP | COLLECTIVE | MESSAGE | CHANNEL, 0;
}

static int start(void *context, void **handle, Descriptor *event) {
    uint64_t *bytes_and_start = calloc(2, sizeof *bytes_and_start), *parent = event->parent;
    uint8_t kind = event->kind;
    if (kind == COLLECTIVE) bytes_and_start[0] = event->collective.count * (strcmp(event->collective.type, "ncclInt8") ? 4 : 1);
    if (kind == MESSAGE) bytes_and_start[0] = event->message.count * 4;
    if (kind == CHANNEL) bytes_and_start[0] = parent[0], bytes_and_start[1] = event->channel.timer;
    return *handle = kind == CHANNEL && (event->rank || event->channel.number) ? NULL : bytes_and_start, 0;
}

static int update(void *handle, int state, uint64_t *timer) {
    uint64_t *bytes_and_start = handle;
    if (state == CHANNEL_STOPPED) printf("%lu %ld\n", bytes_and_start[0], *timer - bytes_and_start[1]);
    return 0;
}

static int ignore(void *handle) { return 0; }

Plugin ncclProfiler_v4 = {"witness", .init_4 = init_4, start, ignore, update, ignore};
