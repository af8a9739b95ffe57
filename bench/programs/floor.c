/* The least that any tracer can cost: a preloaded library that reads the cycle counter before and after each call of
 * the loop, and stores nothing. It has the PMPI names too, because Open MPI's Fortran bindings call those. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

static inline void read_counter(void) {
#ifdef __x86_64__
    __asm__ volatile("rdtsc" ::: "rax", "rdx");
#else
    __asm__ volatile("mrs x9, cntvct_el0" ::: "x9");
#endif
}

#define WRAP(name, parameters, arguments)                        \
    int name parameters {                                        \
        static int(*real) parameters;                            \
        if (!real) real = dlsym(RTLD_NEXT, #name);               \
        read_counter();                                          \
        int code = real arguments;                               \
        read_counter();                                          \
        return code;                                             \
    }
#define WRAP_BOTH(name, parameters, arguments) WRAP(MPI_##name, parameters, arguments) WRAP(PMPI_##name, parameters, arguments)

WRAP_BOTH(Irecv, (void *buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Request *request),
          (buf, count, type, source, tag, comm, request))
WRAP_BOTH(Send, (const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm),
          (buf, count, type, dest, tag, comm))
WRAP_BOTH(Wait, (MPI_Request *request, MPI_Status *status), (request, status))
