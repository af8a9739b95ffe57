/* Uses the look-ups whose result depends on who calls them. Returns what its sibling does, or the step that failed. */
#define _GNU_SOURCE
#include <dlfcn.h>

int run(void) {
    if (!dlsym(RTLD_DEFAULT, "run")) return -1;
    void *by_run_path = dlopen("sibling", RTLD_NOW);
    if (!by_run_path) return -2;
    void *by_origin = dlopen("$ORIGIN/sibling", RTLD_NOW);
    if (!by_origin) return -3;
    int (*count_ranks)(void) = dlsym(by_origin, "count_ranks");
    if (dlerror()) return -4;
    int ranks = count_ranks();
    dlclose(by_origin);
    dlclose(by_run_path);
    return ranks;
}
