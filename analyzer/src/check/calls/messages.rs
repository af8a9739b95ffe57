//! Messages that nobody received, that did not fit, or whose two ends have different types; and requests left open.

use std::collections::{BTreeMap, VecDeque};

use commtrace_format::{Direction, Layer};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Inspector, Inspectors, signatures::Signature};
use crate::{
    check::{Check, Kind, Occurrence, Occurrences, Place},
    job::{Nanos, Rank},
    ops::{Channel, End, Notes, Rules},
    replay::MessageSink,
    saved::{Saved, saved_fields},
    trace::Ending,
};

/// The newest are kept, since only they can still be waited for.
const MAX_LEFTOVERS: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Leftovers {
    pub ends: VecDeque<(End, bool)>,
    pub count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Traffic {
    count: u64,
    max_bytes: u64,
    first: Nanos,
}

/// The sender and the receiver, each with its note.
type Route = [(Rank, u32); 2];

/// By their kind, and the calls at the two ends.
type Faults = Occurrences<(Kind, Place, Place)>;

impl Traffic {
    fn report(self, found: &mut Faults, kind: Kind, route: Route, places: [&Place; 2], message: impl Fn() -> String) {
        let ranks = route.map(|(rank, _)| rank);
        let it = Occurrence { count: self.count, ..Occurrence::new(kind, self.first, &ranks, &places) };
        found.add((kind, places[0].clone(), places[1].clone()), it, message);
    }
}

#[derive(Default)]
pub(crate) struct Messages {
    traffic: FxHashMap<Route, Traffic>,
    truncated: FxHashMap<Route, Traffic>,
    pub leftovers: FxHashMap<(Channel, bool), Leftovers>,
    unobserved: Vec<(Channel, [End; 2])>,
}

impl Saved for Messages {
    saved_fields! {
        values: traffic, truncated, leftovers, unobserved;
        parts:;
        unsaved:;
    }
}

fn count(all: &mut FxHashMap<Route, Traffic>, [from, to]: [Rank; 2], send: &End, receive: &End) {
    let new = Traffic { count: 0, max_bytes: 0, first: receive.call.begin };
    let traffic = all.entry([(from, send.notes.other), (to, receive.notes.other)]).or_insert(new);
    (traffic.count, traffic.max_bytes) = (traffic.count + 1, traffic.max_bytes.max(send.bytes));
}

impl MessageSink for Messages {
    #[inline]
    fn message(&mut self, _: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        if send.notes.other != 0 && receive.notes.other != 0 {
            count(&mut self.traffic, [from, to], send, receive);
            receive.is_truncated.then(|| count(&mut self.truncated, [from, to], send, receive));
        }
    }

    fn unobserved(&mut self, channel: Channel, send: &End, receive: &End) {
        self.message(channel.layer, channel.from, channel.to, send, receive);
        self.unobserved.push((channel, [*send, *receive]));
    }

    fn leftover(&mut self, channel: Channel, direction: Direction, end: &End, is_certain: bool) {
        let leftovers = self.leftovers.entry((channel, direction == Direction::Send)).or_default();
        leftovers.ends.push_back((*end, is_certain));
        leftovers.count += 1;
        (leftovers.ends.len() > MAX_LEFTOVERS).then(|| leftovers.ends.pop_front());
    }
}

impl Messages {
    /// Each receiver's channels are in one sink.
    pub(crate) fn merge(sinks: Vec<Self>) -> Self {
        sinks.into_iter().fold(Self::default(), |mut all, sink| {
            all.traffic.extend(sink.traffic);
            all.truncated.extend(sink.truncated);
            all.leftovers.extend(sink.leftovers);
            all.unobserved.extend(sink.unobserved);
            all
        })
    }

    pub(crate) fn conclude(&mut self, inspectors: &Inspectors, check: &mut Check) {
        let mut found = Occurrences::default();
        self.find_overflows_that_were_fatal(inspectors);
        self.find_overflows_that_went_unnoticed(inspectors);
        let places = |route: Route| Some([inspectors.place_of_note(route[0])?, inspectors.place_of_note(route[1])?]);
        for (route @ [(from, _), (to, _)], traffic) in BTreeMap::from_iter(self.truncated.clone()) {
            let Some([send, receive]) = places(route) else { continue };
            let ([Rank(from), Rank(to)], bytes) = ([from, to], traffic.max_bytes);
            traffic.report(&mut found, Kind::Truncation, route, [&send, &receive], || {
                format!(
                    "rank {from} sends {bytes} bytes by {send}, which do not fit the buffer of rank {to}'s {receive}."
                )
            });
        }
        let mut differences = FxHashMap::default();
        for (route @ [(Rank(from), _), (Rank(to), _)], traffic) in BTreeMap::from_iter(self.traffic.clone()) {
            let types = [0, 1].map(|side| {
                let inspector = inspectors.of(route[side].0)?;
                Some((&inspector.member.trace.datatypes, inspector.operations.note(route[side].1)?.datatypes[side]))
            });
            let [Some(sent), Some(received)] = types else { continue };
            let difference = differences.entry([sent.1, received.1]).or_insert_with(|| {
                let [sent, received] = [sent, received].map(|(all, id)| Signature::of(all, id));
                sent?.first_difference(&received?)
            });
            let Some((offset, [sent, received])) = difference.filter(|&(at, _)| at < traffic.max_bytes) else {
                continue;
            };
            let Some([send, receive]) = places(route) else { continue };
            traffic.report(&mut found, Kind::TypeMismatch, route, [&send, &receive], || {
                let at = if offset > 0 { format!(" at byte {offset}") } else { String::new() };
                let (sent, received) = (&sent.name, &received.name);
                format!("rank {from} sends {sent}{at} by {send}, and rank {to} receives it as {received} by {receive}.")
            });
        }
        let paired: u64 = self.traffic.values().map(|traffic| traffic.count).sum();
        let unpaired = self.find_unreceived(inspectors, &mut found);
        let unknown =
            inspectors.all.iter().map(|it| it.operations.sends).sum::<u64>().saturating_sub(paired + unpaired);
        [Kind::Truncation, Kind::TypeMismatch].into_iter().for_each(|kind| check.cover(kind, paired, unknown));
        check.cover(Kind::UnmatchedMessage, paired + unpaired, unknown);
        inspectors.all.iter().for_each(|inspector| find_leaks(inspectors, inspector, &mut found, check));
        check.findings.extend(found.into_findings());
    }

    /// MPICH 5 gives no error if the message came before its wildcard receive was posted.
    fn find_overflows_that_went_unnoticed(&mut self, inspectors: &Inspectors) {
        for (route @ [(from, _), (to, note)], traffic) in &self.traffic {
            let overflows = inspectors.of(*to).and_then(|it| it.operations.overflows.get(&(*from, *note)));
            if let Some(&(count, _)) = overflows.filter(|(_, most)| *most == traffic.max_bytes) {
                self.truncated.entry(*route).or_insert(Traffic { count: count.min(traffic.count), ..*traffic });
            }
        }
    }

    /// Those of each channel that has sends which no receive took.
    pub(crate) fn unreceived(&self) -> impl Iterator<Item = (&Channel, &Leftovers)> {
        self.leftovers.iter().filter(|((_, is_send), _)| *is_send).map(|((channel, _), sends)| (channel, sends))
    }

    /// By default MPI ends the job inside the receive, which then has no status to say why.
    fn find_overflows_that_were_fatal(&mut self, inspectors: &Inspectors) {
        for (channel, [send, receive]) in &self.unobserved {
            let open = inspectors.of(channel.to).and_then(|it| it.operations.open.get(&receive.serial)?.receive);
            if open.is_some_and(|open| open.bytes < send.bytes && Rules::of(channel.layer).has_datatypes) {
                count(&mut self.truncated, [channel.from, channel.to], send, receive);
            }
        }
        for ((channel, _), leftovers) in self.leftovers.iter().filter(|((_, is_send), _)| *is_send) {
            let Some(inspector) = inspectors.of(channel.to) else { continue };
            let fits_any = |send: &End| {
                let mut open = inspector.operations.open.values().filter_map(|it| it.receive);
                open.any(|open| open.is_wildcard() && open.takes(channel, send) && open.bytes >= send.bytes)
            };
            let awaited = inspector.threads.values().filter_map(|it| it.call.as_ref());
            for operation in awaited.flat_map(|call| inspector.operations.waited_for(call)) {
                let Some(open) = operation.receive.filter(|it| it.is_wildcard()) else { continue };
                let first = leftovers.ends.iter().find(|(send, is_certain)| *is_certain && open.takes(channel, send));
                let may_have_another = || {
                    let others = self.unreceived().filter(|(other, _)| other.to == channel.to && *other != channel);
                    let mut firsts =
                        others.filter_map(|(other, it)| it.ends.iter().find(|(send, _)| open.takes(other, send)));
                    firsts.any(|(send, _)| send.bytes <= open.bytes)
                };
                if let Some((send, _)) =
                    first.filter(|(send, _)| send.bytes > open.bytes && !fits_any(send) && !may_have_another())
                {
                    let notes = Notes { other: operation.note, ..Notes::default() };
                    let receive = End { notes, call: operation.span, ..End::default() };
                    count(&mut self.truncated, [channel.from, channel.to], send, &receive);
                }
            }
        }
    }

    /// Gives the number of sends that certainly have no receive, be the receiver through or not.
    fn find_unreceived(&self, inspectors: &Inspectors, found: &mut Faults) -> u64 {
        let channels = self.unreceived().sorted_by_key(|(channel, _)| (channel.from, channel.to, channel.group));
        let mut certain = 0;
        for (channel, leftovers) in channels.filter(|(_, it)| it.ends.iter().all(|&(_, is_certain)| is_certain)) {
            certain += leftovers.count;
            let [Some(sender), Some(receiver)] = [channel.from, channel.to].map(|rank| inspectors.of(rank)) else {
                continue;
            };
            let wildcards =
                || receiver.operations.open.values().filter_map(|it| it.receive).filter(|it| it.is_wildcard());
            for (index, (send, _)) in leftovers.ends.iter().enumerate().filter(|_| receiver.has_run_through()) {
                // A sender that still waits is told of as a hang.
                let is_waiting = || {
                    sender.operations.open.values().any(|it| it.send.is_some_and(|it| it.serial == send.serial))
                        && !sender.has_finalized()
                };
                let Some(place) = inspectors.place_of_note((channel.from, send.notes.other)) else { continue };
                if wildcards().any(|open| open.takes(channel, send)) || is_waiting() {
                    continue;
                }
                let count = if index == 0 { 1 + leftovers.count - leftovers.ends.len() as u64 } else { 1 };
                let (culprits, places) = ([channel.from, channel.to], [&place]);
                let it = Occurrence::new(Kind::UnmatchedMessage, send.call.begin, &culprits, &places);
                found.add((it.kind, place.clone(), Place::default()), Occurrence { count, ..it }, || {
                    format!(
                        "rank {} sends {} bytes with tag {} by {place}, and rank {} ends without receiving them.",
                        channel.from.0, send.bytes, send.tag as u32, channel.to.0
                    )
                });
            }
        }
        certain
    }
}

fn find_leaks(inspectors: &Inspectors, inspector: &Inspector, found: &mut Faults, check: &mut Check) {
    let is_known =
        inspector.is_whole && inspector.member.trace.ending() == Ending::Finished && inspector.has_run_through();
    let open =
        || inspector.operations.open.values().filter(|it| Rules::of(it.layer).has_requests && it.handle.is_some());
    let skipped = if inspector.is_whole { 0 } else { open().count() as u64 };
    check.cover(Kind::RequestLeak, inspector.operations.requests.saturating_sub(skipped), skipped);
    for operation in open().filter(|_| is_known) {
        let places =
            Vec::from_iter(operation.with_rivals().into_iter().map(|origin| inspectors.place(inspector, origin)));
        let (rank, all_places) = ([inspector.member.rank], Vec::from_iter(&places));
        let it = Occurrence::new(Kind::RequestLeak, operation.span.begin, &rank, &all_places);
        found.add((it.kind, places[0].clone(), Place::default()), it, || {
            let from = places.iter().join(" or ");
            let why = if places.len() > 1 { ", to which MPI gave one handle" } else { "" };
            format!("rank {} neither completes nor frees the request from {from}{why}.", rank[0].0)
        });
    }
}
