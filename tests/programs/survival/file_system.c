/* Preloaded, it makes every file system but /dev/shm's seem to be of the kind whose magic number is $MAGIC. Only root can
 * mount a real one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

int statfs(const char *path, struct statfs *info) {
    int result = ((typeof(statfs) *)dlsym(RTLD_NEXT, "statfs"))(path, info);
    if (result == 0 && strncmp(path, "/dev/shm", 8) != 0) info->f_type = strtoul(getenv("MAGIC"), NULL, 16);
    return result;
}
