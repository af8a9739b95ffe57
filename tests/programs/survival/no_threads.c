/* Preloaded, it refuses the tracer every thread, as RLIMIT_NPROC would. That limit does not hold for root. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    Dl_info owner;
    if (dladdr(start, &owner) && strstr(owner.dli_fname, "libcommtrace")) return EAGAIN;
    return ((typeof(pthread_create) *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, start, argument);
}
