//! Writes a job in other forms.

pub mod insight;
mod pack;
pub mod page;
mod perfetto;
pub mod tables;

use std::{
    fs::{self, File},
    io,
    path::Path,
};

pub use pack::pack;
pub use perfetto::{PerfettoOptions, PerfettoSummary, write_perfetto};

use crate::{Error, trace::is_trace_file};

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

/// Writes a file under another name first, so that a failure leaves nothing half-written.
pub(crate) fn write_whole<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, Error> {
    let attempt = || {
        // A pipe or a device such as /dev/stdout must be written to, not replaced.
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return write(&mut File::create(path)?);
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::metadata(directory)?;
        // Made as any file is, so that its permissions follow the umask.
        let mut scratch =
            tempfile::Builder::new().prefix(".commtrace-").make_in(directory, |name| File::create_new(name))?;
        // What the user has made private stays so.
        if let Ok(old) = fs::metadata(path) {
            let _ = scratch.as_file().set_permissions(old.permissions());
        }
        let result = write(scratch.as_file_mut())?;
        scratch.persist(path)?;
        Ok(result)
    };
    attempt().map_err(|error| Error::Unwritable(path.into(), error))
}
