/* Named regions, which mark a program's phases in commtrace's report and timeline, and declarations of a program's own
 * collectives, which `commtrace check` verifies.
 *
 * There is nothing to link. The calls look for libcommtrace.so at run time, and do nothing without it. */
#ifndef COMMTRACE_H
#define COMMTRACE_H

#include <stddef.h>

#if defined(__linux__) && defined(__GNUC__) && defined(__LP64__)

#include <dlfcn.h>

typedef void (*commtrace_fn_)(const void *);

/* Weak, so that programs link without -ldl on glibc before 2.34. Every MPI library loads libdl anyway. */
#pragma weak dlsym

/* Always inlined, so that the source line in the trace is the caller's. */
#define COMMTRACE_INLINE_ static inline __attribute__((always_inline))

static inline void commtrace_ignore_(const void *argument) { (void)argument; }

COMMTRACE_INLINE_ void commtrace_call_(commtrace_fn_ *slot, const char *symbol, const void *argument) {
    commtrace_fn_ function = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!function) {
        void *(*volatile look_up)(void *, const char *) = dlsym;
        union { void *object; commtrace_fn_ function; } found;
        found.object = look_up ? look_up((void *)0 /* RTLD_DEFAULT */, symbol) : (void *)0;
        function = found.object ? found.function : commtrace_ignore_;
        __atomic_store_n(slot, function, __ATOMIC_RELAXED);
    }
    function(argument);
}

#define COMMTRACE_CALL_(symbol, argument) do { static commtrace_fn_ slot; commtrace_call_(&slot, symbol, argument); } while (0)

#else

#define COMMTRACE_INLINE_ static inline
#define COMMTRACE_CALL_(symbol, argument) (void)(argument)

#endif

/* Opens a region on the calling thread. Regions nest. A name is UTF-8, of which the first 255 bytes are kept. */
COMMTRACE_INLINE_ void commtrace_region_begin(const char *name) { COMMTRACE_CALL_("commtrace_region_begin", name); }

/* Closes the calling thread's innermost open region of that name, and any left open inside it. */
COMMTRACE_INLINE_ void commtrace_region_end(const char *name) { COMMTRACE_CALL_("commtrace_region_end", name); }

enum {
    COMMTRACE_ALLGATHER = 1,
    COMMTRACE_ALLREDUCE = 3,
    COMMTRACE_ALLTOALL = 4,
    COMMTRACE_BCAST = 7,
    COMMTRACE_GATHER = 10,
    COMMTRACE_REDUCE = 12,
    COMMTRACE_REDUCE_SCATTER = 13,
    COMMTRACE_SCATTER = 15
};

/* One rank's part in a collective. Leave what is not needed at zero. */
typedef struct {
    int kind;             /* one of the above */
    int rank, size, root; /* among those that take part */
    const void *input;    /* it may lie in the output */
    void *output;
    size_t bytes;         /* what this rank gives or gets; where a buffer has a block for each rank, one block */
    /* For the v forms, each with an entry for each rank, in bytes. Without offsets the blocks follow each other. */
    const size_t *input_bytes, *input_offsets, *output_bytes, *output_offsets;
} commtrace_collective;

/* Between these two, every message and every change to the data must be an MPI call or be marked. They do not nest. */
COMMTRACE_INLINE_ void commtrace_collective_begin(const commtrace_collective *collective) {
    COMMTRACE_CALL_("commtrace_collective_begin", collective);
}
COMMTRACE_INLINE_ void commtrace_collective_end(void) { COMMTRACE_CALL_("commtrace_collective_end", (const void *)0); }

typedef struct { const void *to, *from; size_t bytes; } commtrace_move_;

/* These only mark what the program has done itself: to = from, and to = to + from under any reduction. */
COMMTRACE_INLINE_ void commtrace_copied(const void *to, const void *from, size_t bytes) {
    commtrace_move_ move;
    move.to = to, move.from = from, move.bytes = bytes;
    COMMTRACE_CALL_("commtrace_copied", &move);
}
COMMTRACE_INLINE_ void commtrace_reduced(const void *to, const void *from, size_t bytes) {
    commtrace_move_ move;
    move.to = to, move.from = from, move.bytes = bytes;
    COMMTRACE_CALL_("commtrace_reduced", &move);
}

#endif
