//! Writes a file whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use crate::error::Error;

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
