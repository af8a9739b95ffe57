//! One merged Perfetto timeline. `docs/export.md` says what is in it.

mod arguments;
mod proto;
mod rows;
mod samples;
mod selection;
mod sequence;
mod streams;
mod timeline;
mod tracks;
mod waits;
mod wire;

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use commtrace_format::Layer;
use proto::{EventType, Value};
use selection::Selection;
use sequence::{Label, Output, Sequence, Table};
use timeline::Timeline;
use tracks::Track;
use waits::Waits;

use super::write_export;
use crate::{
    check::Finding,
    error::Error,
    job::{Conclusion, Job, Member, Nanos, Outcome, Progress, Rank, Span, Window, excerpt},
    ops::End,
    replay::MessageSink,
    units::{name_ranks, sum},
    waits::{Waited, Waiting},
};

pub struct PerfettoOptions<'a> {
    pub ranks: &'a dyn Fn(u32) -> bool,
    pub window: Window,
    pub max_slices: Option<u64>,
    /// A file that would be longer is not written, and the error is of the kind `FileTooLarge`.
    pub max_bytes: Option<u64>,
    pub findings: &'a [Finding],
}

#[derive(Debug)]
pub struct PerfettoSummary {
    pub slices: u64,
    pub arrows: u64,
    /// Calls that have no slice of their own, and the duration below which that is so.
    pub merged_calls: u64,
    pub shortest: Duration,
    pub window: std::ops::Range<Duration>,
}

/// The last is the job's outcome, unless it is the only attempt and has finished.
fn write_findings(root: &mut Sequence, job: &Job, findings: &[Finding], window: Span) {
    let conclusion = Conclusion::of(job, &|_, _| {});
    let has_outcome = conclusion.outcome != Outcome::Finished || conclusion.which_attempt().is_some();
    if has_outcome || !findings.is_empty() {
        root.declare(tracks::findings());
    }
    // Each has a nanosecond of its own, or Perfetto would nest them.
    let place = |time: Nanos, index: usize| time.clamp(window.begin, window.end).plus(index as u64);
    for (index, finding) in findings.iter().enumerate() {
        let label = root.label("finding", finding.kind.into());
        root.annotate_text("message", &finding.message);
        root.annotate_text("culprits", &name_ranks(&Vec::from_iter(finding.culprits.iter().copied())));
        root.labelled(EventType::Instant, tracks::FINDINGS, label, place(finding.time, index));
    }
    if has_outcome {
        let label = root.label("outcome", conclusion.outcome.into());
        root.annotate_text("message", &conclusion.verdict);
        root.annotate_text("attempt", &format!("{} of {}", conclusion.attempt, conclusion.attempts.len()));
        root.labelled(EventType::Instant, tracks::FINDINGS, label, place(job.end(), findings.len()));
    }
}

pub fn write_perfetto(
    job: &Job,
    options: &PerfettoOptions,
    path: &Path,
    progress: Progress,
) -> Result<PerfettoSummary, Error> {
    let job_end = job.end();
    let (ranks, window) = excerpt(job, options.ranks, options.window)?;
    let mut selection =
        Selection { ranks, window, shortest_ns: 0, summary_ns: 0, max_waits: u64::MAX, max_legs: u64::MAX };
    let summary = write_export(path, |file| {
        if let Some(budget) = options.max_slices {
            selection.fit(job, budget, progress);
        }
        let mut file = Bounded { file, capacity: options.max_bytes.unwrap_or(u64::MAX) };
        let (selection, output) = (&selection, Output::new(&mut file, job.members.len()));
        let mut root = Sequence::new(&output, 0);
        root.declare(tracks::root());
        write_findings(&mut root, job, options.findings, selection.window);
        root.flush();
        let waiting = Waiting::new(job);
        let mut waits = Waits::new(job, &waiting, selection, &output);
        let is_chosen = |member: &Member| selection.ranks[member.rank.0 as usize];
        let new_timeline = |member| is_chosen(member).then(|| Timeline::new(job, member, selection, job_end, &output));
        let Waited { replay: mut replayed, summaries, .. } =
            waiting.replay(progress, new_timeline, || Arrows::new(selection, &output), &mut waits);
        waits.finish(&summaries)?;
        samples::write_samples(job, selection, &output);
        replayed.sinks.iter_mut().for_each(|arrows| arrows.out.flush());
        let timelines = || replayed.observers.iter().flatten();
        let arrows = replayed.sinks.iter().map(|arrows| arrows.count).chain(timelines().map(Timeline::arrows)).sum();
        let merged_calls = sum(timelines().map(|timeline| timeline.merged_calls));
        let duration = |time: Nanos| Duration::from_nanos(time.since(Nanos(0)));
        let shortest = Duration::from_nanos(selection.shortest_ns);
        let window = duration(selection.window.begin)..duration(selection.window.end);
        Ok(PerfettoSummary { slices: output.slices_written()?, arrows, merged_calls, shortest, window })
    })?;
    job.sources.store();
    Ok(summary)
}

struct Bounded<W> {
    file: W,
    capacity: u64,
}

impl<W: Write> Write for Bounded<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.capacity = self.capacity.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A nested slice begins up to this much late, since Perfetto would put one that begins with its parent around it.
const MAX_DELAY_NS: i64 = 3;

fn flow_id(sender: Rank, serial: u64) -> u64 {
    u64::from(sender.0) << 40 | (serial + 1)
}

/// Ends each arrow on an instant inside the call that completed the receive. Perfetto draws an arrow from the slice that
/// began first, so one that ended on that call itself would be lost or reversed whenever the receiver was waiting.
struct Arrows<'a> {
    selection: &'a Selection,
    out: Sequence<'a>,
    /// For MPI and for UCX.
    labels: [Label; 2],
    keys: [u64; 4],
    count: u64,
}

impl<'a> Arrows<'a> {
    fn new(selection: &'a Selection, output: &'a Output<'a>) -> Self {
        let mut out = Sequence::new(output, 0);
        let keys = ["from", "to", "tag", "bytes"].map(|key| out.intern(Table::Key, key));
        let labels = [out.label("message", "message"), out.label("ucx_message", "UCX message")];
        Self { selection, labels, out, keys, count: 0 }
    }
}

impl MessageSink for Arrows<'_> {
    #[inline]
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        if layer.enqueues() || !self.selection.shows(from, send.call) || !self.selection.shows(to, receive.call) {
            return;
        }
        self.count += 1;
        let is_ucx = layer.addresses_workers();
        let tag = if is_ucx { Value::Pointer(send.tag as u64) } else { Value::Int((send.tag as u32).into()) };
        let values = [Value::Int(from.0.into()), Value::Int(to.0.into()), tag, Value::Int(send.bytes as i64)];
        self.keys.into_iter().zip(values).for_each(|(key, value)| self.out.annotate(key, value));
        self.out.add_flow(flow_id(from, send.serial), true);
        // Just before the call's end, so that it nests whatever the order in the file, and always after the send. Each
        // has a nanosecond of its own, or Perfetto would nest them in each other.
        let earliest = receive.call.begin.0.max(send.call.begin.0 + if is_ucx { 1 + MAX_DELAY_NS } else { 1 });
        let time = Nanos((receive.call.end.0 - 1 - i64::from(receive.arrival)).max(earliest));
        let track = Track::Thread(receive.location).uuid(to);
        self.out.labelled(EventType::Instant, track, self.labels[usize::from(is_ucx)], time);
    }
}
