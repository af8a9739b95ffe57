//! A job as Parquet tables. Each worker writes a few files of each, as it reads, and the tables are put in place last.

mod file;
mod row_builder;
mod schema;

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use commtrace_format::Layer;
use file::{Row, TableFile};
use rayon::prelude::*;
use row_builder::RowBuilder;
use schema::{CallRow, Caller, CollectiveRow, MessageRow, RankRow, Side};

use super::staging::put_in_place;
use crate::{
    error::Error,
    job::{Job, Progress, Rank, Span, Window, excerpt},
    ops::End,
    replay::{MessageSink, replay_in_rounds},
};

pub const NAMES: [&str; 4] = [CallRow::TABLE, MessageRow::TABLE, CollectiveRow::TABLE, RankRow::TABLE];

/// Each holds rows of its own in memory.
const MAX_PARTS_PER_WORKER: usize = 8;

#[derive(Default)]
struct Messages(Vec<MessageRow>);

impl MessageSink for Messages {
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        let side = |rank, end: &End| Side { rank, thread: end.location, call: end.call };
        let (tag, bytes) = (send.tag, send.bytes);
        self.0.push(MessageRow { layer, send: side(from, send), receive: side(to, receive), tag, bytes });
    }
}

/// A file of each table. Its calls, collectives and ranks are of one range of ranks.
struct Part {
    calls: TableFile<CallRow>,
    messages: TableFile<MessageRow>,
    collectives: TableFile<CollectiveRow>,
    ranks: TableFile<RankRow>,
}

impl Part {
    fn create(dir: &Path, number: usize) -> io::Result<Self> {
        let name = format!("part-{number:05}.parquet");
        Ok(Self {
            calls: TableFile::create(dir, &name)?,
            messages: TableFile::create(dir, &name)?,
            collectives: TableFile::create(dir, &name)?,
            ranks: TableFile::create(dir, &name)?,
        })
    }

    fn write_if_full(&mut self) -> io::Result<()> {
        self.calls.write_if_full().and(self.messages.write_if_full()).and(self.collectives.write_if_full())
    }

    fn finish(self) -> io::Result<[u64; 4]> {
        Ok([self.calls.finish()?, self.messages.finish()?, self.collectives.finish()?, self.ranks.finish()?])
    }
}

/// Returns the number of rows in each of [`NAMES`].
pub fn write(
    job: &Job,
    ranks: &dyn Fn(u32) -> bool,
    window: Window,
    dir: &Path,
    progress: Progress,
) -> Result<[u64; 4], Error> {
    let (team, (chosen, window)) = (&job.team, excerpt(job, ranks, window)?);
    let (is_new, unwritable) = (!dir.exists(), |error| Error::Unwritable(dir.into(), error));
    let staging = PathBuf::from(team.broadcast(|| prepare(dir).map(OsString::from).map_err(unwritable))?);
    let rows = write_parts(job, &chosen, window, &staging, progress, &unwritable).and_then(|own| {
        team.broadcast(|| put_in_place(&staging, dir, &NAMES).map_err(unwritable))?;
        let parts = team.allgather(own).concat();
        Ok(std::array::from_fn(|table| parts.iter().map(|rows| rows[table]).sum()))
    });
    if team.is_first() {
        let _ = fs::remove_dir_all(staging);
        let _ = (is_new && rows.is_err()).then(|| fs::remove_dir(dir));
        job.sources.store();
    }
    rows
}

/// Makes a directory inside `dir` for the new tables.
fn prepare(dir: &Path) -> io::Result<PathBuf> {
    if !dir.exists() {
        fs::create_dir(dir)?;
    }
    for table in NAMES.map(|name| dir.join(name)).into_iter().filter(|table| table.exists()) {
        let is_ours = |name: &str| name.starts_with("part-") && name.ends_with(".parquet");
        if !fs::read_dir(&table)?.flatten().all(|file| file.file_name().to_str().is_some_and(is_ours)) {
            return Err(io::Error::other(format!("{} holds other files than a table's", table.display())));
        }
    }
    let staging = tempfile::Builder::new().prefix(".commtrace-").tempdir_in(dir)?;
    NAMES.into_iter().try_for_each(|name| fs::create_dir(staging.path().join(name)))?;
    Ok(staging.keep())
}

fn write_parts(
    job: &Job,
    chosen: &[bool],
    window: Span,
    staging: &Path,
    progress: Progress,
    unwritable: &dyn Fn(io::Error) -> Error,
) -> Result<Vec<[u64; 4]>, Error> {
    let members = job.team.share(job.members.len()).len();
    let count = rayon::current_num_threads().min(MAX_PARTS_PER_WORKER).min(members).max(1);
    let first: usize = job.team.allgather(count)[..job.team.worker()].iter().sum();
    let parts = (first..first + count).map(|number| Part::create(staging, number)).collect::<io::Result<Vec<_>>>();
    let mut parts = job.team.agree(parts.map_err(unwritable))?;

    let is_wanted = |rank: Rank, span: Span| chosen[rank.0 as usize] && span.overlaps(window);
    // After a failure it goes on matching, since the other workers wait for that.
    let mut written = Ok(());
    let mut take_rows = |builders: &mut dyn Iterator<Item = &mut RowBuilder>,
                         sinks: &mut dyn Iterator<Item = &mut Messages>| {
        for (index, builder) in builders.enumerate() {
            let Part { calls, collectives, .. } = &mut parts[index * count / members];
            let is_kept = |caller: &Caller, span| written.is_ok() && is_wanted(caller.rank, span);
            calls.pending.extend(builder.calls.drain(..).filter(|it| is_kept(&it.caller, it.span)));
            let span = |it: &CollectiveRow| Span { begin: it.begin, end: it.end.unwrap_or(it.begin) };
            collectives.pending.extend(builder.collectives.drain(..).filter(|it| is_kept(&it.caller, span(it))));
        }
        for (index, Messages(rows)) in sinks.enumerate() {
            let has_end = |it: &MessageRow| [it.send, it.receive].iter().any(|side| is_wanted(side.rank, side.call));
            parts[index % count].messages.pending.extend(rows.drain(..).filter(|it| written.is_ok() && has_end(it)));
        }
        if written.is_ok() {
            written = parts.par_iter_mut().try_for_each(Part::write_if_full);
        }
    };
    let new_builder = |member| RowBuilder::new(job, member);
    let mut replayed = replay_in_rounds(job, &job.team, progress, new_builder, Messages::default, |replayer| {
        let (mut builders, mut sinks) = replayer.watchers();
        take_rows(&mut builders, &mut sinks)
    });
    take_rows(&mut replayed.observers.iter_mut(), &mut replayed.sinks.iter_mut());
    for (index, row) in replayed.observers.iter().map(RowBuilder::rank_row).enumerate() {
        parts[index * count / members].ranks.pending.extend(Some(row).filter(|row| chosen[row.rank.0 as usize]));
    }
    job.team.agree(
        written.and_then(|()| parts.into_par_iter().map(Part::finish).collect::<io::Result<_>>()).map_err(unwritable),
    )
}
