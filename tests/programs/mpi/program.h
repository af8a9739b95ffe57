/* What the programs in this folder share. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

/* With -DLARGE_COUNT, SIZED(MPI_Send) is MPI_Send_c. */
#ifdef LARGE_COUNT
#define SIZED(function) function##_c
typedef MPI_Count Count;
typedef MPI_Aint Displacement;
#else
#define SIZED(function) function
typedef int Count;
typedef int Displacement;
#endif

/* Repeats a call until `done`. Only the program knows how often that was, so it prints the number. */
#define POLL_UNTIL(done, function, ...)                                                                                \
    do {                                                                                                               \
        long polls = 0;                                                                                                \
        do {                                                                                                           \
            function(__VA_ARGS__);                                                                                     \
            polls++;                                                                                                   \
        } while (!(done));                                                                                             \
        printf("polled %s %ld\n", #function, polls);                                                                   \
        fflush(stdout);                                                                                                \
    } while (0)

#define WORLD MPI_COMM_WORLD

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}
