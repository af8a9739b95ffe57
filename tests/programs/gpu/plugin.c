/* A user's own profiler plugin, of version VERSION. It aborts on a handle that is not its own, and prints what it was told. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "profiler.h"

enum { MAGIC = 0x600d };
typedef struct { int magic, kind; } Object;
static _Atomic int started[11], stopped, updated, *mask;

static Object *new_object(int kind) {
    Object *object = malloc(sizeof *object);
    *object = (Object){MAGIC, kind};
    return object;
}

static void check(Object *object) { assert(!object || object->magic == MAGIC); }

static int init(void **context, uint64_t hash, int *events, const char *name, int nodes, int size, int rank, void *logger) {
    assert(size == 2 && rank < 2);
    *context = new_object(0);
    *(mask = (_Atomic int *)events) = COLLECTIVE;
    return 0;
}

static int init_4(void **context, int *events, const char *name, uint64_t hash, int nodes, int size, int rank, void *logger) {
    return init(context, hash, events, name, nodes, size, rank, logger);
}

/* It has no use for a group's handle where it can do without, and asks for channels from its third collective on. */
static int start(void *context, void **handle, Descriptor *event) {
    int kind = VERSION == 4 ? (uint8_t)event->kind : event->kind;
    assert(context), check(context), check(event->parent);
    if (kind == COLLECTIVE && VERSION > 4) assert(!event->collective.group);
    if (++started[__builtin_ctz(kind)] == 3 && kind == COLLECTIVE) *mask |= CHANNEL;
    *handle = kind == GROUP && VERSION > 4 ? NULL : new_object(kind);
    return 0;
}

static int stop(void *handle) { return assert(handle), check(handle), stopped++, 0; }
static int update(void *handle, int state, uint64_t *argument) { return assert(handle), check(handle), updated++, 0; }

static int finalize(void *context) {
    check(context);
    char line[200];
    int length = 0;
    for (int kind = 0; kind < 11; kind++) length += sprintf(line + length, "%d ", started[kind]);
    printf("started %sstopped %d updated %d\n", line, stopped, updated);
    return 0;
}

#define PASTE(a, b) a##b
#define SYMBOL(version) PASTE(ncclProfiler_v, version)
Plugin SYMBOL(VERSION) = {"user", {.init = VERSION == 4 ? (void *)init_4 : (void *)init}, start, stop, update, finalize};
