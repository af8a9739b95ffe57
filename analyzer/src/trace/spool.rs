//! Fetches what a process in network mode still has on its node, where that node is this one.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use commtrace_format::{ClockSample, Definition, FILE_EXTENSION, Milestone, ProcessId};
use commtrace_settings::FreeSpace;

use super::{Contents, Scanned, scan::is_named_as_buffer, scan_path};
use crate::team::Team;

/// Scans the spool. A dead process's files are first moved into the trace directory, if they fit there.
pub(crate) fn collect(id: ProcessId, contents: &Contents) -> Vec<Scanned> {
    let Some(spool) = spool_of(id, contents) else { return Vec::new() };
    let Ok(entries) = fs::read_dir(&spool) else { return Vec::new() };
    let files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    let directory = contents.files.first().and_then(|file| file.parent());
    if let Some(directory) = directory.filter(|directory| is_dead(&files) && has_space_for(directory, &files))
        && let Ok(moved) = move_files(id, &files, directory)
    {
        files.iter().for_each(|file| drop(fs::remove_file(file)));
        let _ = fs::remove_dir(spool);
        return moved.iter().flat_map(|file| scan_path(&Team::default(), file)).flatten().collect();
    }
    let mut scanned = scan_path(&Team::default(), &spool).unwrap_or_default();
    let mut collected = Scanned::default();
    collected.processes.entry(id).or_default().definitions.push(collected_mark());
    scanned.extend((!scanned.is_empty()).then_some(collected));
    scanned
}

/// Only a directory that is named after the process is touched, whatever the trace says.
fn spool_of(id: ProcessId, contents: &Contents) -> Option<PathBuf> {
    let spool = contents.description()?.spool.as_ref()?;
    let path = PathBuf::from(String::from_utf8_lossy(&spool.directory).as_ref());
    path.ends_with(format!("commtrace-{:016x}", id.0)).then_some(path)
}

/// A process holds a lock on each of its buffers for as long as it lives. One that has none is starting or exiting.
fn is_dead(files: &[PathBuf]) -> bool {
    let mut buffers = files.iter().filter(|file| is_named_as_buffer(file)).peekable();
    buffers.peek().is_some() && buffers.all(|file| File::open(file).is_ok_and(|file| file.try_lock().is_ok()))
}

fn has_space_for(directory: &Path, files: &[PathBuf]) -> bool {
    let length: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
    length <= FreeSpace::of(directory).for_output()
}

fn collected_mark() -> Definition {
    Definition::Milestone(Milestone::SpoolCollected, ClockSample::default())
}

fn move_files(id: ProcessId, files: &[PathBuf], directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let in_directory = |name: &str| directory.join(format!("collected-{:016x}-{name}", id.0));
    let mut moved: Vec<_> =
        files.iter().map(|file| in_directory(&file.file_name().unwrap_or_default().to_string_lossy())).collect();
    let (mark_path, mut mark) = (in_directory(&format!("all.{FILE_EXTENSION}")), Vec::new());
    collected_mark().write(id, &mut mark);
    for (file, copy) in files.iter().zip(&moved) {
        // Half a copy would read as damage. Another reader may have moved the file, and then the copy is that one's.
        fs::copy(file, copy).inspect_err(|_| drop(file.exists().then(|| fs::remove_file(copy))))?;
    }
    fs::write(&mark_path, mark).inspect_err(|_| drop(fs::remove_file(&mark_path)))?;
    moved.push(mark_path);
    Ok(moved)
}
