/* What the parts of the test double share. It aborts on anything that a test should not do. */
#pragma once
#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

#pragma GCC visibility push(hidden)
enum { MAX_RANKS = 16, MAX_TASKS = 64, CHANNELS = 2, SLOTS = 64, MAX_UNREAD = 256 };
typedef struct standin_stream Stream;

void stream_run(Stream *stream, void (*function)(void *), void *argument);
bool stream_is_capturing(Stream *stream);
void stream_destroy(Stream *stream);

typedef struct {
    uint64_t begin, end;
} Slot;

typedef struct {
    struct Task *tasks;
    int count;
} Unread;

/* The device writes each kernel's timers to the next slot, and the host reads the one that is `lag` before it. */
typedef struct {
    Slot slots[SLOTS];
    Unread unread[MAX_UNREAD];
    int kernels, lag;
    /* The plugin is to hear nothing more of the running kernel as it ends. */
    bool is_told;
    _Atomic bool was_last_call_eager;
} Timers;

typedef struct ncclComm {
    uint64_t hash;
    int rank, size, device, children;
    bool does_not_block;
    _Atomic bool is_busy;
    /* By peer, for collectives and for messages. */
    uint64_t sent[2][MAX_RANKS], received[2][MAX_RANKS];
    void *context;
    bool has_plugin;
    Timers timers;
    Stream *proxy;
} Comm;

/* How a new communicator comes about. A split one finds its own rank and size. */
typedef struct {
    Comm **result;
    uint64_t hash;
    int rank, size, color, key;
    Comm *split_from;
    bool does_not_block, is_stored_early;
} Birth;

int comm_create(Birth birth);
void comm_destroy(Comm *comm);
uint64_t comm_new_id(void);
uint64_t comm_child_hash(Comm *parent, uint64_t step);

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, REDUCE, SEND, RECEIVE } Function;

/* Reductions are sums of 32-bit integers. Where counts differ by rank, `counts` has them and blocks lie one after the other. */
typedef struct Task {
    Function function;
    const char *from;
    char *to;
    size_t count, size;
    const char *type_name;
    int peer;
    Comm *comm;
    Stream *stream;
    bool is_part_of_collective, has_counts;
    /* A broadcast whose group has another with a different root. */
    bool is_among_roots;
    size_t counts[MAX_RANKS];
    void *call_handle, *launch_handle, *channel_handles[CHANNELS];
} Task;

/* It then takes the protocol LL. */
static inline bool task_is_small(const Task *task) { return task->count * task->size < 1024; }

void group_start(void);
/* Each returns 7 while a communicator that does not block is busy. */
int group_end(void);
int task_add(Task task);
/* Adds one of the sends or receives that make up a collective. */
void part_add(Task task, Function function, int peer, const void *buffer, size_t count);

void profiler_init(Comm *comm);
void profiler_finalize(Comm *comm);
void profiler_call(Task *task);
void profiler_end_of_calls(void);
void profiler_launch(Task *tasks, int count);
void profiler_kernel_started(Task *tasks, int count, uint64_t timer);
void profiler_kernel_stopped(Task *tasks, int count, uint64_t timer);
bool profiler_times_kernels(const Comm *comm);

int standin_version(void);
bool timers_hide_launch(const Task *task);
bool timers_hide_channels(const Task *task);
void timers_kernel_started(Task *tasks, int count, uint64_t timer, bool is_replay);
void timers_kernel_stopped(Task *tasks, int count, uint64_t timer);
#pragma GCC visibility pop
