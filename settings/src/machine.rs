//! What the `auto` settings decide on this machine.

use std::{
    ffi::CString,
    fs::File,
    mem::MaybeUninit,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::Path,
};

use crate::{FreeSpace, Usage};

/// Whether the cycle counter runs at one rate and agrees between cores.
#[cfg(target_arch = "x86_64")]
pub fn cycle_counter_is_usable() -> bool {
    // The kernel tests the counter across cores, and takes it off this list when it fails.
    let sources = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    let invariant = std::arch::x86_64::__cpuid(0x8000_0007).edx & (1 << 8) != 0;
    invariant && sources.is_ok_and(|sources| sources.split_whitespace().any(|source| source == "tsc"))
}

/// Whether the cycle counter runs at one rate and agrees between cores. Arm's architecture requires both.
#[cfg(not(target_arch = "x86_64"))]
pub fn cycle_counter_is_usable() -> bool {
    cfg!(target_arch = "aarch64")
}

pub(crate) const TMPFS: u32 = 0x0102_1994;
const OVERLAY: u32 = 0x794c_7630;

/// A kind of file system, by what can happen to a store into a mapped file whose space has been allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// Nothing: it writes in place.
    Mappable,
    /// It can wait for a server.
    Network(&'static str),
    /// It can need new space, and raise `SIGBUS` on a full disk.
    CopyOnWrite(&'static str),
    Unknown,
}

impl FileSystem {
    /// The one that holds `path`, or its nearest existing parent.
    pub fn of(path: &Path) -> Self {
        let Some((path, info)) = nearest_file_system(path) else { return Self::Unknown };
        match info.f_type as u32 {
            OVERLAY if is_overlay_on_ext4(path) => Self::Mappable,
            magic => Self::with_magic(magic),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mappable => "a local file system",
            Self::Network(name) | Self::CopyOnWrite(name) => name,
            Self::Unknown => "a file system that is not known to be safe to map",
        }
    }

    fn with_magic(magic: u32) -> Self {
        match magic {
            // ext2 to ext4, and ramfs.
            0xef53 | 0x8584_58f6 | TMPFS => Self::Mappable,
            0x6969 => Self::Network("NFS"),
            0x0bd0_0bd0 => Self::Network("Lustre"),
            0x4750_4653 => Self::Network("GPFS"),
            0x1983_0326 => Self::Network("BeeGFS"),
            0x00c3_6400 => Self::Network("Ceph"),
            0xaad7_aaea => Self::Network("PanFS"),
            0x2003_0528 => Self::Network("OrangeFS"),
            0x1803_1977 => Self::Network("WekaFS"),
            0x3e3f => Self::Network("Cray DVS"),
            0x5346_414f | 0x6b41_4653 => Self::Network("AFS"),
            0x517b | 0xff53_4d42 | 0xfe53_4d42 => Self::Network("SMB"),
            0x0102_1997 => Self::Network("9P"),
            0x6573_5546 => Self::Network("FUSE"),
            0x9123_683e => Self::CopyOnWrite("btrfs"),
            0x2fc1_2fc1 => Self::CopyOnWrite("ZFS"),
            0xca45_1a4e => Self::CopyOnWrite("bcachefs"),
            // A plain `cp` of a running job's trace shares the buffers' blocks with the copy.
            0x5846_5342 => Self::CopyOnWrite("XFS"),
            _ => Self::Unknown,
        }
    }
}

/// An overlay hides the kind of the file system that it writes to, but its root has that one's flags, and only ext4 has
/// the flag for extents.
fn is_overlay_on_ext4(path: &Path) -> bool {
    const EXTENTS: libc::c_long = 0x8_0000;
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let path = path.canonicalize().unwrap_or_default();
    let root = path.ancestors().take_while(|ancestor| device(ancestor) == device(&path)).last();
    let mut flags: libc::c_long = 0;
    root.and_then(|root| File::open(root).ok()).is_some_and(|root| {
        // Safety: the descriptor is open, and the request writes at most a `long`.
        unsafe { libc::ioctl(root.as_raw_fd(), libc::FS_IOC_GETFLAGS, &mut flags) == 0 && flags & EXTENTS != 0 }
    })
}

/// Why `auto` storage keeps a job's buffers in the spool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpoolReason {
    FileSystem(FileSystem),
    LittleSpace,
}

impl SpoolReason {
    /// `None` if buffers are mapped in `directory`. `sharers` counts the job's processes, unless their size is given.
    pub fn of(directory: &Path, sharers: Option<u32>) -> Option<Self> {
        let has_space = |sharers| FreeSpace::of(directory).share(sharers, Usage::default(), 0).admits_a_buffer();
        match FileSystem::of(directory) {
            FileSystem::Mappable => (!sharers.is_none_or(has_space)).then_some(Self::LittleSpace),
            other => Some(Self::FileSystem(other)),
        }
    }
}

/// `path` or its nearest existing parent, and the file system that holds it.
pub(crate) fn nearest_file_system(path: &Path) -> Option<(&Path, libc::statfs)> {
    path.ancestors().find_map(|path| {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let name = CString::new(path.as_os_str().as_bytes()).ok()?;
        let mut info = MaybeUninit::<libc::statfs>::uninit();
        // Safety: the name is NUL-terminated, and `statfs` fills `info` when it returns 0.
        unsafe { (libc::statfs(name.as_ptr(), info.as_mut_ptr()) == 0).then(|| (path, info.assume_init())) }
    })
}

/// Whether `directory` is on a tmpfs that the machine's first process does not see, as under Slurm's job_container/tmpfs.
pub fn is_private_mount(directory: &Path) -> bool {
    let check = || {
        let device = std::os::unix::fs::MetadataExt::dev(&std::fs::metadata(directory).ok()?);
        let device = format!("{}:{}", libc::major(device), libc::minor(device));
        let mount_in = |process| {
            let mounts = std::fs::read_to_string(format!("/proc/{process}/mountinfo")).ok()?;
            Some(mounts.lines().any(|line| line.split(' ').nth(2) == Some(&device) && line.contains(" - tmpfs ")))
        };
        Some(mount_in("self")? && !mount_in("1")?)
    };
    check().unwrap_or(false)
}
