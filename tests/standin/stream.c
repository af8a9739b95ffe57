#include <pthread.h>
#include <unistd.h>

#include "core.h"

typedef struct standin_graph {
    void (*function)(void *);
    void *argument;
    struct standin_graph *next;
} Step;

typedef struct {
    Step *first, **end;
} Queue;

struct standin_stream {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    Queue pending, captured;
    bool is_capturing, is_closed;
};

static void *work(void *argument) {
    Stream *stream = argument;
    pthread_mutex_lock(&stream->lock);
    while (stream->pending.first || !stream->is_closed) {
        Step *step = stream->pending.first;
        if (!step) {
            pthread_cond_wait(&stream->changed, &stream->lock);
            continue;
        }
        pthread_mutex_unlock(&stream->lock);
        step->function(step->argument);
        pthread_mutex_lock(&stream->lock);
        if (!(stream->pending.first = step->next)) stream->pending.end = &stream->pending.first;
        free(step);
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

Stream *standin_stream_create(void) {
    Stream *stream = calloc(1, sizeof *stream);
    stream->pending.end = &stream->pending.first;
    pthread_create(&stream->thread, NULL, work, stream);
    return stream;
}

void stream_destroy(Stream *stream) {
    pthread_mutex_lock(&stream->lock);
    stream->is_closed = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->thread, NULL);
    free(stream);
}

void stream_run(Stream *stream, void (*function)(void *), void *argument) {
    Step *step = malloc(sizeof *step);
    *step = (Step){function, argument, NULL};
    pthread_mutex_lock(&stream->lock);
    Queue *queue = stream->is_capturing ? &stream->captured : &stream->pending;
    *queue->end = step;
    queue->end = &step->next;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
}

void standin_stream_synchronize(Stream *stream) {
    pthread_mutex_lock(&stream->lock);
    while (stream->pending.first) pthread_cond_wait(&stream->changed, &stream->lock);
    pthread_mutex_unlock(&stream->lock);
}

static void compute(void *microseconds) { usleep((long)microseconds); }

void standin_stream_compute(Stream *stream, long microseconds) { stream_run(stream, compute, (void *)microseconds); }

bool stream_is_capturing(Stream *stream) { return stream->is_capturing; }

void standin_capture_begin(Stream *stream) {
    stream->captured = (Queue){NULL, &stream->captured.first};
    stream->is_capturing = true;
}

Step *standin_capture_end(Stream *stream) {
    stream->is_capturing = false;
    return stream->captured.first;
}

void standin_graph_launch(Step *graph, Stream *stream) {
    for (Step *step = graph; step; step = step->next) stream_run(stream, step->function, step->argument);
}
