//! A job as an OTF2 archive. One replay finds what lies whole in it, and a second writes it, a few ranks at a time.

mod archive;
mod definitions;
mod events;
mod kinds;
mod library;
mod selection;
mod track;

use std::{
    fs, io,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use archive::Archive;
use definitions::{Definitions, Location};
use events::Events;
use library::Otf2;
use selection::Selection;
use track::Track;

use super::staging::put_in_place;
use crate::{
    error::Error,
    job::{Job, Progress, Rank, Window, excerpt},
    replay::replay_sample,
};

pub const ANCHOR: &str = "traces.otf2";
/// The anchor comes last, so that nobody opens half an archive.
const NAMES: [&str; 3] = ["traces", "traces.def", ANCHOR];

pub struct Written {
    pub events: u64,
    pub messages: u64,
}

/// What the ranks share.
struct Output {
    /// With its first failure.
    archive: Mutex<(Archive, io::Result<()>)>,
    definitions: Mutex<Definitions>,
}

impl Output {
    fn with_archive(&self, act: impl FnOnce(&mut Archive) -> io::Result<()>) {
        let (archive, result) = &mut *self.archive.lock().unwrap_or_else(PoisonError::into_inner);
        if result.is_ok() {
            *result = act(archive);
        }
    }

    fn definitions(&self) -> MutexGuard<'_, Definitions> {
        self.definitions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn write_archive(job: &Job, selection: &Selection, archive: Archive) -> io::Result<Written> {
    let output = Output { archive: Mutex::new((archive, Ok(()))), definitions: Mutex::default() };
    let members = Vec::from_iter(job.members.iter().filter(|it| selection.ranks[it.rank.0 as usize]));
    let ranks = replay_sample(job, &members, 1, |member| Events::new(job, member, selection, &output));
    let messages = ranks.into_iter().map(|it| it.messages).sum();
    // Communicators name their members' locations, so every rank has one.
    for rank in (0..job.size).filter(|&rank| !selection.ranks[rank as usize]) {
        let location =
            Location { id: Location::id(Rank(rank), 0), name: "Thread 0".into(), is_stream: false, events: 0 };
        Track::new(&output, selection.window, location).finish(selection.window.end);
    }
    let definitions = std::mem::take(&mut *output.definitions());
    let events = definitions.locations.iter().map(|it| it.events).sum();
    let (mut archive, result) = output.archive.into_inner().unwrap_or_else(PoisonError::into_inner);
    result?;
    definitions.write(job, selection.window, &mut archive)?;
    archive.close().map(|()| Written { events, messages })
}

/// An earlier export of ours is replaced, and nothing else.
fn refuse_to_lose_files(dir: &Path) -> io::Result<()> {
    let is_ours = || fs::read(dir.join(ANCHOR)).is_ok_and(|anchor| anchor.windows(10).any(|it| it == b"commtrace\0"));
    match NAMES.into_iter().find(|name| dir.join(name).exists()) {
        Some(name) if !is_ours() => {
            Err(io::Error::other(format!("its {name} is not from commtrace, and would be lost")))
        }
        _ => Ok(()),
    }
}

pub fn write(
    job: &Job,
    ranks: &dyn Fn(u32) -> bool,
    window: Window,
    dir: &Path,
    progress: Progress,
) -> Result<Written, Error> {
    let (otf2, (ranks, window), is_new) = (Otf2::load()?, excerpt(job, ranks, window)?, !dir.exists());
    let write = || {
        if is_new { fs::create_dir(dir) } else { refuse_to_lose_files(dir) }?;
        let staging = tempfile::Builder::new().prefix(".commtrace-").tempdir_in(dir)?;
        let selection = Selection::of(job, ranks, window, progress);
        let written = write_archive(job, &selection, Archive::create(otf2, staging.path(), job.size)?)?;
        put_in_place(staging.path(), dir, &NAMES).map(|()| written)
    };
    let written = write();
    let _ = (is_new && written.is_err()).then(|| fs::remove_dir(dir));
    job.sources.store();
    written.map_err(|error| Error::Unwritable(dir.into(), error))
}
