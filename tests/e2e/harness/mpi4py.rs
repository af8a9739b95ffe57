//! mpi4py and its test suite, fetched from PyPI on first use.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Mpi, cache::downloaded, run};

const VERSION: &str = "4.1.2";
const PYTHON: &str = "/usr/bin/python3";

/// Starts `ranks` copies of Python, with an mpi4py that uses this runtime. Arguments added to it go to Python.
pub fn mpi4py_job(mpi: Mpi, ranks: usize) -> Command {
    mpi4py_job_of(Path::new(PYTHON), mpi, ranks)
}

pub fn mpi4py_job_of(python: &Path, mpi: Mpi, ranks: usize) -> Command {
    let version = run(Command::new(python).arg("--version")).succeeded().stdout.trim().replace(' ', "-");
    let package = downloaded(&format!("mpi4py-{VERSION}-{mpi:?}-{version}"), |dir| {
        let mut install = pip(python, "install");
        if mpi == Mpi::Mpich5Abi {
            // No wheel has the standard ABI. Optimising would take minutes.
            let compiler = mpi.compiler("mpicc");
            install.envs(compiler.get_envs().filter_map(|(name, value)| Some((name, value?))));
            install.env("MPICC", compiler.get_program()).env("CFLAGS", "-O0 -g0");
            install.args(["--no-binary=mpi4py", "--no-cache-dir"]);
        }
        run(install.arg("--target").arg(dir)).succeeded();
        if mpi == Mpi::Mpich4 {
            // The wheel asks for MPICH's usual library name, which Debian changes.
            symlink(mpi.library(), dir.join("libmpi.so.12")).unwrap();
        }
    });
    let libraries = if mpi == Mpi::Mpich4 { package.clone() } else { mpi.library().parent().unwrap().to_owned() };
    // mpi4py's own suite takes half a minute, and many times that on a busy machine.
    let mut job = mpi.launcher_with_timeout("900");
    job.arg("-n").arg(ranks.to_string()).arg(python).env("OMPI_MCA_mpi_yield_when_idle", "1");
    job.env("PYTHONPATH", package).env("MPI4PY_LIBMPI", mpi.library()).env("LD_LIBRARY_PATH", libraries);
    job
}

/// The `test` directory of mpi4py's source package.
pub fn mpi4py_tests() -> PathBuf {
    let source = downloaded(&format!("mpi4py-{VERSION}-source"), |dir| {
        run(pip(Path::new(PYTHON), "download").args(["--no-binary=mpi4py", "--dest"]).arg(dir)).succeeded();
        run(Command::new("tar").arg("xf").arg(format!("mpi4py-{VERSION}.tar.gz")).current_dir(dir)).succeeded();
    });
    source.join(format!("mpi4py-{VERSION}/test"))
}

fn pip(python: &Path, verb: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", "pip", verb, "--quiet", "--no-deps", &format!("mpi4py=={VERSION}")]);
    command
}
