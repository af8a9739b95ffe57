//! Who sent how much to whom, and what became of the messages.

use std::collections::BTreeMap;

use commtrace_format::{Direction, Layer, PerLayer, Total};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Profile,
    arrivals::{Arrivals, Lateness},
    rows::{AccessRow, Messages, Pair, SizeClass},
};
use crate::{
    job::{Job, Rank},
    ops::{Arrival, End, Variety},
    replay::{Leftovers, MessageSink},
    saved::{Saved, saved_fields},
};

pub(crate) struct Matches<'a> {
    counts: MessageCounts,
    arrivals: Arrivals<'a>,
}

impl Saved for Matches<'_> {
    saved_fields! {
        values: counts;
        parts: arrivals;
        unsaved:;
    }
}

impl<'a> Matches<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        Self { counts: MessageCounts::default(), arrivals: Arrivals::new(job) }
    }
}

/// What became of some of the job's messages and collectives.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MessageCounts {
    pub matched: PerLayer<u64>,
    /// Messages that seem to arrive before they were sent.
    pub early: u64,
    pub leftovers: PerLayer<Leftovers>,
    pub lateness: FxHashMap<Variety, Lateness>,
}

impl MessageCounts {
    pub(crate) fn of(sinks: Vec<Matches>, leftovers: PerLayer<Leftovers>) -> Self {
        let of_sink = |Matches { counts, arrivals }| Self { lateness: arrivals.lateness, ..counts };
        sinks.into_iter().map(of_sink).fold(Self { leftovers, ..Self::default() }, Self::plus)
    }

    pub(crate) fn plus(mut self, other: Self) -> Self {
        self.matched.0.iter_mut().zip(other.matched.0).for_each(|(sum, count)| *sum += count);
        self.leftovers.0.iter_mut().zip(other.leftovers.0).for_each(|(sum, leftovers)| sum.add(leftovers));
        self.early += other.early;
        // All of a communicator's arrivals go to one sink.
        self.lateness.extend(other.lateness);
        self
    }
}

impl MessageSink for Matches<'_> {
    #[inline]
    fn message(&mut self, layer: Layer, _: Rank, _: Rank, send: &End, receive: &End) {
        self.counts.matched[layer] += 1;
        self.counts.early += u64::from(receive.call.end < send.call.begin && !layer.enqueues());
    }

    fn arrival(&mut self, arrival: &Arrival) {
        self.arrivals.add(arrival);
    }
}

pub(crate) fn messages(layer: Layer, profiles: &[Profile], counts: &MessageCounts) -> Messages {
    let (matched, leftovers) = (counts.matched[layer], counts.leftovers[layer]);
    let mut pairs: BTreeMap<(Rank, Rank), Total> = BTreeMap::new();
    let mut to_unnamed = 0u64;
    for profile in profiles {
        let own = profile.member.rank;
        for (&(direction, peer), &total) in &profile.totals.peers[layer] {
            let pair = match (direction, peer) {
                (Direction::Send, Some(peer)) => (own, peer),
                // A stream is read in other pieces than it was sent in.
                (Direction::Receive, Some(peer)) if !layer.addresses_workers() => (peer, own),
                (Direction::Send, None) => {
                    to_unnamed = to_unnamed.saturating_add(total.count);
                    continue;
                }
                _ => continue,
            };
            // The end that saw more has the better count. Where they tie the sender's bytes win, being never fewer.
            let known = pairs.entry(pair).or_default();
            if (total.count, total.bytes) > (known.count, known.bytes) {
                *known = total;
            }
        }
    }
    let all = pairs.values().fold(to_unnamed, |sum, total| sum.saturating_add(total.count));
    let pair = |((Rank(from), Rank(to)), Total { count, bytes })| Pair { from, to, count, bytes };
    Messages {
        matched,
        unmatched_sends: leftovers.sends,
        unmatched_receives: leftovers.receives,
        ambiguous: leftovers.ambiguous,
        unknown: all.saturating_sub(matched + leftovers.sends + leftovers.ambiguous),
        pairs: pairs.into_iter().map(pair).collect(),
        sizes: size_classes(profiles.iter().map(|it| &it.totals.sent_by_size[layer])),
    }
}

/// Sums the ranks' totals by size class.
fn size_classes<'a>(ranks: impl Iterator<Item = &'a Vec<Total>>) -> Vec<SizeClass> {
    let mut by_size = Vec::new();
    for totals in ranks {
        by_size.resize(by_size.len().max(totals.len()), Total::default());
        by_size.iter_mut().zip(totals).for_each(|(sum, &total)| sum.add(total));
    }
    let size_class = |(class, total): (u32, Total)| {
        let max_bytes = u64::MAX.checked_shr(u64::BITS - class).unwrap_or(0);
        SizeClass { min_bytes: max_bytes - max_bytes / 2, max_bytes, count: total.count, bytes: total.bytes }
    };
    (0..).zip(by_size).filter(|(_, total)| total.count > 0).map(size_class).collect()
}

pub(crate) fn access_sizes(layer: Layer, profiles: &[Profile]) -> Vec<SizeClass> {
    size_classes(profiles.iter().map(|it| &it.totals.accessed_by_size[layer]))
}

pub(crate) fn accesses(profiles: &[Profile]) -> Vec<AccessRow> {
    let mut rows = Vec::new();
    for (profile, layer) in
        profiles.iter().flat_map(|profile| profile.member.trace.layers().iter().map(move |it| (profile, it)))
    {
        for (&(direction, target), &Total { count, bytes }) in &profile.totals.peers[layer] {
            let kind = match direction {
                Direction::Put => "put",
                Direction::Get => "get",
                Direction::Atomic => "atomic",
                Direction::Send | Direction::Receive => continue,
            };
            let (origin, target) = (profile.member.rank.0, target.map(|target| target.0));
            rows.push(AccessRow { layer: layer.name(), kind, origin, target, count, bytes });
        }
    }
    rows.sort_unstable();
    rows
}
