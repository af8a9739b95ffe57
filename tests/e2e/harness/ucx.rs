//! The UCX under test: Debian's 1.13, or conda-forge's 1.22 in the extended suite.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{Mpi, compile_without_mpi, runtimes};

/// The Open MPI of this suite, whose environment also has its UCX.
pub fn open_mpi() -> Mpi {
    runtimes()[0]
}

pub fn is_new() -> bool {
    open_mpi().conda_prefix().is_some()
}

/// Builds `tests/programs/ucx/SOURCE` into `dir`.
pub fn compile(source: &str, flags: &[&str], dir: &Path) -> PathBuf {
    let paths = open_mpi().conda_prefix().map(|prefix| {
        let prefix = prefix.display();
        [format!("-I{prefix}/include"), format!("-L{prefix}/lib"), format!("-Wl,-rpath,{prefix}/lib")]
    });
    let paths = paths.iter().flatten().map(String::as_str);
    compile_without_mpi(
        &format!("ucx/{source}"),
        &paths.chain(["-g", "-O1", "-lucp", "-lucs"]).chain(flags.iter().copied()).collect::<Vec<_>>(),
        dir,
    )
}

/// One of UCX's own programs.
pub fn tool(name: &str) -> PathBuf {
    open_mpi().conda_prefix().map_or(name.into(), |prefix| prefix.join("bin").join(name))
}

/// Runs `program` on loopback, under a timeout.
pub fn job(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "120"]).arg(program).envs([("UCX_NET_DEVICES", "lo"), ("UCX_LOG_LEVEL", "error")]);
    command
}

/// Makes an MPI send everything through UCX.
pub fn use_ucx(job: &mut Command) -> &mut Command {
    job.envs([("OMPI_MCA_pml", "ucx"), ("OMPI_MCA_osc", "ucx"), ("MPIR_CVAR_NOLOCAL", "1")]);
    job.envs([("OMPI_MCA_pml_ucx_tls", "any"), ("OMPI_MCA_pml_ucx_devices", "any")])
}
