//! What a program's file says about whether it can be traced. The program is never run.

use std::{
    fs::{File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use commtrace_settings::forward::PRELOAD;
use nix::{
    sys::stat::Mode,
    unistd::{getgid, getuid},
};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache};

use super::{
    embedded::LIBRARY,
    runtime::{Abi, MpiLibrary},
};

const OTHER_LIBRARIES: [(&str, &str); 4] =
    [("libucp", "UCX"), ("libnccl.", "NCCL"), ("librccl.", "RCCL"), ("libhccl.", "HCCL")];

pub const STATIC_NCCL: &str = "has NCCL linked in statically, where its calls cannot be caught; set \
    NCCL_PROFILER_PLUGIN=libcommtrace.so to record its kernels";

pub enum Program {
    Script,
    Binary(Binary),
}

pub struct Binary {
    /// The MPI that it is linked to, directly or through another library.
    pub mpi: Option<MpiLibrary>,
    /// The other libraries that can be traced, by name.
    pub others: Vec<(&'static str, PathBuf)>,
    pub has_static_nccl: bool,
    pub has_source_lines: bool,
    /// What stops tracing, each as the rest of a sentence that starts with the program's name.
    pub obstacles: Vec<String>,
}

impl Program {
    pub fn inspect(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = path.metadata().with_context(unreadable)?;
        ensure!(metadata.is_file(), "{} is not a program", path.display());
        let mut file = File::open(path).with_context(unreadable)?;
        let mut magic = [0; 2];
        if file.read_exact(&mut magic).is_ok() && magic == *b"#!" {
            return Ok(Self::Script);
        }
        let data = ReadCache::new(file);
        let elf = object::File::parse(&data).ok();
        let elf = elf.filter(|elf| matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic));
        let elf = elf.with_context(|| format!("{} is neither a Linux program nor a script", path.display()))?;

        let has_source_lines = [".debug_line", ".zdebug_line"].iter().any(|name| elf.section_by_name(name).is_some());
        let defines = |name| {
            elf.symbols().chain(elf.dynamic_symbols()).any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
        };
        let has_static_nccl = defines("ncclGetUniqueId");
        let mut binary =
            Binary { mpi: None, others: Vec::new(), has_static_nccl, has_source_lines, obstacles: Vec::new() };
        let ours = object::File::parse(LIBRARY)?.architecture();
        let loader =
            elf.section_by_name(".interp").and_then(|section| section.data().ok()).map(String::from_utf8_lossy);
        if elf.architecture() != ours {
            let theirs = elf.architecture();
            binary.obstacles.push(format!(
                "is built for {theirs:?} and this commtrace for {ours:?}; build commtrace on a machine that runs it"
            ));
        } else if loader.is_none() && elf.dynamic_symbols().all(|symbol| !symbol.is_undefined() || symbol.is_weak()) {
            binary
                .obstacles
                .push("is statically linked, so nothing can be preloaded into it; link it dynamically".into());
        } else if loader.is_some_and(|loader| loader.contains("musl")) && !cfg!(target_env = "musl") {
            binary.obstacles.push("uses musl, and commtrace's library needs glibc; build it against glibc".into());
        } else {
            // A linked-in PMPI tool defines only `MPI_Init`, and we catch its calls to `PMPI_Init`.
            if defines("PMPI_Init") {
                binary.obstacles.push(
                    "has MPI linked in statically, where its calls cannot be caught; link it to the shared MPI library"
                        .into(),
                );
            }
            binary.inspect_libraries(path)?;
        }
        if changes_identity(&metadata) {
            binary
                .obstacles
                .push("is setuid or setgid, so the loader ignores LD_PRELOAD; trace a copy without that bit".into());
        }
        Ok(Self::Binary(binary))
    }
}

impl Binary {
    pub fn is_linked_to_runtime(&self) -> bool {
        self.mpi.is_some() || !self.others.is_empty() || self.has_static_nccl
    }

    fn inspect_libraries(&mut self, program: &Path) -> Result<()> {
        // ldd has the system's loader list the libraries, and starts neither the program nor a loader that it names.
        let mut ldd = Command::new("ldd");
        ldd.arg(path::absolute(program)?).env_remove(PRELOAD).env("LC_ALL", "C").stdin(Stdio::null());
        let listing = ldd.output().context("cannot run ldd")?.stdout;
        for line in String::from_utf8_lossy(&listing).lines().map(str::trim) {
            // A library that was linked by its path has no arrow.
            let by_path = || line.rsplit_once('/').map(|(_, name)| (name, line)).filter(|_| line.starts_with('/'));
            let Some((name, place)) = line.split_once(" => ").or_else(by_path) else { continue };
            let other = OTHER_LIBRARIES.iter().find(|(file, _)| name.starts_with(file));
            match (place.rsplit_once(" (0x"), other) {
                (Some((path, _)), Some((_, library))) => self.others.push((library, path.into())),
                (Some((path, _)), None) => self.mpi = self.mpi.take().or_else(|| MpiLibrary::at(&PathBuf::from(path))),
                (None, _) => {
                    self.obstacles.push(format!("needs {name}, which the loader does not find; check LD_LIBRARY_PATH"))
                }
            }
        }
        if let Some(MpiLibrary { path, abi: Abi::Unknown }) = &self.mpi {
            self.obstacles.push(format!("uses {}, an MPI whose ABI commtrace does not know", path.display()));
        }
        Ok(())
    }
}

fn changes_identity(file: &Metadata) -> bool {
    let mode = Mode::from_bits_truncate(file.mode());
    mode.contains(Mode::S_ISUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::S_ISGID) && file.gid() != getgid().as_raw()
}
