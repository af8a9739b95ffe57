/* Rank 0 sends rank 1 one message of 2^32 + 8 bytes: as doubles, or with -DLARGE_COUNT as bytes. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"

static const size_t BYTES = (1ul << 32) + 8, PIECE = 1ul << 24;

/* Maps the same 16 MiB again and again, so that the buffer needs almost no memory. */
static char *huge_buffer(void) {
    int memory = memfd_create("piece", 0);
    assert(ftruncate(memory, PIECE) == 0);
    char *buffer = mmap(NULL, BYTES + PIECE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (size_t at = 0; at < BYTES; at += PIECE) {
        int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
        assert(mmap(buffer + at, PIECE, PROT_READ | PROT_WRITE, flags, memory, 0) == buffer + at);
    }
    return buffer;
}

int main(int argc, char **argv) {
    char *buffer = huge_buffer();
    MPI_Init(&argc, &argv);
    int large = sizeof(Count) > sizeof(int);
    Count count = large ? BYTES : BYTES / sizeof(double);
    MPI_Datatype type = large ? MPI_BYTE : MPI_DOUBLE;
    if (rank_in(WORLD) == 0) SIZED(MPI_Send)(buffer, count, type, 1, 0, WORLD);
    if (rank_in(WORLD) == 1) SIZED(MPI_Recv)(buffer, count + 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
