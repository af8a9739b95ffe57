//! Exports a job: as a timeline, a task graph, tables, OTF2, the viewer's pages or one packed file.

pub(crate) mod insight;
pub mod otf2;
mod pack;
pub mod page;
pub mod parquet;
mod perfetto;
mod staging;

use std::{fs::File, io, path::Path};

pub(crate) use insight::Dataset;
pub use pack::pack;
pub use perfetto::{Answers, PerfettoOptions, PerfettoSummary, write_perfetto};

use crate::{error::Error, files::write_whole, trace::is_trace_file};

/// Writes the file that the user named, unless that is a trace.
pub fn write_export<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, Error> {
    refuse_to_lose_trace(path, || false)?;
    write_through_links(path, write)
}

fn refuse_to_lose_trace(path: &Path, is_superseded: impl FnOnce() -> bool) -> Result<(), Error> {
    if path.is_file() && is_trace_file(path) && !is_superseded() {
        let why = "it holds a trace, which would be lost; remove it, or name another file";
        return Err(Error::Unwritable(path.into(), io::Error::other(why)));
    }
    Ok(())
}

fn write_through_links<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, Error> {
    match path.is_symlink().then(|| path.canonicalize()) {
        None => write_whole(path, write),
        Some(Ok(target)) => write_whole(&target, write),
        // It leads to a pipe, or to no file yet.
        Some(Err(_)) => File::create(path)
            .and_then(|mut file| write(&mut file))
            .map_err(|error| Error::Unwritable(path.into(), error)),
    }
}
