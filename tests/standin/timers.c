/* Which timers each version of NCCL gives for a kernel, and what asking for them does to the job. docs/gpu.md lists these faults. */
#include <stdio.h>
#include <unistd.h>

#include "core.h"

int standin_version(void) { return getenv("STANDIN_VERSION") ? atoi(getenv("STANDIN_VERSION")) : 23207; }

static bool is_version(int first_minor, int last_minor) { return standin_version() / 100 - 200 >= first_minor && standin_version() / 100 - 200 <= last_minor; }

static bool is_scheduled_apart(const Task *task) {
    return task->function == BROADCAST && standin_version() >= 22900 && (task->is_among_roots || standin_version() < 23206);
}

/* The copy engine needs no kernel. */
bool timers_hide_launch(const Task *task) {
    return is_scheduled_apart(task) || (task->function == ALL_GATHER && getenv("STANDIN_SYMMETRIC"));
}

bool timers_hide_channels(const Task *task) { return timers_hide_launch(task) || (task->function == ALL_REDUCE && getenv("STANDIN_SYMMETRIC")); }

/* The proxy thread of 2.27 puts the timers of a kernel's sends in one operation, which can have only one protocol. */
static void fail_on_mixed_sends(const Task *tasks, int count) {
    bool has_size[2] = {false, false};
    for (const Task *task = tasks; task < tasks + count; task++) has_size[task_is_small(task)] |= task->function == SEND;
    if (is_version(27, 27) && has_size[0] && has_size[1]) fputs("NCCL WARN Proxy append mismatch\n", stderr), _exit(3);
}

static void tell(Task *tasks, int count, Slot slot) {
    profiler_kernel_started(tasks, count, slot.begin);
    profiler_kernel_stopped(tasks, count, slot.end);
}

static int late_kernels(void) { return getenv("STANDIN_LATE_PROXY") ? atoi(getenv("STANDIN_LATE_PROXY")) : 0; }

void timers_kernel_started(Task *tasks, int count, uint64_t timer, bool is_replay) {
    Timers *timers = &tasks->comm->timers;
    timers->is_told = false;
    timers->slots[++timers->kernels % SLOTS].begin = timer;
    if (!profiler_times_kernels(tasks->comm)) return profiler_kernel_started(tasks, count, timer);
    fail_on_mixed_sends(tasks, count);
    /* The test can tell by this file that the job has paid for timers. */
    if (is_version(31, 31)) fclose(fopen("slowed", "w")), usleep(10);
    for (Task *task = tasks; task < tasks + count && (is_version(0, 31) || getenv("STANDIN_LAGS")); task++)
        if (task->function == SEND && task->peer == task->comm->rank && !timers->lag) timers->lag = 1;
    /* The host does not count this replay, and looks in a slot that it has counted before. */
    bool is_uncounted = is_replay && is_version(0, 30) && timers->was_last_call_eager;
    timers->lag += is_uncounted;
    timers->is_told = timers->lag || timers->kernels <= late_kernels();
    if (timers->lag) tell(tasks, count, timers->slots[is_uncounted ? 0 : (timers->kernels - timers->lag) % SLOTS]);
    if (!timers->is_told) profiler_kernel_started(tasks, count, timer);
}

void timers_kernel_stopped(Task *tasks, int count, uint64_t timer) {
    Timers *timers = &tasks->comm->timers;
    timers->slots[timers->kernels % SLOTS].end = timer;
    if (!timers->is_told) profiler_kernel_stopped(tasks, count, timer);
    if (!profiler_times_kernels(tasks->comm)) return;
    /* The device counts a broadcast that the host does not. */
    bool is_uncounted = false;
    for (Task *task = tasks; task < tasks + count; task++)
        is_uncounted |= is_scheduled_apart(task) && (task->is_among_roots || !is_version(29, 30));
    timers->lag += is_uncounted;
    /* A proxy thread that wakes only now finds what the device has written last in each slot. */
    if (timers->kernels <= late_kernels()) timers->unread[timers->kernels] = (Unread){tasks, count};
    for (int kernel = 1; timers->kernels == late_kernels() && kernel <= timers->kernels; kernel++)
        tell(timers->unread[kernel].tasks, timers->unread[kernel].count, timers->slots[kernel % SLOTS]);
}
