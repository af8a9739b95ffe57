//! Finds traces in a tree of directories.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use commtrace_format::FILE_EXTENSION;

use crate::export::Dataset;

pub const PACK_EXTENSION: &str = "ctpack";

/// Deep enough for `runs/monday/trace`, and shallow enough to be quick in a home directory.
const MAX_DEPTH: usize = 3;
/// Under a directory that the user names. Enough for a cluster, a user, a date, a job and a step.
pub const MAX_DEPTH_OF_LISTS: usize = 6;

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

/// The traces, packed traces and datasets at or under `root`. A link to one is found, but nothing beneath a link is.
pub fn traces_under(root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if root.is_dir() {
        collect(root, 0, if root == "." { MAX_DEPTH } else { MAX_DEPTH_OF_LISTS }, &mut found)
    } else {
        found.push(root.into())
    }
    found
}

fn collect(directory: &Path, depth: usize, max_depth: usize, found: &mut Vec<PathBuf>) {
    let entries: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().collect();
    let has = |entry: &fs::DirEntry, extension| entry.path().extension().is_some_and(|it| it == extension);
    // Many a directory has a manifest.json that is no dataset's.
    let is_dataset = Dataset::is_at(directory) && (depth == 0 || directory.join("graph").is_dir());
    if is_dataset || entries.iter().any(|entry| has(entry, FILE_EXTENSION)) {
        found.push(directory.into());
    }
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() && depth < max_depth => collect(&entry.path(), depth + 1, max_depth, found),
            Ok(_) if has(entry, PACK_EXTENSION) && entry.path().is_file() => found.push(entry.path()),
            Ok(kind) if kind.is_symlink() && depth < max_depth => collect(&entry.path(), depth + 1, depth + 1, found),
            _ => {}
        }
    }
}
