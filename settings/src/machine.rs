//! What the `auto` settings decide on this machine.

use std::{ffi::CString, mem::MaybeUninit, os::unix::ffi::OsStrExt, path::Path};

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

/// The kind of network file system that holds `path`, or its nearest existing parent.
pub fn network_file_system(path: &Path) -> Option<&'static str> {
    match path.ancestors().find_map(file_system_magic)? {
        0x6969 => Some("NFS"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x4750_4653 => Some("GPFS"),
        0x1983_0326 => Some("BeeGFS"),
        0x00c3_6400 => Some("Ceph"),
        0xaad7_aaea => Some("PanFS"),
        0x2003_0528 => Some("OrangeFS"),
        0x1803_1977 => Some("WekaFS"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => Some("SMB"),
        0x0102_1997 => Some("9P"),
        0x6573_5546 => Some("FUSE"),
        _ => None,
    }
}

fn file_system_magic(path: &Path) -> Option<u32> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let mut info = MaybeUninit::<libc::statfs>::uninit();
    // Safety: the path is NUL-terminated, and `statfs` fills `info` when it returns 0.
    unsafe { (libc::statfs(path.as_ptr(), info.as_mut_ptr()) == 0).then(|| info.assume_init().f_type as u32) }
}
