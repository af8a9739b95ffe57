/* Preloaded, it answers quotactl as a kernel with quotas would: the user has 8 MiB, of which the files in the directory
 * $QUOTA_DIRECTORY are in use. Kernels that tests run on seldom have quotas, and only root can turn them on. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/quota.h>
#include <sys/stat.h>

int quotactl(int command, const char *device, int id, caddr_t address) {
    if (command != QCMD(Q_GETQUOTA, USRQUOTA)) return errno = ESRCH, -1;
    struct dqblk quota = {.dqb_bsoftlimit = 8 << 10, .dqb_bhardlimit = 64 << 10, .dqb_valid = QIF_ALL};
    struct stat status;
    DIR *directory = opendir(getenv("QUOTA_DIRECTORY"));
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0) quota.dqb_curspace += status.st_blocks * 512;
    if (directory) closedir(directory);
    *(struct dqblk *)address = quota;
    return 0;
}
