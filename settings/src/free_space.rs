//! How much a file system has free for this user, and how much of that a trace may take.
//!
//! Processes exchange no messages, so each works out its share alone, from what is free at that moment. A share shrinks
//! as the disk fills, whoever fills it, so a wrong count of processes cannot use up the disk either.

use std::{
    ffi::CString,
    fs::{self, File},
    mem::MaybeUninit,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
};

use commtrace_format::{BUFFER_FILE_SIZE, Limit};

use crate::{
    machine::{TMPFS, nearest_file_system},
    memory::spare_memory,
};

/// A job's trace takes one part in this many of the space.
const PARTS: u64 = 4;
const MAX_RESERVE: u64 = 64 << 20;

/// What files take on a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub bytes: u64,
    pub files: u64,
}

/// What is free, and what limits each number.
#[derive(Clone, Copy, Debug)]
pub struct FreeSpace {
    pub bytes: (u64, Limit),
    files: (u64, Limit),
    reserve: u64,
}

/// What one process may hold, and what limits each number.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub bytes: (u64, Limit),
    pub files: (u64, Limit),
    /// What it may hold of that which cannot be dropped: definitions and digests.
    pub bytes_for_totals: u64,
}

impl FreeSpace {
    pub const UNLIMITED: Self =
        Self { bytes: (u64::MAX, Limit::FreeSpace), files: (u64::MAX, Limit::FreeInodes), reserve: 0 };

    /// Of the file system that holds `path`, or its nearest existing parent. One that does not tell has no limit.
    pub fn of(path: &Path) -> Self {
        let mut space = Self::UNLIMITED;
        let Some((path, info)) = nearest_file_system(path) else { return space };
        let in_bytes = |blocks: u64| blocks.saturating_mul(info.f_frsize as u64);
        if info.f_blocks > 0 {
            space.bytes.0 = in_bytes(info.f_bavail);
            space.reserve = (in_bytes(info.f_blocks) / 16).min(MAX_RESERVE);
        }
        if info.f_files > 0 {
            space.files.0 = info.f_ffree;
        }
        for left in quotas_left(path) {
            space.bytes = space.bytes.min((left.bytes, Limit::Quota));
            space.files = space.files.min((left.files, Limit::Quota));
        }
        // A job that runs out of memory is killed, and it can allocate faster than it writes, so only half counts.
        if info.f_type as u32 == TMPFS {
            space.bytes = space.bytes.min((spare_memory() / 2, Limit::Memory));
        }
        space
    }

    /// What is free beyond the reserve. Even a disk that is nearly full has a little, so that a small trace is whole.
    fn spare(&self) -> u64 {
        self.bytes.0 - self.reserve.min(self.bytes.0 / 8 * 7)
    }

    /// The allowance of one of `processes`, which holds `held` already, as the others are taken to.
    ///
    /// Earlier attempts hold `earlier` bytes. Counting them once more halves the share at each restart.
    pub fn share(&self, processes: u32, held: Usage, earlier: u64) -> Allowance {
        let with_own = |free: u64, held: u64| (free / u64::from(processes.max(1))).saturating_add(held);
        let spare = self.spare().saturating_sub(earlier).max(self.spare() / 16);
        Allowance {
            bytes: (with_own(spare, held.bytes) / PARTS, self.bytes.1),
            files: (with_own(self.files.0, held.files) / PARTS, self.files.1),
            bytes_for_totals: with_own(self.bytes.0, held.bytes) / 2,
        }
    }

    /// What may be added to a trace after its job, since the next step of a job script needs space too.
    pub fn for_output(&self) -> u64 {
        if self.files.0 < PARTS { 0 } else { (self.spare() / (2 * PARTS)).min(file_size_limit()) }
    }
}

impl Allowance {
    /// Whether it has space for these buffers beside the calls that are kept. The first matters more than those calls.
    pub fn admits(&self, buffers: Usage) -> bool {
        let bytes = if buffers.files == 1 { self.bytes_for_totals } else { self.bytes.0 };
        buffers.bytes <= bytes / 2 && buffers.files < self.files.0
    }

    /// A mapped buffer cannot be given back when the disk fills, so by default it must be a small part of the
    /// allowance.
    pub(crate) fn admits_a_buffer(&self) -> bool {
        self.admits(Usage { bytes: BUFFER_FILE_SIZE as u64, files: 1 }) && self.bytes.0 >= 8 * BUFFER_FILE_SIZE as u64
    }
}

/// This process's `RLIMIT_FSIZE`.
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // Safety: `limit` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// What is left of the user's and the group's quota, where the kernel keeps them. A project's shows in `statfs`.
fn quotas_left(path: &Path) -> impl Iterator<Item = Usage> {
    const USER: libc::c_int = 0;
    const GROUP: libc::c_int = 1;
    let directory = fs::metadata(path).ok();
    // Safety: the calls take no arguments and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // New files get the group of a directory that is setgid.
    let group = directory.as_ref().filter(|it| it.mode() & libc::S_ISGID != 0).map_or(group, MetadataExt::gid);
    [(USER, user), (GROUP, group)].into_iter().filter_map(move |(kind, id)| {
        let quota = quota(path, directory.as_ref()?.dev(), kind, id)?;
        let left = |limits: [u64; 2], unit: u64, used: u64| {
            let limit = limits.into_iter().filter(|&limit| limit > 0).min();
            limit.map_or(u64::MAX, |limit| limit.saturating_mul(unit).saturating_sub(used))
        };
        Some(Usage {
            bytes: left([quota.dqb_bsoftlimit, quota.dqb_bhardlimit], 1024, quota.dqb_curspace),
            files: left([quota.dqb_isoftlimit, quota.dqb_ihardlimit], 1, quota.dqb_curinodes),
        })
    })
}

/// `quotactl` needs the device's file, which a container or a tmpfs lacks, and `quotactl_fd` needs Linux 5.14.
fn quota(path: &Path, device: u64, kind: libc::c_int, id: u32) -> Option<libc::dqblk> {
    let device = CString::new(format!("/dev/block/{}:{}", libc::major(device), libc::minor(device))).ok()?;
    let (command, mut quota) = (libc::QCMD(libc::Q_GETQUOTA, kind), MaybeUninit::<libc::dqblk>::zeroed());
    // Safety: the name is NUL-terminated, the descriptor is open, and the command writes one `dqblk` of plain numbers.
    unsafe {
        let is_read = libc::quotactl(command, device.as_ptr(), id as _, quota.as_mut_ptr().cast()) == 0
            || File::open(path).is_ok_and(|directory| {
                libc::syscall(libc::SYS_quotactl_fd, directory.as_raw_fd(), command, id, quota.as_mut_ptr()) == 0
            });
        is_read.then(|| quota.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// What a job holds in the end, whose `running` processes each take themselves for one of `assumed`.
    fn taken(free: u64, running: u64, assumed: u32, earlier: u64) -> u64 {
        let allowed = |each: u64| {
            let space = FreeSpace { bytes: (free - running * each, Limit::FreeSpace), ..FreeSpace::UNLIMITED };
            space.share(assumed, Usage { bytes: each, files: 1 }, earlier).bytes.0
        };
        let step = free / running / 10_000;
        running * step * (0..).find(|steps| allowed(steps * step) <= steps * step).unwrap()
    }

    #[test]
    fn a_job_takes_a_quarter_whatever_its_size() {
        for processes in [1, 16, 1000] {
            assert!(taken(400 * GIB, processes, processes as u32, 0).abs_diff(100 * GIB) < GIB / 10, "{processes}");
        }
    }

    #[test]
    fn processes_that_know_nothing_of_each_other_still_leave_space() {
        assert!(taken(400 * GIB, 16, 1, 0) < 340 * GIB);
    }

    #[test]
    fn ten_restarts_take_little_more_than_half() {
        let held = (0..10).fold(0, |held, _| held + taken(400 * GIB - held, 4, 4, held));
        assert!((200 * GIB..220 * GIB).contains(&held), "{held}");
    }
}
