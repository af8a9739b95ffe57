/* Loads the plugin named by its argument, runs it between MPI_Init and MPI_Finalize, and unloads it. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    int (*run)(void) = dlsym(plugin, "run");
    printf("the plugin returned %d\n", run());
    dlclose(plugin);
    return MPI_Finalize();
}
