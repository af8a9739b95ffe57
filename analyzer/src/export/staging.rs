//! Puts an export of several files in place, once all of them have been written.

use std::{fs, io, path::Path};

/// All old files go before any new one comes, so that a kill leaves no mix. After a failure they are put back.
pub(super) fn put_in_place(staging: &Path, dir: &Path, names: &[&str]) -> io::Result<()> {
    let old = names.iter().filter(|name| dir.join(name).exists());
    let old = old.map(|name| (dir.join(name), staging.join(format!("old-{name}"))));
    let moves = Vec::from_iter(old.chain(names.iter().map(|name| (staging.join(name), dir.join(name)))));
    for (done, (from, to)) in moves.iter().enumerate() {
        fs::rename(from, to)
            .inspect_err(|_| moves[..done].iter().rev().for_each(|(from, to)| drop(fs::rename(to, from))))?;
    }
    Ok(())
}
