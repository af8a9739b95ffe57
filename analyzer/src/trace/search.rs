//! Finds the trace that a verb means when it is given none.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use commtrace_format::FILE_EXTENSION;

/// Deep enough for `runs/monday/trace`, and shallow enough to be quick in a home directory.
const MAX_DEPTH: usize = 3;

/// The directory at or under `root` whose job wrote last.
pub fn newest_under(root: &Path) -> Option<PathBuf> {
    newest(root, 0).map(|(_, directory)| directory)
}

fn newest(directory: &Path, depth: usize) -> Option<(SystemTime, PathBuf)> {
    let entries = fs::read_dir(directory).ok()?.flatten();
    let candidates =
        entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).filter_map(|entry| {
            if entry.file_type().ok()?.is_dir() {
                return (depth < MAX_DEPTH).then(|| newest(&entry.path(), depth + 1))?;
            }
            let is_trace = entry.path().extension().is_some_and(|extension| extension == FILE_EXTENSION);
            is_trace.then(|| Some((entry.metadata().ok()?.modified().ok()?, directory.to_owned())))?
        });
    candidates.max()
}
