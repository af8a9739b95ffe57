/* Prints one line: its argument, whether it got a trace directory, and the files that it has loaded. No MPI. */
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Leaves out the libraries that commtrace's own needs. */
static int print(struct dl_phdr_info *object, size_t size, void *unused) {
    const char *name = object->dlpi_name;
    return *name && !strstr(name, "/libgcc_s.") && !strstr(name, "/ld-linux") && printf(" %s", name) < 0;
}

int main(int argc, char **argv) {
    printf("%s%s", argc > 1 ? argv[1] : "rank", getenv("COMMTRACE_DIR") || getenv("OMPI_COMMTRACE_DIR") ? " traced" : "");
    dl_iterate_phdr(print, NULL);
    return puts("") < 0;
}
