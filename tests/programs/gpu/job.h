/* What the programs for the test double share. `launch` starts them, and tells each its number. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

#define OK(call) assert((call) == 0)

static inline int process_number(void) { return getenv("PROCESS") ? atoi(getenv("PROCESS")) : 0; }

/* Hands bytes from one process to the others, in a file. Each restart has its own. */
static inline void hand_round(const char *what, int is_source, void *bytes, size_t length) {
    char name[100], unfinished[110];
    snprintf(name, sizeof name, "%s.%s", what, getenv("ROUND") ? getenv("ROUND") : "0");
    snprintf(unfinished, sizeof unfinished, "%s.part", name);
    FILE *file;
    if (is_source) assert((file = fopen(unfinished, "w")) && fwrite(bytes, length, 1, file) && !fclose(file) && !rename(unfinished, name));
    while (!(file = fopen(name, "r"))) usleep(1000);
    assert(fread(bytes, length, 1, file) && !fclose(file));
}

#ifdef NCCL_H_
static inline ncclUniqueId shared_id(const char *what) {
    ncclUniqueId id;
    if (process_number() == 0) OK(ncclGetUniqueId(&id));
    hand_round(what, process_number() == 0, &id, sizeof id);
    return id;
}
#endif
