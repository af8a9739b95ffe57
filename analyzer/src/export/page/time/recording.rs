//! The replay that fills the time view's grids and blocks.

use std::io;

use commtrace_format::{Action, Layer, LocationId};
use rustc_hash::FxHashMap;

use super::{
    Contents, RankContents,
    blocks::{BlockWriter, Item, Store},
};
use crate::{
    job::{Job, Member, Nanos, Parts, Progress, Rank, Span},
    ops::{CallView, End, Execution, Observer, Origin},
    replay::MessageSink,
    report::Blame,
    units::sum,
    waits::{PlaceId, Polls, Segment, Shape, Step, Wait, WaitSink, Waiting},
};

/// The bins of a rank, and the most of all ranks.
const BINS: [usize; 2] = [1 << 10, 1 << 16];
const MAX_CELLS: usize = 1 << 23;
const CALLS_PER_BIN: usize = 8;

#[derive(Clone, Copy)]
struct Shared<'a> {
    job: &'a Job,
    waiting: &'a Waiting<'a>,
    /// `None` if items are not kept.
    store: Option<&'a Store>,
    bins: usize,
    bin_ns: u64,
}

/// One rank's items of one kind, with their time by bin.
struct Row {
    items: BlockWriter,
    bins_ns: Vec<f32>,
}

impl Row {
    fn new(shared: Shared) -> Self {
        Self { items: BlockWriter::default(), bins_ns: vec![0.0; shared.bins] }
    }

    /// Spreads `time_ns` over the item's span.
    #[inline]
    fn add(&mut self, shared: Shared, item: Item, time_ns: u64) {
        self.items.add(shared.store, item);
        self.spread(shared, item.span, time_ns);
    }

    #[inline]
    fn spread(&mut self, Shared { bin_ns, .. }: Shared, span: Span, time_ns: u64) {
        let [begin, end] = [span.begin, span.end].map(|it| it.since(Nanos(0)));
        let (mut bin, density) = (begin / bin_ns, time_ns as f32 / span.length().max(1) as f32);
        while let Some(sum) = self.bins_ns.get_mut(bin as usize).filter(|_| bin * bin_ns < end) {
            *sum += density * (end.min((bin + 1) * bin_ns) - begin.max(bin * bin_ns)) as f32;
            bin += 1;
        }
    }
}

/// The thread that stands for a rank, or `None` for its device.
fn thread_of(member: &Member) -> Option<LocationId> {
    let is_timed = member.trace.functions.iter().any(|it| it.action == Action::DeviceStop);
    let busiest = member.trace.locations.iter().rev().max_by_key(|it| sum(it.pieces.iter().map(|it| it.header.calls)));
    busiest.map(|it| it.id).filter(|_| !is_timed)
}

struct Calls<'a> {
    shared: Shared<'a>,
    member: &'a Member,
    thread: Option<LocationId>,
    /// By the number of their origin.
    places: Vec<Option<PlaceId>>,
    until: Nanos,
    row: Row,
}

impl Calls<'_> {
    #[inline]
    fn add(&mut self, origin: &Origin, span: Span, is_work: bool) {
        self.places.resize(self.places.len().max(origin.number + 1), None);
        let Shared { job, waiting, .. } = self.shared;
        let place =
            *self.places[origin.number].get_or_insert_with(|| waiting.places.id(job, self.member, Some(origin)));
        // Polls that take turns, and a device's streams, overlap.
        let span = Span { begin: span.begin.max(self.until), ..span };
        if span.begin <= span.end {
            self.until = span.end;
            let item = Item { span, subject: place.0.into(), detail: is_work.into() };
            self.row.add(self.shared, item, if is_work { 0 } else { span.length() });
        }
    }
}

impl Observer for Calls<'_> {
    #[inline]
    fn call(&mut self, &CallView { ref call, layout, origin, location, span, .. }: &CallView) {
        let has_work_between = || {
            let busy_ns = self.member.clock.duration(call.busy);
            !Polls { span, place: PlaceId::default(), count: call.count, busy_ns }.is_tight()
        };
        if call.depth == 0
            && !layout.is_inner
            && self.thread == Some(location)
            && !(call.count > 1 && has_work_between())
        {
            self.add(origin, span, layout.action == Action::FileAccess);
        }
    }

    fn executed(&mut self, execution: &Execution) {
        if let Some((call, span)) =
            execution.call.as_ref().zip(execution.finished_span()).filter(|_| self.thread.is_none())
        {
            self.add(&call.origin, span, false);
        }
    }
}

/// By their receivers.
struct Messages<'a>(Option<&'a Store>, FxHashMap<Rank, BlockWriter>);

impl MessageSink for Messages<'_> {
    #[inline]
    fn message(&mut self, _: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        // Only the program's own have such a note.
        if receive.notes.wait != 0 && self.0.is_some() {
            let span = Span { begin: send.call.begin.min(receive.call.end), end: receive.call.end };
            self.1.entry(to).or_default().add(self.0, Item { span, subject: from.0.into(), detail: send.bytes });
        }
    }
}

struct RankWaits {
    thread: Option<LocationId>,
    waits: Row,
    /// The waits outside calls, which are no computing either.
    between_calls: Vec<(Span, u64)>,
    delays: Row,
    /// Many ranks may wait for one delay.
    delay: Option<Item>,
}

struct Waits<'a> {
    shared: Shared<'a>,
    blame: Blame<'a>,
    ranks: Vec<RankWaits>,
    steps: BlockWriter,
    store: &'a Store,
}

impl WaitSink for Waits<'_> {
    fn segment(&mut self, segment: &Segment) {
        self.blame.segment(segment);
    }

    fn short_wait(&mut self, wait: &Wait) {
        self.blame.note_in_step(wait);
    }

    fn wait(&mut self, wait: &Wait) {
        self.blame.wait(wait);
        let shared @ Shared { job, waiting, .. } = self.shared;
        let (own, cause) = (&waiting.locations[wait.interval.location], waiting.locations[wait.cause.location].rank);
        let Some(rank) = job.member_index(own.rank).map(|it| &mut self.ranks[it]).filter(|it| it.thread == own.thread)
        else {
            return;
        };
        let is_between_calls = wait.interval.shape == Shape::Assumed;
        let item = Item {
            span: wait.span,
            subject: wait.interval.place.0.into(),
            detail: u64::from(cause.0) << 1 | u64::from(is_between_calls),
        };
        rank.waits.add(shared, item, wait.span.length());
        match rank.between_calls.last_mut().filter(|it| wait.span.end.since(it.0.begin) < shared.bin_ns) {
            _ if !is_between_calls => {}
            Some((span, time_ns)) => (span.end, *time_ns) = (wait.span.end, *time_ns + wait.span.length()),
            None => rank.between_calls.push((wait.span, wait.span.length())),
        }
        for (late, place, end, cost_ns) in self.blame.last_charges() {
            let Some(late) = job.member_index(late).map(|it| &mut self.ranks[it]) else { continue };
            let (span, subject) = (Span { begin: Nanos(end.0 - cost_ns as i64), end }, place.0.into());
            match &mut late.delay {
                Some(known) if (known.span.end, known.subject) == (end, subject) => {
                    known.span.extend(span);
                    known.detail = known.detail.saturating_add(cost_ns);
                }
                other => other
                    .replace(Item { span, subject, detail: cost_ns })
                    .into_iter()
                    .for_each(|it| late.delays.add(shared, it, it.detail)),
            }
        }
    }

    fn job_step(&mut self, step: &Step) {
        self.steps.add(Some(self.store), Item { span: step.span, subject: step.number, detail: 0 });
    }
}

/// The error is the scratch file's.
pub(super) fn record(job: &Job, has_items: bool, progress: Progress) -> io::Result<(Contents, Parts)> {
    let (waiting, store, size) = (Waiting::new(job), Store::default(), job.members.len());
    let wanted = if has_items { job.calls() as usize / size / CALLS_PER_BIN } else { 0 };
    let bins = wanted.clamp(BINS[0], BINS[1]).min(MAX_CELLS / size).max(1);
    let bin_ns = job.end().since(Nanos(0)) / bins as u64 + 1;
    let shared = Shared { job, waiting: &waiting, store: has_items.then_some(&store), bins, bin_ns };
    let new_waits = |member| RankWaits {
        thread: thread_of(member),
        waits: Row::new(shared),
        between_calls: Vec::new(),
        delays: Row::new(shared),
        delay: None,
    };
    let ranks = job.members.iter().map(new_waits).collect();
    let mut waits =
        Waits { shared, blame: Blame::new(job, &waiting), ranks, steps: BlockWriter::default(), store: &store };
    let new_calls = |member| Calls {
        shared,
        member,
        thread: thread_of(member),
        places: Vec::new(),
        until: Nanos(0),
        row: Row::new(shared),
    };
    let replay =
        waiting.replay(progress, new_calls, || Messages(shared.store, FxHashMap::default()), &mut waits).replay;

    let mut messages = FxHashMap::from_iter(replay.sinks.into_iter().flat_map(|it| it.1));
    let (mut grids, mut ranks) = (<[Vec<u8>; 3]>::default(), Vec::new());
    for (Calls { member, row: mut calls, .. }, mut own) in replay.observers.into_iter().zip(waits.ranks) {
        own.delay.into_iter().for_each(|it| own.delays.add(shared, it, it.detail));
        own.between_calls.into_iter().for_each(|(span, time_ns)| calls.spread(shared, span, time_ns));
        let rows = [calls, own.waits, own.delays];
        grids
            .iter_mut()
            .zip(&rows)
            .for_each(|(grid, row)| grid.extend(row.bins_ns.iter().flat_map(|it| it.to_le_bytes())));
        let ([calls, waits, delays], (begin, end)) = (rows.map(|it| it.items), member.span());
        let blocks =
            [calls, waits, delays, messages.remove(&member.rank).unwrap_or_default()].map(|it| it.finish(&store));
        ranks.push(RankContents { rank: member.rank.0, span: Span { begin, end }, blocks });
    }
    let (steps, places) = (waits.steps.finish(&store), waiting.places.all_names());
    drop(waits.blame);
    let mut parts = store.finish()?;
    let grids = [parts.add(&grids[0])?, parts.add(&grids[1])?, parts.add(&grids[2])?];
    job.sources.store();
    Ok((Contents { places, ranks, steps, bins, bin_ns, grids, has_items }, parts))
}
