/* An NCCL that does nothing but tell its profiler of a collective on two channels, all on the calling thread. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>

#include "profiler.h"

static Plugin *plugin;
static void *context;
static int mask, version;

ncclResult_t ncclGetVersion(int *code) { return *code = NCCL_VERSION_CODE, ncclSuccess; }

/* What the untraced loop has, so that the cost of sending the events is not taken for the plugin's. */
static int idle_start(void *context, void **handle, Descriptor *event) {
    return *handle = event->kind == GROUP_CALL || (event->kind == GROUP && version > 4) ? NULL : handle, 0;
}
static int idle_stop(void *handle) { return 0; }
static int idle_update(void *handle, int state, uint64_t *argument) { return 0; }

/* Its first device is the version of the plugin to load, or 0. */
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices) {
    static Plugin idle = {.start = idle_start, .stop = idle_stop, .update = idle_update};
    for (int rank = 0; rank < size; rank++) comms[rank] = malloc(1);
    plugin = (version = devices[0]) ? &idle : NULL;
    if (!plugin || !getenv("NCCL_PROFILER_PLUGIN")) return ncclSuccess;
    plugin = dlsym(dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW), version == 4 ? "ncclProfiler_v4" : "ncclProfiler_v5");
    return version == 4 ? plugin->init_4(&context, &mask, NULL, 1, 1, size, 0, NULL) : plugin->init(&context, 1, &mask, NULL, 1, size, 0, NULL);
}

static void *start(Descriptor descriptor) {
    void *handle = NULL;
    plugin->start(context, &handle, &descriptor);
    return handle;
}

static void stop(void *handle) {
    if (handle) plugin->stop(handle);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    static uint64_t timer = 1700000000000000000;
    if (!plugin) return ncclSuccess;
    void *group_call = NULL, *call = NULL, *channels[2];
    if (version > 4) stop(call = start((Descriptor){COLLECTIVE_CALL, group_call = start((Descriptor){GROUP_CALL})}));
    void *group = start((Descriptor){GROUP});
    void *launch = start((Descriptor){
        COLLECTIVE, call ? call : group, .collective = {0, "AllReduce", from, to, count, 0, "ncclFloat32", 2, 16, "RING", "LL", group}});
    stop(launch), stop(group), stop(group_call);
    for (int i = 0; i < 2; i++) channels[i] = start((Descriptor){CHANNEL, launch, .channel = {i, timer += 3000}});
    for (int i = 0; i < 2; i++) timer += 5000, plugin->update(channels[i], CHANNEL_STOPPED, &timer), stop(channels[i]);
    return ncclSuccess;
}
