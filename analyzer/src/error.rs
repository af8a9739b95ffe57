//! What stops a trace from being read at all. Damage to part of one is a note in the report instead.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Unwritable(PathBuf, io::Error),
    #[error(
        "{} is empty: the job recorded nothing, most likely because it is linked statically, made no traced call, \
         or did not get LD_PRELOAD from its launcher",
        .0.display()
    )]
    Empty(PathBuf),
    #[error("{} holds no commtrace trace", .0.display())]
    Foreign(PathBuf),
    #[error("{} is too damaged to read: no process's description is left", .0.display())]
    Ruined(PathBuf),
    #[error(
        "{} has format version {}, but this commtrace reads up to version {}; use a newer commtrace",
        .0.display(), .1, commtrace_format::VERSION
    )]
    NewerVersion(PathBuf, u16),
    #[error("there is no attempt {asked}: this trace has {available}")]
    NoSuchAttempt { asked: usize, available: usize },
    #[error("no attempt fits the options; this trace has {0}")]
    NoAttemptFits(String),
    #[error("the job has {0} ranks, and commtrace reads at most {1}")]
    TooManyRanks(u64, u32),
    #[error("{} {}", .0.display(), .1)]
    BadDataset(PathBuf, String),
    #[error("{0}")]
    EmptySelection(String),
    #[error("nothing can be predicted: {0}")]
    Unpredictable(String),
    #[error(
        "--format otf2 needs libotf2, version 3. Install the package libopen-trace-format2-10 on Debian and Ubuntu, or otf2 on \
         Fedora, with conda or with Spack; LD_LIBRARY_PATH may name its directory"
    )]
    NoOtf2,
    #[error("a scratch file failed: {0}; TMPDIR says where that goes")]
    Scratch(io::Error),
    #[error("the running job dropped a part of its trace while that was read; try again")]
    Changed,
    #[error("{} has other files here than on the first worker's node; all workers must see one file system", .0.display())]
    NotShared(PathBuf),
    #[error("worker {0}: {1}")]
    OfWorker(usize, String),
}
