#include "profiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "core.h"

#ifndef DEFAULT_PLUGIN
#define DEFAULT_PLUGIN "libnccl-profiler.so"
#endif

enum { BENEATH_TASKS = PROXY_OPERATION | PROXY_STEP | CHANNEL | NETWORK };
static const char *const FUNCTIONS[] = {"AllReduce", "ReduceScatter", "AllGather", "Broadcast", "Reduce", "Send", "Recv"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *library;
static Plugin *plugin;
static int users, version, mask;
static __thread void *group_call;

/* The variable, or else its line in NCCL's file. */
static const char *plugin_name(void) {
    static char line[1024], name[1024];
    if (getenv("NCCL_PROFILER_PLUGIN")) return getenv("NCCL_PROFILER_PLUGIN");
    FILE *file = getenv("NCCL_CONF_FILE") ? fopen(getenv("NCCL_CONF_FILE"), "r") : NULL;
    while (file && fgets(line, sizeof line, file)) sscanf(line, "NCCL_PROFILER_PLUGIN=%[^\r\n]", name);
    if (file) fclose(file);
    return *name ? name : DEFAULT_PLUGIN;
}

static void load(void) {
    const char *newest = getenv("STANDIN_PROFILER_VERSION");
    if (standin_version() < 22705 && strncmp(plugin_name(), "lib", 3)) return;
    if (!(library = dlopen(plugin_name(), RTLD_NOW | RTLD_LOCAL))) return;
    for (version = newest ? atoi(newest) : standin_version() < 22700 ? 3 : standin_version() < 22800 ? 4 : 6; version >= 4; version--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
        if ((plugin = dlsym(library, symbol))) return;
    }
}

/* The plugin is loaded with the first communicator, and closed with the last. */
void profiler_init(Comm *comm) {
#ifndef WITHOUT_PROFILER
    pthread_mutex_lock(&lock);
    if (users++ == 0) load();
    pthread_mutex_unlock(&lock);
#endif
    if (plugin && version == 4) comm->has_plugin = !plugin->init_4(&comm->context, &mask, NULL, comm->hash, 1, comm->size, comm->rank, NULL);
    if (plugin && version > 4) comm->has_plugin = !plugin->init(&comm->context, comm->hash, &mask, NULL, 1, comm->size, comm->rank, NULL);
}

void profiler_finalize(Comm *comm) {
    if (comm->has_plugin && getenv("STANDIN_CRASHES_WITH_PLUGIN")) abort();
    if (comm->has_plugin && comm->context) plugin->finalize(comm->context);
    pthread_mutex_lock(&lock);
    if (--users == 0 && library) {
        dlclose(library);
        library = plugin = NULL;
    }
    pthread_mutex_unlock(&lock);
}

static void *start(Comm *comm, int enabling, Descriptor descriptor) {
    void *handle = NULL;
    if (!comm->has_plugin || !(mask & enabling) || (version == 4 && descriptor.kind > NETWORK)) return NULL;
    /* NCCL leaves the padding after version 4's kind as it finds it. */
    if (version == 4) descriptor.kind |= 0xabcdef00;
    descriptor.rank = comm->rank;
    plugin->start(comm->context, &handle, &descriptor);
    return handle;
}

static void stop(void *handle) {
    if (handle) plugin->stop(handle);
}

static void update(void *handle, int state, uint64_t argument) {
    if (handle) plugin->update(handle, state, &argument);
}

void profiler_call(Task *task) {
    if (!group_call) group_call = start(task->comm, ~PROXY_CONTROL, (Descriptor){GROUP_CALL});
    Descriptor call = {task->function < SEND ? COLLECTIVE_CALL : MESSAGE_CALL, group_call};
    const char *function = FUNCTIONS[task->function];
    bool is_captured = stream_is_capturing(task->stream);
    if (task->function < SEND)
        call.collective_call = (typeof(call.collective_call)){function, task->count, task->type_name, task->peer, task->stream, is_captured};
    else
        call.message_call = (typeof(call.message_call)){function, task->count, task->type_name, task->stream, is_captured};
    stop(task->call_handle = start(task->comm, call.kind | BENEATH_TASKS | (task->function < SEND ? COLLECTIVE : MESSAGE), call));
}

void profiler_end_of_calls(void) {
    stop(group_call);
    group_call = NULL;
}

void profiler_launch(Task *tasks, int count) {
    void *group = start(tasks->comm, GROUP | COLLECTIVE | MESSAGE | BENEATH_TASKS, (Descriptor){GROUP});
    uint8_t channels = getenv("STANDIN_NO_CHANNEL_COUNT") ? 0 : CHANNELS;
    for (Task *task = tasks; task < tasks + count && (group || version > 4); task++) {
        Descriptor launch = {task->function < SEND ? COLLECTIVE : MESSAGE, version == 4 ? group : task->call_handle};
        const char *function = FUNCTIONS[task->function];
        bool is_small = task_is_small(task), counts_bytes = task->function == ALL_GATHER || task->function == BROADCAST;
        if (task->function < SEND)
            launch.collective = (typeof(launch.collective)){
                0, function, task->from, task->to, task->count * (counts_bytes ? task->size : 1), task->peer,
                counts_bytes ? "ncclInt8" : task->type_name, channels, 16, is_small ? "NVLS_TREE" : "RING", is_small ? "LL" : "SIMPLE", group};
        else
            launch.message = (typeof(launch.message)){
                function, task->function == SEND ? task->from : task->to, task->type_name, task->count, task->peer, channels, group};
        task->launch_handle = timers_hide_launch(task) ? NULL : start(task->comm, launch.kind | BENEATH_TASKS, launch);
    }
    for (int i = 0; i < count; i++) stop(tasks[i].launch_handle);
    stop(group);
}

typedef struct {
    Task *tasks;
    int count;
    uint64_t timer;
} Moment;

/* One transfer of 4096 bytes over a socket. */
static void transfer(Comm *comm, void *parent, int pid) {
    struct { uint8_t kind; struct { int socket, operation; size_t length; } details; } data = {1, {3, 0, 4096}};
    int peer = (comm->rank + 1) % comm->size;
    void *operation = start(comm, PROXY_OPERATION | PROXY_STEP | NETWORK, (Descriptor){PROXY_OPERATION, parent, .operation = {pid, 1, peer, 1, 4096, 1}});
    update(operation, OPERATION_IN_PROGRESS, 0);
    void *step = start(comm, PROXY_STEP | NETWORK, (Descriptor){PROXY_STEP, operation, .step = 0});
    update(step, STEP_GPU_WAIT, 0);
    update(step, STEP_SEND_WAIT, 4096);
    void *network = start(comm, NETWORK, (Descriptor){NETWORK, step, .network = {2 << 16 | 1, &data}});
    update(network, NETWORK_UPDATE, (uint64_t)&data);
    stop(network), stop(step), stop(operation);
    if (getenv("STANDIN_HOSTILE")) update(step, STEP_SEND_WAIT, 1), update(operation, OPERATION_IN_PROGRESS, 0), stop(step);
}

static void start_channels(void *argument) {
    Moment *moment = argument;
    Comm *comm = moment->tasks->comm;
    void *control = start(comm, PROXY_CONTROL, (Descriptor){PROXY_CONTROL});
    update(control, CONTROL_APPEND, 0);
    stop(control);
    for (Task *task = moment->tasks; task < moment->tasks + moment->count; task++) {
        for (int number = 0; number < CHANNELS; number++)
            task->channel_handles[number] = timers_hide_channels(task) ? NULL :
                start(comm, CHANNEL, (Descriptor){CHANNEL, task->launch_handle, .channel = {number, moment->timer + (moment->timer ? number : 0)}});
        transfer(comm, task->launch_handle, getpid());
        if (!getenv("STANDIN_HOSTILE")) continue;
        /* With PXN the context and the parent are addresses in another process, or its handles, which look like this one's. */
        Comm foreign = {.rank = comm->rank, .size = comm->size, .has_plugin = comm->has_plugin, .context = (void *)8};
        transfer(&foreign, (void *)16, getpid() + 1);
        transfer(&foreign, task->launch_handle, getpid() + 1);
    }
}

static void stop_channels(void *argument) {
    Moment *moment = argument;
    for (Task *task = moment->tasks; task < moment->tasks + moment->count; task++) {
        for (int number = 0; number < CHANNELS; number++) {
            update(task->channel_handles[number], CHANNEL_STOPPED, moment->timer - (moment->timer ? number : 0));
            stop(task->channel_handles[number]);
        }
        if (getenv("STANDIN_HOSTILE")) update(task->channel_handles[0], CHANNEL_STOPPED, moment->timer), update(task->launch_handle, 0, 0);
    }
}

static void on_proxy(void (*function)(void *), Moment moment) {
    stream_run(moment.tasks->comm->proxy, function, &moment);
    standin_stream_synchronize(moment.tasks->comm->proxy);
}

bool profiler_times_kernels(const Comm *comm) { return comm->has_plugin && mask & CHANNEL; }

void profiler_kernel_started(Task *tasks, int count, uint64_t timer) { on_proxy(start_channels, (Moment){tasks, count, timer}); }

void profiler_kernel_stopped(Task *tasks, int count, uint64_t timer) {
    Moment moment = {tasks, count, timer};
    getenv("STANDIN_HOSTILE") ? stop_channels(&moment) : on_proxy(stop_channels, moment);
}
