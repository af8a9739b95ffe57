//! Finds the messages and collectives that lie whole in the export. Readers of OTF2 match them by their order, so one
//! that lacked an end would shift all later ones.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use commtrace_format::{GroupId, Layer, Posting};
use rustc_hash::FxHashMap;

use crate::{
    job::{GroupIndex, Job, Member, Progress, Rank, Span},
    ops::{CollectiveId, End, Finished, Notes, Observer, Poster},
    replay::{MessageSink, replay_alone},
};

/// The serial numbers of a rank's sends and receives, as bits.
#[derive(Default)]
pub(super) struct Ends {
    pub sends: Bits,
    pub receives: Bits,
}

#[derive(Default)]
pub(super) struct Bits(Vec<u64>);

/// By a collective's number, how many ranks more than for the one before it have it in the export.
type Changes = BTreeMap<u64, i64>;

pub(super) struct Selection {
    /// By rank.
    pub ranks: Vec<bool>,
    pub window: Span,
    ends: Vec<Mutex<Ends>>,
    /// By group and series: from each of these numbers on, whether the collectives are whole.
    collectives: FxHashMap<(GroupIndex, u32), BTreeMap<u64, bool>>,
}

impl Bits {
    fn insert(&mut self, number: u64) {
        self.0.resize(self.0.len().max(number as usize / 64 + 1), 0);
        self.0[number as usize / 64] |= 1 << (number % 64);
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        self.0.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

impl MessageSink for &Selection {
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        let has = |rank: Rank, end: &End| self.ranks[rank.0 as usize] && end.call.overlaps(self.window);
        // UCX's workers are in no communicator. A receive that was posted in a gap has no number.
        if !layer.addresses_workers() && has(from, send) && has(to, receive) && receive.serial > 0 {
            self.ends(from).sends.insert(send.serial);
            self.ends(to).receives.insert(receive.serial);
        }
    }
}

struct Collectives<'a> {
    member: &'a Member,
    window: Span,
    open: FxHashMap<u64, CollectiveId>,
    changes: FxHashMap<(GroupIndex, u32), (GroupId, Changes)>,
}

fn change(changes: &mut Changes, number: u64, by: i64) {
    if *changes.entry(number).and_modify(|it| *it += by).or_insert(by) == 0 {
        changes.remove(&number);
    }
}

impl Observer for Collectives<'_> {
    fn posted(&mut self, by: &Poster, _: u64, _: &Posting, notes: &mut Notes) {
        if let Some((id, group)) = by.collective.and_then(|it| Some((it.id?, it.group)))
            && by.span.overlaps(self.window)
        {
            self.changes.entry((id.group, id.series)).or_insert((group, Changes::new()));
            self.open.insert(by.operation, id);
            notes.other = 1;
        }
    }

    fn finished(&mut self, it: &Finished) {
        let Some(id) = (it.notes.other > 0).then(|| self.open.remove(&it.operation)).flatten() else { return };
        if it.completed.is_some_and(|end| it.request.is_none() || end <= self.window.end)
            && let Some((_, changes)) = self.changes.get_mut(&(id.group, id.series))
        {
            change(changes, id.number, 1);
            change(changes, id.number + 1, -1);
        }
    }
}

impl Selection {
    pub(super) fn of(job: &Job, ranks: Vec<bool>, window: Span, progress: Progress) -> Self {
        let ends = ranks.iter().map(|_| Mutex::default()).collect();
        let selection = Self { ranks, window, ends, collectives: FxHashMap::default() };
        let new_observer = |member| {
            let observer = Collectives { member, window, open: <_>::default(), changes: <_>::default() };
            selection.ranks[observer.member.rank.0 as usize].then_some(observer)
        };
        let mut sums = FxHashMap::<_, (usize, Changes)>::default();
        for own in replay_alone(job, progress, new_observer, || &selection).observers.into_iter().flatten() {
            for (key, (group, changes)) in own.changes {
                let size =
                    || job.ranks_of(own.member, group).iter().filter(|it| selection.ranks[it.0 as usize]).count();
                let (_, sum) = sums.entry(key).or_insert_with(|| (size(), Changes::new()));
                changes.into_iter().for_each(|(number, by)| change(sum, number, by));
            }
        }
        let wholes = |(size, changes): (usize, Changes)| {
            let mut count = 0;
            let is_whole = |(number, by)| {
                count += by;
                (number, count == size as i64)
            };
            changes.into_iter().map(is_whole).collect()
        };
        Self { collectives: sums.into_iter().map(|(key, sum)| (key, wholes(sum))).collect(), ..selection }
    }

    pub(super) fn ends(&self, rank: Rank) -> MutexGuard<'_, Ends> {
        self.ends[rank.0 as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_collective(&self, id: CollectiveId) -> bool {
        let last = self.collectives.get(&(id.group, id.series)).and_then(|it| it.range(..=id.number).next_back());
        last.is_some_and(|(_, &is_whole)| is_whole)
    }
}
