/* Calls from small stacks, and from user-level threads, which are suspended inside a call and move between threads. */
#define _GNU_SOURCE
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "scenario.h"

enum { SENDS = 50000, CONTEXTS = 3, ROUNDS = 200 };

static void send_to_nobody(int count) {
    for (int i = 0; i < count; i++) MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, i % 1000, WORLD);
}

/* Each kind of work that the recorder does once: a thread, a function, a site, a datatype, and full buffers. */
static void *first_calls(void *unused) {
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Send(&pair, 0, pair, MPI_PROC_NULL, 0, WORLD);
    MPI_Type_free(&pair);
    send_to_nobody(SENDS - 1);
    return NULL;
}

/* With a page of no access beneath it, so that an overflow shows. */
static char *guarded_stack(size_t size) {
    char *low = mmap(NULL, size + (64 << 10), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (low == MAP_FAILED || mprotect(low + (64 << 10), size, PROT_READ | PROT_WRITE) != 0) abort();
    return low + (64 << 10);
}

static void small_threads(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        if (pthread_attr_setstacksize(&attributes, (16 + 4 * i) << 10) != 0) abort();
        if (pthread_create(&threads[i], &attributes, first_calls, NULL) != 0) abort();
    }
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void make(ucontext_t *context, void (*run)(void), char *stack, size_t size, ucontext_t *after) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    context->uc_link = after;
    makecontext(context, run, 0);
}

/* The second stack is an array inside the thread's own, with a pattern beneath it. */
static void small_contexts(void) {
    enum { SIZE = 12 << 10, MARGIN = 64 << 10 };
    char inside[MARGIN + SIZE];
    memset(inside, 'x', MARGIN);
    char *stacks[] = {guarded_stack(SIZE), inside + MARGIN};
    for (int i = 0; i < 2; i++) {
        ucontext_t scheduler, context;
        make(&context, (void (*)(void))first_calls, stacks[i], SIZE, &scheduler);
        swapcontext(&scheduler, &context);
    }
    say("the margin is whole: %d", inside[0] == 'x' && memcmp(inside, inside + 1, MARGIN - 1) == 0);
}

static ucontext_t contexts[CONTEXTS], *schedulers[CONTEXTS];
static MPI_Op suspending;
static int started;

/* The reduction's input names the user-level thread. It makes a call of its own, and gives up its thread. */
static void suspend(void *in, void *inout, int *length, MPI_Datatype *type) {
    send_to_nobody(1);
    swapcontext(&contexts[*(int *)in], schedulers[*(int *)in]);
    *(int *)inout += 1;
}

static void reduce_for_ever(void) {
    int self = started++, sum = 0;
    for (int round = 0; round < ROUNDS; round++) MPI_Reduce_local(&self, &sum, 1, MPI_INT, suspending);
    say("context %d counted %d", self, sum);
    swapcontext(&contexts[self], schedulers[self]);
}

static void resume(int context) {
    ucontext_t here;
    schedulers[context] = &here;
    swapcontext(&here, &contexts[context]);
}

static void start_contexts(void) {
    MPI_Op_create(suspend, 1, &suspending);
    for (int i = 0; i < CONTEXTS; i++) {
        make(&contexts[i], reduce_for_ever, guarded_stack(256 << 10), 256 << 10, NULL);
        resume(i);
    }
}

/* Calls return in the order in which they began, which no nesting explains. */
static void interleaved(void) {
    start_contexts();
    for (int turn = 0; turn < ROUNDS * CONTEXTS; turn++) {
        resume(turn % CONTEXTS);
        send_to_nobody(50);
    }
}

static sem_t turns[2];

/* Each of two threads resumes the calls that the other began, while that one makes calls of its own. */
static void *take_turns(void *number) {
    int self = number != NULL;
    for (int turn = self; turn < ROUNDS * CONTEXTS; turn += 2) {
        sem_wait(&turns[self]);
        resume(turn % CONTEXTS);
        sem_post(&turns[!self]);
        send_to_nobody(50);
    }
    return NULL;
}

static void *start_and_end(void *unused) {
    start_contexts();
    return NULL;
}

/* The thread that began the first calls has ended before they return. */
static void moving(void) {
    pthread_t other;
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_create(&other, NULL, start_and_end, NULL);
    pthread_join(other, NULL);
    pthread_create(&other, NULL, take_turns, &other);
    take_turns(NULL);
    pthread_join(other, NULL);
}

int main(int argc, char **argv) {
    const struct scenario scenarios[] = {
        {"small_threads", small_threads},
        {"small_contexts", small_contexts},
        {"interleaved", interleaved},
        {"moving", moving},
    };
    return play(scenarios, LENGTH(scenarios), argv[argc - 1]);
}
