//! The MPI libraries and launchers on this machine.

use std::{
    collections::HashSet,
    env, fmt, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use commtrace_settings::command_line::{LAUNCHERS, file_name, is_executable};
use object::{Object, ObjectSymbol, ReadCache};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abi {
    Standard,
    OpenMpi,
    Mpich,
    Unknown,
}

impl fmt::Display for Abi {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Standard => "MPI-5 standard ABI",
            Self::OpenMpi => "Open MPI ABI",
            Self::Mpich => "MPICH ABI",
            Self::Unknown => "unknown ABI",
        })
    }
}

pub struct MpiLibrary {
    pub path: PathBuf,
    pub abi: Abi,
}

impl MpiLibrary {
    /// Reads the file's symbols, and gives `None` unless it implements MPI.
    pub fn at(path: &Path) -> Option<Self> {
        let data = ReadCache::new(fs::File::open(path).ok()?);
        let file = object::File::parse(&data).ok()?;
        let defines = |name| file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
        if !defines("PMPI_Init") {
            return None;
        }
        // The preloaded library asks `MPI_Abi_get_version`. We run nothing, and go by the name that MPI 5 prescribes.
        let abi = match () {
            () if file_name(path.as_ref()).starts_with("libmpi_abi.") => Abi::Standard,
            () if defines("ompi_mpi_comm_world") => Abi::OpenMpi,
            () if defines("MPIR_Dup_fn") => Abi::Mpich,
            () => Abi::Unknown,
        };
        Some(Self { path: path.into(), abi })
    }
}

/// Those on `LD_LIBRARY_PATH`, beside the commands on `PATH`, and in the system's directories.
pub fn libraries() -> Vec<MpiLibrary> {
    let prefixes = directories("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let beside =
        prefixes.chain(["/usr".into()]).flat_map(|prefix| ["lib", "lib64", &multiarch].map(|lib| prefix.join(lib)));
    let dirs = directories("LD_LIBRARY_PATH").into_iter().chain(beside);
    let files = distinct_files(dirs, |name| name.starts_with("libmpi") && name.contains(".so."));
    files.iter().filter_map(|file| MpiLibrary::at(file)).collect()
}

pub struct Launcher {
    pub path: PathBuf,
    pub version: Option<String>,
}

/// Those on `PATH`, each under the first of its names.
pub fn launchers() -> Vec<Launcher> {
    let named = |launcher: &'static str| move |name: &str| name.split('.').next() == Some(launcher);
    let mut seen = HashSet::new();
    let files = LAUNCHERS.into_iter().flat_map(|launcher| distinct_files(directories("PATH"), named(launcher)));
    let files = files.filter(|file| is_executable(file) && seen.insert(file.canonicalize().ok()));
    files.map(|path| Launcher { version: version(&path), path }).collect()
}

fn version(launcher: &Path) -> Option<String> {
    let output = Command::new("timeout").arg("10").arg(launcher).arg("--version").stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    match text.lines().find_map(|line| line.trim().strip_prefix("Version:")) {
        Some(version) => Some(format!("Hydra {}", version.trim())),
        None => text.lines().next().filter(|_| output.status.success()).map(String::from),
    }
}

fn directories(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}

/// The files whose names are `wanted`, without further links to the same file.
fn distinct_files(dirs: impl IntoIterator<Item = PathBuf>, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for dir in dirs {
        let mut files: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.retain(|file| wanted(&file_name(file.as_ref())));
        files.sort();
        found.extend(files.into_iter().filter(|file| file.canonicalize().is_ok_and(|real| seen.insert(real))));
    }
    found
}
