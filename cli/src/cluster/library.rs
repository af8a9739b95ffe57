//! Finds the MPI library that goes with the launcher.

use std::{
    env,
    ffi::OsStr,
    fs, iter,
    os::unix::process::parent_id,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

pub const VARIABLE: &str = "COMMTRACE_MPI_LIBRARY";

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const OTHERS: &[&str] = &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi_abi.so.1"];

/// How many copies the launcher says that it started.
pub fn launched_size() -> Option<usize> {
    let names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    names.into_iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

/// Open MPI's or Hydra's. Wrappers such as `time` or a script may stand between it and us.
fn launcher_daemon() -> Option<PathBuf> {
    let is_daemon = |name: &str| ["orte", "prte", "hydra"].iter().any(|start| name.starts_with(start));
    iter::successors(Some(parent_id()), commtrace_settings::parent_of)
        .filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok())
        .find(|program| program.file_name().and_then(OsStr::to_str).is_some_and(is_daemon))
}

fn candidates() -> Vec<PathBuf> {
    let names = match ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].map(|name| env::var_os(name).is_some()) {
        [true, _] => OPEN_MPI.to_vec(),
        [_, true] => [OTHERS, OPEN_MPI].concat(),
        _ => [OPEN_MPI, OTHERS].concat(),
    };
    // The launcher's library lies beside it, on the loader's path or not.
    let daemon = launcher_daemon();
    let prefix = daemon.as_deref().and_then(Path::parent).and_then(Path::parent);
    let beside = prefix.into_iter().flat_map(|prefix| ["lib", "lib64", "lib/release"].map(|dir| prefix.join(dir)));
    let beside = beside.flat_map(|dir| names.iter().map(move |name| dir.join(name))).filter(|path| path.exists());
    beside.chain(names.iter().map(PathBuf::from)).collect()
}

pub fn load() -> Result<(Library, PathBuf)> {
    // Safety: it is the MPI that the user's launcher runs with. Open MPI's own plugins need its symbols to be global.
    let open = |path: PathBuf| unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_GLOBAL) }.map(|it| (it, path));
    match env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => open(path.clone().into()).with_context(|| format!("cannot load {VARIABLE}={}", path.display())),
        None => candidates().into_iter().find_map(|path| open(path).ok()).with_context(|| {
            format!("--distributed finds no MPI library; load your MPI's module, or set {VARIABLE} to its libmpi.so")
        }),
    }
}
