//! The MPI runtimes under test: how to build a program for each, and launch it on loopback under a timeout.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use super::{
    cache::{compile_into, compiled},
    repository, run,
};

const JOB_TIMEOUT_SECONDS: &str = "120";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi4,
    Mpich4,
    OpenMpi5,
    Mpich5,
    /// MPICH 5 through the MPI-5 standard ABI.
    Mpich5Abi,
}

/// Debian's two runtimes, or conda-forge's in the extended suite.
pub fn runtimes() -> Vec<Mpi> {
    match conda_root() {
        None => vec![Mpi::OpenMpi4, Mpi::Mpich4],
        Some(_) => vec![Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Mpich5Abi],
    }
}

/// Those of [`runtimes`] that have a feature. Each suite has at least one.
#[track_caller]
pub fn runtimes_with(feature: impl Fn(Mpi) -> bool) -> Vec<Mpi> {
    let found: Vec<_> = runtimes().into_iter().filter(|&mpi| feature(mpi)).collect();
    assert!(!found.is_empty(), "none of {:?} has the feature under test", runtimes());
    found
}

/// The directory that holds the `openmpi` and `mpich` environments of the extended suite.
pub fn conda_root() -> Option<PathBuf> {
    std::env::var_os("COMMTRACE_TEST_CONDA").map(PathBuf::from)
}

/// Gives MPICH 4 the setting by which later versions give up their core while they wait.
fn throttle_library() -> PathBuf {
    let source = repository().join("tests/programs/mpi/throttle.c");
    compiled(Command::new("gcc").args(["-shared", "-fPIC", "-O1"]).arg(source), "libthrottle.so")
}

/// Open MPI's launchers race to make and remove a directory that they would all share.
fn own_session_directory() -> PathBuf {
    static LAUNCHERS: AtomicU32 = AtomicU32::new(0);
    std::env::temp_dir().join(format!("ompi.{}.{}", process::id(), LAUNCHERS.fetch_add(1, Ordering::Relaxed)))
}

impl Mpi {
    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    /// Sessions, partitioned messages, persistent collectives and `MPI_Isendrecv`.
    pub fn has_mpi_4(self) -> bool {
        self != Self::OpenMpi4
    }

    /// The `_c` functions.
    pub fn has_large_counts(self) -> bool {
        !self.is_open_mpi()
    }

    pub fn has_fortran(self) -> bool {
        self != Self::Mpich5Abi
    }

    /// The shared library that C programs link to.
    pub fn library(self) -> PathBuf {
        let name = match self {
            Self::OpenMpi4 | Self::OpenMpi5 => "libmpi.so.40",
            Self::Mpich4 => "libmpich.so.12",
            Self::Mpich5 => "libmpi.so.12",
            Self::Mpich5Abi => "libmpi_abi.so.1",
        };
        match self.conda_prefix() {
            Some(prefix) => prefix.join("lib").join(name),
            None => run(Command::new("gcc").arg(format!("-print-file-name={name}"))).succeeded().stdout.trim().into(),
        }
    }

    pub fn conda_prefix(self) -> Option<PathBuf> {
        match self {
            Self::OpenMpi4 | Self::Mpich4 => None,
            Self::OpenMpi5 => Some(conda_root().unwrap().join("openmpi")),
            Self::Mpich5 | Self::Mpich5Abi => Some(conda_root().unwrap().join("mpich")),
        }
    }

    /// This runtime's `mpicc`, `mpirun` and so on.
    pub fn tool(self, name: &str) -> PathBuf {
        match self.conda_prefix() {
            Some(prefix) => prefix.join("bin").join(name),
            None if name.starts_with("osh") => name.into(),
            None => format!("{name}.{}", if self.is_open_mpi() { "openmpi" } else { "mpich" }).into(),
        }
    }

    /// Builds `tests/programs/SOURCE` into `dir`. The extension picks the compiler.
    pub fn compile(self, source: &str, flags: &[&str], dir: &Path) -> PathBuf {
        let source = repository().join("tests/programs").join(source);
        let wrapper = match source.extension().unwrap().to_str().unwrap() {
            "c" if source.parent().unwrap().ends_with("shmem") => "oshcc",
            "c" => "mpicc",
            "cpp" => "mpicxx",
            _ => "mpifort",
        };
        let mut command = self.compiler(wrapper);
        command.args(["-g", "-O1", "-pthread"]).arg(format!("-I{}/include", repository().display()));
        command.arg(&source).args(flags);
        if let Some(prefix) = self.conda_prefix() {
            command.arg(format!("-Wl,-rpath,{}/lib", prefix.display()));
        }
        if self == Self::Mpich4 && !flags.contains(&"-shared") {
            command.arg("-Wl,--push-state,--no-as-needed").arg(throttle_library()).arg("-Wl,--pop-state");
        }
        compile_into(&mut command, &source, dir)
    }

    /// `mpicc`, `mpicxx` or `mpifort`, set to use compilers that are installed.
    pub fn compiler(self, wrapper: &str) -> Command {
        let suffix = if self == Self::Mpich5Abi { "_abi" } else { "" };
        let mut command = Command::new(self.tool(&format!("{wrapper}{suffix}")));
        if self.conda_prefix().is_some() {
            command.envs([("OMPI_CC", "gcc"), ("OSHMEM_CC", "gcc"), ("OMPI_CXX", "g++"), ("OMPI_FC", "gfortran")]);
            // MPICH's Fortran modules need the compiler of their own environment.
            command.envs([("MPICH_CC", "gcc"), ("MPICH_CXX", "g++")]).env("MPICH_FC", self.tool("gfortran"));
        }
        command
    }

    /// A command that starts `ranks` copies of `program`. Arguments added to it go to the program.
    pub fn launch(self, ranks: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.launcher();
        command.arg("-n").arg(ranks.to_string()).arg(program);
        command
    }

    /// As [`Self::launch`], for a program that Debian built with its Open MPI. Later versions keep that ABI.
    pub fn launch_packaged(self, ranks: usize, program: &str) -> Command {
        assert!(self.is_open_mpi());
        let mut command = self.launch(ranks, program);
        command.envs(self.conda_prefix().map(|prefix| ("LD_LIBRARY_PATH", prefix.join("lib"))));
        command
    }

    /// As [`Self::launch`], with `oshrun`.
    pub fn launch_shmem(self, ranks: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.named_launcher("oshrun", JOB_TIMEOUT_SECONDS);
        // Debian's crashes in `shmem_finalize` otherwise, also untraced.
        command.env("OMPI_MCA_osc", "^rdma").arg("-n").arg(ranks.to_string()).arg(program);
        command
    }

    /// Makes CMake find this runtime, and launch it as [`Self::launcher`] does.
    pub fn cmake_options(self) -> [String; 3] {
        assert!(self.is_open_mpi());
        // CMake takes a bare name for a file in the current directory.
        let whole = |name| Path::new("/usr/bin").join(self.tool(name));
        [
            format!("-DMPI_C_COMPILER={}", whole("mpicc").display()),
            format!("-DMPIEXEC_EXECUTABLE={}", whole("mpirun").display()),
            "-DMPIEXEC_PREFLAGS=--allow-run-as-root;--oversubscribe".into(),
        ]
    }

    /// `ctest`, with a timeout and with what keeps its jobs on this machine.
    pub fn ctest(self) -> Command {
        let mut command = Command::new("ctest");
        command.args(["--timeout", JOB_TIMEOUT_SECONDS, "--no-tests=error", "--output-on-failure"]);
        command.envs(self.launcher().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// `mpirun` with the options that keep it on this machine.
    pub fn launcher(self) -> Command {
        self.launcher_with_timeout(JOB_TIMEOUT_SECONDS)
    }

    pub fn launcher_with_timeout(self, seconds: &str) -> Command {
        self.named_launcher("mpirun", seconds)
    }

    fn named_launcher(self, name: &str, seconds: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", seconds]).env("UCX_NET_DEVICES", "lo");
        if self == Self::OpenMpi5 {
            // Its launcher cannot be told to use loopback while another interface exists.
            command.args([
                "unshare",
                "--map-root-user",
                "--net",
                "sh",
                "-c",
                r#"ip link set lo up && exec "$@""#,
                "sh",
            ]);
            // There libfabric sleeps for a second before it gives up.
            command.env("OMPI_MCA_btl", "^ofi");
        }
        command.arg(self.tool(name));
        if self.is_open_mpi() {
            command.args(["--allow-run-as-root", "--oversubscribe"]);
            command.env("OMPI_MCA_orte_top_session_dir", own_session_directory());
            // These are for other hardware, and their libraries sleep for a fifth of a second when they are loaded.
            command.env("OMPI_MCA_mtl", "^ofi,psm,psm2");
            command.envs([("OMPI_MCA_btl_tcp_if_include", "lo"), ("OMPI_MCA_oob_tcp_if_include", "lo")]);
        } else {
            command.args(["-iface", "lo", "-hosts", "127.0.0.1", "-launcher", "fork"]);
            // With more than two ranks and UCX's TCP, Debian's MPICH may hang in `MPI_Finalize`, also untraced.
            command.env("UCX_TLS", "sm,self");
            // The ranks then give up their core while they wait.
            command.env("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1");
            command.env("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "1000");
        }
        command
    }
}
