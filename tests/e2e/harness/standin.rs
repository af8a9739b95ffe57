//! Jobs on the test double of NCCL, RCCL and HCCL.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use super::{cache::compiled, compile_without_mpi, repository};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Nccl,
    Rccl,
    Hccl,
}

/// Where `scripts/setup` puts what it does not install on the system.
pub fn tools() -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("commtrace-dev")
}

/// The header and the library of NVIDIA's wheel.
pub fn real_nccl() -> PathBuf {
    tools().join("nccl/nvidia/nccl")
}

pub fn includes() -> [String; 3] {
    let standin = repository().join("tests/standin");
    [real_nccl().join("include"), standin.join("cuda"), standin].map(|dir| format!("-I{}", dir.display()))
}

/// The test double's sources, with those of a front.
pub fn sources(front: &str) -> [PathBuf; 5] {
    ["stream.c", "core.c", "profiler.c", "timers.c", front].map(|name| repository().join("tests/standin").join(name))
}

/// Debian's Python, or in the extended suite conda-forge's of each version that is supported.
pub fn pythons() -> Vec<PathBuf> {
    match super::mpi::conda_root() {
        None => vec!["/usr/bin/python3".into()],
        Some(_) => ["3.10", "3.11", "3.12", "3.13", "3.14"].map(conda_python).into(),
    }
}

pub fn conda_python(version: &str) -> PathBuf {
    super::mpi::conda_root().unwrap().join(format!("python-{version}/bin/python"))
}

impl Library {
    pub fn layer(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn path(self) -> &'static Path {
        static BUILT: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
        BUILT[self as usize].get_or_init(|| {
            let (front, flags): (_, &[_]) = match self {
                Self::Nccl => ("nccl.c", &[]),
                Self::Rccl => ("nccl.c", &["-DRCCL", "-DDEFAULT_PLUGIN=\"librccl-profiler.so\""]),
                Self::Hccl => ("hccl.c", &["-DWITHOUT_PROFILER", "-Wno-unused-function"]),
            };
            let mut gcc = Command::new("gcc");
            gcc.args(["-shared", "-fPIC", "-g", "-O1", "-Wall", "-Werror", "-pthread"]).args(includes()).args(flags);
            compiled(gcc.args(sources(front)), &format!("lib{}.so", self.layer()))
        })
    }

    pub fn flags(self) -> Vec<String> {
        let own = ["-g".into(), "-O1".into(), format!("-D{self:?}").to_uppercase(), self.path().display().to_string()];
        includes().into_iter().chain(own).collect()
    }

    /// Builds `tests/programs/gpu/SOURCE` into `dir`.
    pub fn compile(self, source: &str, dir: &Path) -> PathBuf {
        compile_without_mpi(&format!("gpu/{source}"), &self.flags().iter().map(String::as_str).collect::<Vec<_>>(), dir)
    }
}

/// Starts the `processes` of `program` in its own directory, under a timeout. Arguments added to it go to the program.
pub fn launch(program: &Path, processes: std::ops::Range<usize>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "120"]).arg(repository().join("tests/programs/gpu/launch"));
    command.args([processes.start, processes.len()].map(|number| number.to_string())).arg(program);
    command.current_dir(program.parent().unwrap());
    command
}

/// What torchrun tells its workers, but for the rank.
pub fn torchrun(size: usize, restarts: u32) -> [(&'static str, String); 5] {
    let fixed = [("TORCHELASTIC_RUN_ID", "none"), ("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500")];
    let [run, host, port] = fixed.map(|(name, value)| (name, value.into()));
    [run, host, port, ("WORLD_SIZE", size.to_string()), ("TORCHELASTIC_RESTART_COUNT", restarts.to_string())]
}
