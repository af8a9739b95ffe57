/* plugin_list FILE...: looks up every plugin before it starts any, as NCCL 2.32 does with a list, and prints their names. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        const char **name = library ? dlsym(library, "ncclProfiler_v5") : NULL;
        puts(name ? *name : "none");
    }
    return 0;
}
