//! Draws each wait as a Perfetto slice inside its call.

use rustc_hash::FxHashMap;

use super::{Label, Output, Selection, Sequence, Table, Track, Value};
use crate::{
    job::{Job, Nanos, Span},
    waits::{LocationIndex, PlaceId, Shape, Wait, WaitKind, WaitSink, Waiting},
};

pub(crate) struct Waits<'a> {
    job: &'a Job,
    waiting: &'a Waiting<'a>,
    selection: &'a Selection,
    out: Sequence<'a>,
    labels: FxHashMap<WaitKind, Label>,
    /// The keys of the rank that was waited for and of its site, and the texts of sites.
    keys: [u64; 2],
    sites: FxHashMap<PlaceId, u64>,
    /// By location: whether its row beside the calls has been declared.
    has_row: Vec<bool>,
    /// The slices that the budget has left for waits.
    capacity: u64,
}

impl<'a> Waits<'a> {
    pub(crate) fn new(job: &'a Job, waiting: &'a Waiting<'a>, selection: &'a Selection, output: &'a Output) -> Self {
        let mut out = Sequence::new(output, 0);
        let keys = ["caused_by", "caused_at"].map(|key| out.intern(Table::Key, key));
        let (labels, sites) = Default::default();
        let (has_row, capacity) = (waiting.locations.table(), selection.max_waits);
        Self { job, waiting, selection, out, labels, keys, sites, has_row, capacity }
    }

    /// For waits that would not nest with the slices of their location.
    fn row(&mut self, location: LocationIndex) -> u64 {
        let (own, is_declared) =
            (&self.waiting.locations[location], std::mem::replace(&mut self.has_row[location.index()], true));
        let track = Track::Waits(own.thread);
        if let Some(member) = self.job.member(own.rank).filter(|_| !is_declared) {
            self.out.declare(track.describe(member));
        }
        track.uuid(own.rank)
    }

    pub(crate) fn finish(mut self) {
        self.out.flush();
    }
}

impl WaitSink for Waits<'_> {
    fn wants_segments(&self) -> bool {
        false
    }

    fn wait(&mut self, Wait { kind, span, interval, cause, .. }: &Wait) {
        let locations = &self.waiting.locations;
        let own = &locations[interval.location];
        // Perfetto would put a slice that begins with its call around it.
        let begin = span.begin.max(Nanos(interval.span.begin.0 + 1));
        let inside = Span { begin, end: span.end.min(Nanos(interval.span.end.0 - 1)) };
        if !self.selection.shows(own.rank, *span) || inside.begin >= inside.end || self.capacity == 0 {
            return;
        }
        self.capacity -= 1;
        let track = match own.thread.filter(|_| interval.shape == Shape::Plain) {
            Some(location) => Track::Thread(location).uuid(own.rank),
            None => self.row(interval.location),
        };
        let label = *self.labels.entry(*kind).or_insert_with(|| self.out.label("wait", kind.into()));
        let site = *(self.sites.entry(cause.place))
            .or_insert_with(|| self.out.intern(Table::Text, &self.waiting.places.names(cause.place).0));
        self.out.annotate(self.keys[0], Value::Int(locations[cause.location].rank.0.into()));
        self.out.annotate(self.keys[1], Value::Text(site));
        self.out.slice(track, label, inside.begin, inside.end);
    }
}
