//! Who this process is: its host, its launch, and its place in the job.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicU32, Ordering},
};

use commtrace_format::{Process, ProcessId};
use commtrace_settings::{launcher_rank, launcher_size, torchrun_id};

use crate::config::config;

const NO_RANK: u32 = u32::MAX;
static WORLD_RANK: AtomicU32 = AtomicU32::new(NO_RANK);

pub fn world_rank() -> Option<u32> {
    Some(WORLD_RANK.load(Ordering::Relaxed)).filter(|&rank| rank != NO_RANK)
}

pub(super) fn set_world_rank(rank: u32) {
    WORLD_RANK.store(rank, Ordering::Relaxed);
}

pub fn thread_id() -> u32 {
    // Safety: the call takes no arguments and cannot fail. Its C wrapper needs glibc 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // Safety: at most the given length is written, which leaves the last NUL alone.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn new_process_id() -> ProcessId {
    use std::hash::BuildHasher;
    // The keys are random, but a forked child inherits them.
    ProcessId(std::hash::RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
}

/// Everything but the clock and the spool.
pub(super) fn describe() -> Process {
    Process {
        pid: std::process::id(),
        host: host_name(),
        host_namespace: fs::metadata("/proc/self/ns/uts").map_or(0, |namespace| namespace.ino()),
        boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into(),
        program: env::current_exe().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into(),
        library_version: env!("CARGO_PKG_VERSION").into(),
        job_id: config().job_id.clone(),
        launch_id: launch_id().unwrap_or_default(),
        launcher_rank: launcher_rank(),
        launcher_size: launcher_size(),
        traced_ranks: config().ranks.as_ref().map(|(_, text)| text.clone()).unwrap_or_default(),
        ..Process::default()
    }
}

/// The innermost launcher's id. An outer one's, such as the Slurm step that started a daemon, differs between nodes.
fn launch_id() -> Option<String> {
    let variable = |name: &str| env::var(name).ok();
    if let Some(id) = torchrun_id() {
        return Some(id);
    }
    if variable("HYDI_CONTROL_FD").is_some() {
        return hydra_launch_id();
    }
    let slurm = || {
        let restarts = variable("SLURM_RESTART_COUNT").unwrap_or_default();
        Some(format!("slurm {}.{} {restarts}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?))
    };
    let id = ["PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID"].into_iter().find_map(variable).or_else(slurm)?;
    // Open MPI 4's namespaces have only 16 bits of their own, but this key is random.
    Some(id + &variable("OMPI_MCA_orte_precondition_transports").unwrap_or_default())
}

/// Hydra tells its ranks no id, but all proxies of a launch have the same port and group on their command lines.
fn hydra_launch_id() -> Option<String> {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok().filter(|&parent| parent > 0)
    };
    let own_pid = fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
    std::iter::successors(parent(&own_pid), parent).find_map(|pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let option = |name| command.split('\0').skip_while(|word| *word != name).nth(1);
        Some(format!("hydra {} {}", option("--control-port")?, option("--pgid")?))
    })
}
