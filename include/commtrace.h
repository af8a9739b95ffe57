/* Named regions, which mark a program's phases in commtrace's report and timeline.
 *
 * There is nothing to link. The calls look for libcommtrace.so at run time, and do nothing without it.
 * Regions nest, per thread. A name is UTF-8, of which the first 255 bytes are kept. */
#ifndef COMMTRACE_H
#define COMMTRACE_H

#if defined(__linux__) && defined(__GNUC__)

#include <dlfcn.h>

typedef void (*commtrace_region_fn)(const char *);

/* Weak, so that programs link without -ldl on glibc before 2.34. Every MPI library loads libdl anyway. */
#pragma weak dlsym

static inline void commtrace_ignore_(const char *name) { (void)name; }

/* Always inlined, so that the source line in the trace is the caller's. */
static inline __attribute__((always_inline)) void commtrace_call_(commtrace_region_fn *slot, const char *symbol,
                                                                  const char *name) {
    commtrace_region_fn function = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!function) {
        void *(*volatile look_up)(void *, const char *) = dlsym;
        union { void *object; commtrace_region_fn function; } found;
        found.object = look_up ? look_up((void *)0 /* RTLD_DEFAULT */, symbol) : (void *)0;
        function = found.object ? found.function : commtrace_ignore_;
        __atomic_store_n(slot, function, __ATOMIC_RELAXED);
    }
    function(name);
}

/* Opens a region on the calling thread. */
static inline __attribute__((always_inline)) void commtrace_region_begin(const char *name) {
    static commtrace_region_fn slot;
    commtrace_call_(&slot, "commtrace_region_begin", name);
}

/* Closes the calling thread's innermost open region of that name, and any left open inside it. */
static inline __attribute__((always_inline)) void commtrace_region_end(const char *name) {
    static commtrace_region_fn slot;
    commtrace_call_(&slot, "commtrace_region_end", name);
}

#else

static inline void commtrace_region_begin(const char *name) { (void)name; }
static inline void commtrace_region_end(const char *name) { (void)name; }

#endif
#endif
