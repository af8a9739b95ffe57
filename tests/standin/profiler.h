/* NCCL's profiler interface, versions 4 to 6. Version 4 has a one-byte kind, and lacks what is marked. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GROUP = 1 << 0, COLLECTIVE = 1 << 1, MESSAGE = 1 << 2, PROXY_OPERATION = 1 << 3, PROXY_STEP = 1 << 4, PROXY_CONTROL = 1 << 5,
    CHANNEL = 1 << 6, NETWORK = 1 << 7, /* From 5 on: */ GROUP_CALL = 1 << 8, COLLECTIVE_CALL = 1 << 9, MESSAGE_CALL = 1 << 10,
};
enum { STEP_GPU_WAIT = 8, STEP_SEND_WAIT = 9, CONTROL_APPEND = 17, OPERATION_IN_PROGRESS = 19, NETWORK_UPDATE = 21, CHANNEL_STOPPED = 22 };

typedef struct {
    uint64_t kind;
    void *parent;
    int rank;
    union {
        struct { const char *function; size_t count; const char *type; int root; void *stream; bool is_captured; } collective_call;
        struct { const char *function; size_t count; const char *type; void *stream; bool is_captured; } message_call;
        struct {
            uint64_t number;
            const char *function;
            const void *from;
            void *to;
            size_t count;
            int root;
            const char *type;
            uint8_t channels, warps;
            const char *algorithm, *protocol;
            void *group; /* From 5 on. */
        } collective;
        struct { const char *function; const void *buffer; const char *type; size_t count; int peer; uint8_t channels; void *group; } message;
        struct { int pid; uint8_t channel; int peer, steps, chunk_size, is_send; } operation;
        int step;
        struct { uint8_t number; uint64_t timer; } channel;
        struct { int64_t id; void *data; } network;
    };
} Descriptor;
_Static_assert(sizeof(Descriptor) == 112, "as in NCCL");

typedef struct {
    const char *name;
    union {
        int (*init_4)(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *logger);
        int (*init)(void **context, uint64_t hash, int *mask, const char *name, int nodes, int size, int rank, void *logger);
    };
    int (*start)(void *context, void **handle, Descriptor *descriptor);
    int (*stop)(void *handle);
    int (*update)(void *handle, int state, uint64_t *argument);
    int (*finalize)(void *context);
} Plugin;
