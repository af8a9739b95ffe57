/* odd_stacks MODE: calls and work on stacks that an unwinder cannot follow, or that hold what must not get into a trace. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define MODE(name) if (!strcmp(argv[1], name))
#define STEP static void __attribute__((noinline))

static volatile double sink;

STEP work_and_meet(void) {
    for (int step = 0; step < 20; step++) {
        for (double end = MPI_Wtime() + 0.01; MPI_Wtime() < end;)
            for (int i = 0; i < 5000; i++) sink = sink * 0.5 + i;
        usleep(10000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* Its unwind information says that its caller's frame is a gigabyte up. */
STEP with_wrong_rule(void) {
    __asm__ volatile(".cfi_adjust_cfa_offset 0x40000000" ::: "memory");
    work_and_meet();
    __asm__ volatile(".cfi_adjust_cfa_offset -0x40000000" ::: "memory");
}

/* Its unwind information takes a word of the program's data for its return address. */
STEP with_secret(void) {
    volatile char secret[4096];
    for (size_t at = 0; at < sizeof secret; at++) secret[at] = "S3CR3T\0\0"[at % 8];
    __asm__ volatile(".cfi_adjust_cfa_offset -2048" ::: "memory");
    work_and_meet();
    __asm__ volatile(".cfi_adjust_cfa_offset 2048" ::: "memory");
    sink = secret[0];
}

/* Each number gives another path. */
STEP branch(unsigned bits, int depth) {
    if (!depth) MPI_Barrier(MPI_COMM_WORLD);
    else if (bits & 1) branch(bits >> 1, depth - 1), sink = 1;
    else branch(bits >> 1, depth - 1), sink += 2;
    sink++;
}

int main(int argc, char **argv) {
    static ucontext_t outside, inside;
    MPI_Init(&argc, &argv);
    MODE("wrong") with_wrong_rule();
    MODE("secret") with_secret();
    MODE("context") {
        getcontext(&inside);
        inside.uc_stack.ss_size = 1 << 20, inside.uc_link = &outside;
        inside.uc_stack.ss_sp = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        makecontext(&inside, with_wrong_rule, 0);
        swapcontext(&outside, &inside);
    }
    MODE("deep") for (int step = 0; step < 20; step++) branch(0, 1000);
    MODE("many") for (unsigned bits = 0; bits < 100000; bits++) branch(bits, 17);
    /* A child must not inherit a lock of the dynamic linker that the sampler holds. */
    MODE("forks") for (int step = 0; step < 600; step++) {
        int status = 1;
        if (!fork()) _exit(!dlopen("libresolv.so.2", RTLD_NOW));
        if (wait(&status) < 0 || status) abort();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
