#include "core.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { IN_PROGRESS = 7 };

static __thread int device, depth, birth_count, task_count;
static __thread Task *tasks;
static __thread struct Making {
    Birth birth;
    Comm *comm;
} *births[MAX_RANKS];

void standin_set_device(int number) { device = number; }

static void name_message(char name[100], Comm *comm, int lane, int from, int to, uint64_t number) {
    snprintf(name, 100, "message.%lx.%d.%d.%d.%lu", comm->hash, lane, from, to, number);
}

/* A send never waits. */
static void give(Comm *comm, int lane, int peer, const void *data, size_t bytes) {
    char name[100], unfinished[110];
    name_message(name, comm, lane, comm->rank, peer, comm->sent[lane][peer]++);
    snprintf(unfinished, sizeof unfinished, "%s.part", name);
    FILE *file = fopen(unfinished, "w");
    assert(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0 && rename(unfinished, name) == 0);
}

static void take(Comm *comm, int lane, int peer, void *data, size_t bytes, bool adds) {
    char name[100];
    name_message(name, comm, lane, peer, comm->rank, comm->received[lane][peer]++);
    FILE *file;
    while (!(file = fopen(name, "r"))) usleep(100);
    int32_t *arrived = malloc(bytes + 1);
    assert(fread(arrived, 1, bytes + 1, file) == bytes && fclose(file) == 0 && unlink(name) == 0);
    for (size_t i = 0; adds && i < bytes / 4; i++) arrived[i] += ((int32_t *)data)[i];
    if (bytes) memcpy(data, arrived, bytes);
    free(arrived);
}

static void gather_numbers(Comm *comm, const int own[2], int all[][2]) {
    for (int peer = 0; peer < comm->size; peer++) give(comm, 0, peer, own, sizeof *all);
    for (int peer = 0; peer < comm->size; peer++) take(comm, 0, peer, all[peer], sizeof *all, false);
}

uint64_t comm_new_id(void) {
    uint64_t id;
    assert(getrandom(&id, sizeof id, 0) == sizeof id);
    return id;
}

uint64_t comm_child_hash(Comm *parent, uint64_t step) { return (parent->hash * 1000003 + step) * 1000003 + parent->children; }

static void *make(void *argument) {
    Birth birth = ((struct Making *)argument)->birth;
    Comm *comm = ((struct Making *)argument)->comm, *parent = birth.split_from;
    free(argument);
    int all[MAX_RANKS][2];
    if (birth.does_not_block) usleep(2000);
    if (parent) {
        gather_numbers(parent, (int[]){birth.color, birth.key}, all);
        for (int other = 0; other < parent->size; other++) {
            comm->size += all[other][0] == birth.color;
            comm->rank += all[other][0] == birth.color && (all[other][1] < birth.key || (all[other][1] == birth.key && other < parent->rank));
        }
        parent->is_busy = false;
        if (birth.color < 0) return NULL;
    }
    gather_numbers(comm, (int[]){0, 0}, all);
    comm->proxy = standin_stream_create();
    profiler_init(comm);
    comm->is_busy = false;
    if (!birth.is_stored_early) __atomic_store_n(birth.result, comm, __ATOMIC_RELEASE);
    return NULL;
}

int comm_create(Birth birth) {
    Comm *comm = calloc(1, sizeof *comm);
    *comm = (Comm){.hash = birth.hash, .rank = birth.rank, .size = birth.size, .does_not_block = birth.does_not_block, .is_busy = true};
    comm->device = birth.split_from ? birth.split_from->device : device;
    if (birth.split_from) birth.split_from->is_busy = true;
    *birth.result = birth.is_stored_early ? comm : NULL;
    group_start();
    *(births[birth_count++] = malloc(sizeof **births)) = (struct Making){birth, comm};
    return group_end();
}

void comm_destroy(Comm *comm) {
    stream_destroy(comm->proxy);
    profiler_finalize(comm);
    free(comm);
}

static size_t bytes_of(const Task *task, int rank) { return (task->has_counts ? task->counts[rank] : task->count) * task->size; }

static void send_all(const Task *task) {
    Comm *comm = task->comm;
    size_t offset = 0;
    for (int peer = 0; peer < comm->size; offset += bytes_of(task, peer++)) {
        Function function = task->function;
        if (function == SEND && peer == task->peer) give(comm, !task->is_part_of_collective, peer, task->from, bytes_of(task, 0));
        if (function == REDUCE_SCATTER) give(comm, 0, peer, task->from + offset, bytes_of(task, peer));
        if (function == ALL_REDUCE || function == ALL_GATHER || (function == REDUCE && peer == task->peer) ||
            (function == BROADCAST && comm->rank == task->peer))
            give(comm, 0, peer, task->from, bytes_of(task, comm->rank));
    }
}

static void receive_all(const Task *task) {
    Comm *comm = task->comm;
    size_t offset = 0;
    for (int peer = 0; peer < comm->size; offset += bytes_of(task, peer++)) {
        Function function = task->function;
        if ((function == RECEIVE || function == BROADCAST) && peer == task->peer)
            take(comm, function == RECEIVE && !task->is_part_of_collective, peer, task->to, bytes_of(task, 0), false);
        if (function == ALL_GATHER) take(comm, 0, peer, task->to + offset, bytes_of(task, peer), false);
        if (function == ALL_REDUCE || function == REDUCE_SCATTER || (function == REDUCE && comm->rank == task->peer))
            take(comm, 0, peer, task->to, bytes_of(task, comm->rank), peer > 0);
    }
}

/* The tasks of one group on one communicator. It is never freed, since a graph may keep it. */
typedef struct {
    bool is_launched_by_graph;
    int count;
    Task tasks[];
} Kernel;

/* Each device's timer is far from the host's, and from the others'. */
static uint64_t device_timer(const Comm *comm) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec + 1700000000ul + 1000ul * comm->device) * 1000000000 + now.tv_nsec;
}

static void run_kernel(void *argument) {
    Kernel *kernel = argument;
    Comm *comm = kernel->tasks[0].comm;
    if (kernel->is_launched_by_graph) profiler_launch(kernel->tasks, kernel->count);
    uint64_t begin = device_timer(comm);
    timers_kernel_started(kernel->tasks, kernel->count, begin, kernel->is_launched_by_graph);
    for (int i = 0; i < kernel->count; i++) send_all(&kernel->tasks[i]);
    for (int i = 0; i < kernel->count; i++) receive_all(&kernel->tasks[i]);
    uint64_t end = device_timer(comm) + CHANNELS;
    timers_kernel_stopped(kernel->tasks, kernel->count, end);
    char name[40];
    snprintf(name, sizeof name, "kernels.%d", getpid());
    FILE *file = fopen(name, "a");
    fprintf(file, "%lu\n", end - begin);
    fclose(file);
}

static void launch(Comm *comm, Stream *stream) {
    Kernel *kernel = calloc(1, sizeof *kernel + task_count * sizeof(Task));
    for (int i = 0; i < task_count; i++) {
        if (tasks[i].comm != comm) continue;
        /* NCCL takes a group's larger collectives first. */
        int at = kernel->count++;
        for (Task *before; at > 0 && tasks[i].function < SEND && !tasks[i].has_counts && (before = &kernel->tasks[at - 1])->function < SEND &&
                           bytes_of(before, 0) < bytes_of(&tasks[i], 0); at--)
            kernel->tasks[at] = *before;
        kernel->tasks[at] = tasks[i];
        tasks[i].comm = NULL;
    }
    for (Task *one = kernel->tasks, *end = one + kernel->count; one < end; one++)
        for (Task *other = kernel->tasks; other < end; other++)
            one->is_among_roots |= one->function == BROADCAST && other->function == BROADCAST && one->peer != other->peer;
    if (!(kernel->is_launched_by_graph = stream_is_capturing(stream))) profiler_launch(kernel->tasks, kernel->count);
    comm->timers.was_last_call_eager = !kernel->is_launched_by_graph;
    stream_run(stream, run_kernel, kernel);
}

void group_start(void) { depth++; }

int group_end(void) {
    if (--depth > 0) return 0;
    pthread_t threads[MAX_RANKS];
    bool is_busy = birth_count && births[0]->birth.does_not_block;
    for (int i = 0; i < birth_count; i++) pthread_create(&threads[i], NULL, make, births[i]);
    for (int i = 0; i < birth_count; i++) is_busy ? pthread_detach(threads[i]) : pthread_join(threads[i], NULL);
    for (int i = 0; i < task_count; i++) {
        if (!tasks[i].comm) continue;
        is_busy |= tasks[i].comm->does_not_block;
        launch(tasks[i].comm, tasks[i].stream);
    }
    birth_count = task_count = 0;
    profiler_end_of_calls();
    return is_busy ? IN_PROGRESS : 0;
}

int task_add(Task task) {
    assert(task_count < MAX_TASKS && !task.comm->is_busy);
    if (!tasks) tasks = malloc(MAX_TASKS * sizeof *tasks);
    group_start();
    profiler_call(&task);
    tasks[task_count++] = task;
    return group_end();
}

void part_add(Task task, Function function, int peer, const void *buffer, size_t count) {
    task.function = function, task.peer = peer, task.from = task.to = (char *)buffer, task.count = count;
    task.is_part_of_collective = true;
    task_add(task);
}
