/* What the test double has in place of a GPU's runtime. */
#pragma once

struct standin_stream *standin_stream_create(void);
void standin_stream_synchronize(struct standin_stream *stream);
/* Keeps the stream busy, as a computation would. */
void standin_stream_compute(struct standin_stream *stream, long microseconds);

void standin_capture_begin(struct standin_stream *stream);
struct standin_graph *standin_capture_end(struct standin_stream *stream);
void standin_graph_launch(struct standin_graph *graph, struct standin_stream *stream);

/* For the calling thread's next communicators. */
void standin_set_device(int device);
