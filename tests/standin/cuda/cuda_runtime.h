/* All that nccl.h needs of CUDA. */
#pragma once
#include <stddef.h>

typedef struct standin_stream *cudaStream_t;
typedef struct standin_event *cudaEvent_t;
