/* COLLECTIVE(MPI_Bcast, MPI_Ibcast, ...) runs a collective to its end, in the form that the build picks: blocking,
 * -DNONBLOCKING, or -DPERSISTENT=N, which starts it N times. */
#include "program.h"

#if defined(NONBLOCKING)
#define IN_FORM(sized, blocking, nonblocking, ...)                                                                     \
    do {                                                                                                               \
        MPI_Request request;                                                                                           \
        sized(nonblocking)(__VA_ARGS__, &request);                                                                     \
        finish(&request);                                                                                              \
    } while (0)
#elif defined(PERSISTENT)
#define IN_FORM(sized, blocking, nonblocking, ...)                                                                     \
    do {                                                                                                               \
        MPI_Request request;                                                                                           \
        sized(blocking##_init)(__VA_ARGS__, MPI_INFO_NULL, &request);                                                  \
        run(&request, PERSISTENT);                                                                                     \
    } while (0)
#else
#define IN_FORM(sized, blocking, nonblocking, ...) sized(blocking)(__VA_ARGS__)
#endif

#define UNSIZED(function) function
#define COLLECTIVE(...) IN_FORM(SIZED, __VA_ARGS__)
#define COLLECTIVE_WITHOUT_DATA(...) IN_FORM(UNSIZED, __VA_ARGS__)

static inline void finish(MPI_Request *request) { MPI_Wait(request, MPI_STATUS_IGNORE); }

static inline void run(MPI_Request *request, int starts) {
    for (int round = 0; round < starts; round++) {
        MPI_Start(request);
        finish(request);
    }
    MPI_Request_free(request);
}
