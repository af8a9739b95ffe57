//! Brings the members' parts in each collective together, and finds whom each of them waited for.

use std::cell::LazyCell;

use commtrace_format::Pattern;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    BlockingInterval, Dependencies, Dependency, Locations, MIN_STALL_NS, Point, Proof, Route, Source, WaitKind,
    log::{Log, Part},
    model::Join,
};
use crate::{
    job::{GroupIndex, Job, Nanos},
    ops::CollectiveId,
    saved::{Saved, saved_fields},
};

const SHARDS: usize = 8;

type Completed = (Part, BlockingInterval);

pub(crate) struct Collectives<'a> {
    job: &'a Job,
    locations: &'a Locations,
    /// How many of each group's members are in the trace, and how many it has.
    sizes: FxHashMap<GroupIndex, (usize, usize)>,
    shards: [Shard; SHARDS],
}

#[derive(Default, Serialize, Deserialize)]
struct Shard {
    open: FxHashMap<CollectiveId, Vec<Completed>>,
    #[serde(skip)]
    spare: Vec<Vec<Completed>>,
}

fn order(point: &Point) -> (Nanos, u32) {
    (point.time, point.location.0)
}

impl Saved for Collectives<'_> {
    saved_fields! {
        values: shards;
        parts:;
        unsaved: job, locations, sizes;
    }
}

impl<'a> Collectives<'a> {
    pub(crate) fn new(job: &'a Job, locations: &'a Locations) -> Self {
        let mut sizes = FxHashMap::default();
        for member in &job.members {
            for (own, group) in member.trace.groups.values().filter_map(|it| Some((it, member.group_index(it.id)?))) {
                sizes.entry(group).or_insert((0, own.size as usize + own.remote_size as usize)).0 += 1;
            }
        }
        Self { job, locations, sizes, shards: Default::default() }
    }

    /// Takes a round's parts, each shard's in parallel.
    pub(crate) fn take(&mut self, logs: &[Log], dependencies: &mut Dependencies) {
        let (mut shards, mut parts) = (std::mem::take(&mut self.shards), <[Vec<&Completed>; SHARDS]>::default());
        for part @ (Part { id, .. }, _) in logs.iter().flat_map(|log| &log.parts) {
            parts[(id.number as usize).wrapping_add(id.group.0 as usize) % SHARDS].push(part);
        }
        let wants_edges = dependencies.edges.is_some();
        let found = shards.par_iter_mut().zip(parts).filter(|(_, parts)| !parts.is_empty()).map(|(shard, parts)| {
            let mut found = Dependencies::new(wants_edges);
            parts.into_iter().for_each(|part| self.add(shard, part, &mut found));
            found
        });
        found.collect::<Vec<_>>().into_iter().for_each(|found| dependencies.append(found));
        self.shards = shards;
    }

    #[inline]
    fn add(&self, shard: &mut Shard, part: &Completed, dependencies: &mut Dependencies) {
        let id = part.0.id;
        let Some(&(present, size)) = self.sizes.get(&id.group).filter(|&&(present, _)| present > 1) else {
            return;
        };
        let parts = shard.open.entry(id).or_insert_with(|| shard.spare.pop().unwrap_or_default());
        parts.push(*part);
        if parts.len() >= present
            && let Some(mut parts) = shard.open.remove(&id)
        {
            match present >= size {
                true => self.resolve(&mut parts, dependencies),
                false => wait_for_root(self.locations, &parts, dependencies),
            }
            parts.clear();
            // A small group could get the allocation of a large one, until all were that large.
            shard.spare.extend(Some(parts).filter(|parts| parts.capacity() <= 64));
        }
    }

    /// Gives up on members whose parts have not come, of collectives that the others had left before `time`.
    pub(crate) fn forget_before(&mut self, time: Nanos, dependencies: &mut Dependencies) {
        for Shard { open, spare } in &mut self.shards {
            let old = open.extract_if(|_, parts| parts.iter().all(|(_, interval)| interval.span.end < time));
            old.for_each(|(_, parts)| wait_for_root(self.locations, &parts, dependencies));
            spare.truncate(128);
        }
    }

    fn resolve(&self, parts: &mut [Completed], dependencies: &mut Dependencies) {
        let (pattern, group) = (parts[0].0.own.pattern, parts[0].0.id.group);
        // In the other patterns, a late member may be one that nobody needs.
        if (pattern.is_barrier() || pattern == Pattern::AllToAll) && !parts[0].0.own.runs_in_background {
            wait_for_progress(parts, dependencies);
        }
        match pattern {
            Pattern::Prefix => return wait_for_lower_ranks(self.locations, parts, dependencies),
            Pattern::Neighbours => return self.wait_for_neighbours(parts, dependencies),
            Pattern::OneToAll => wait_for_root(self.locations, parts, dependencies),
            _ => {}
        }
        let Some(last) = parts.iter().map(|(part, _)| part.arrival).max_by_key(order) else { return };
        if parts.iter().any(|(part, interval)| interval.span.end <= last.time && !part.own.needs_every_member) {
            parts.sort_unstable_by_key(|(part, _)| order(&part.arrival));
        }
        let join =
            LazyCell::new(|| (Join::of(parts.iter().map(|(part, _)| part.arrival)), route(self.locations, parts)));
        for &(ref part, interval) in &*parts {
            // Who leaves before the last arrives has waited, if at all, for the last before that.
            let last_before = || parts.partition_point(|(it, _)| it.arrival.time < interval.span.end).saturating_sub(1);
            let waits_for_last = interval.span.end > last.time || part.own.needs_every_member;
            let cause = if waits_for_last { last } else { parts[last_before()].0.arrival };
            let (kind, proof) = match pattern {
                Pattern::AllToOne if part.own.is_root => (WaitKind::EarlyReduce, Proof::Certain),
                // A tree passes data through other members, and a large message needs its receiver.
                Pattern::OneToAll | Pattern::AllToOne => (WaitKind::WaitAtCollective, Proof::Stalled),
                Pattern::Fence => (WaitKind::WaitAtFence, Proof::Certain),
                _ => (WaitKind::WaitAtCollective, Proof::Certain),
            };
            if proof == Proof::Certain {
                let source = || if waits_for_last { Source::Join(join.0.clone()) } else { Source::at(cause) };
                dependencies.add_edge(interval, part.own.bytes, || (source(), join.1));
            }
            let group = (cause.location == last.location).then_some(group);
            dependencies.add(Dependency { interval, cause, kind, proof, bytes: part.own.bytes, group });
        }
    }

    fn wait_for_neighbours(&self, parts: &mut [Completed], dependencies: &mut Dependencies) {
        parts.sort_unstable_by_key(|(part, _)| part.own.position);
        for &(ref part, interval) in &*parts {
            let member = self.job.member(self.locations[interval.location].rank);
            let sources = member.and_then(|member| member.trace.neighbours.get(&part.own.group)).into_iter().flatten();
            let arrivals = sources.filter_map(|&source| Some(parts.get(source as usize)?.0.arrival));
            for arrival in arrivals.clone() {
                let route = || Route::of_collective(self.locations, [interval.location, arrival.location].into_iter());
                dependencies.add_edge(interval, part.own.bytes, || (Source::at(arrival), route()));
            }
            if let Some(cause) = arrivals.filter(|arrival| arrival.time < interval.span.end).max_by_key(order) {
                dependencies.add(certain(part, interval, cause, WaitKind::WaitAtCollective));
            }
        }
    }
}

fn route(locations: &Locations, parts: &[Completed]) -> Route {
    Route::of_collective(locations, parts.iter().map(|(part, _)| part.arrival.location))
}

fn certain(part: &Part, interval: BlockingInterval, cause: Point, kind: WaitKind) -> Dependency {
    Dependency { interval, cause, kind, proof: Proof::Certain, bytes: part.own.bytes, group: None }
}

/// Many runtimes move a nonblocking collective on only inside a call, so a member that posted in time still holds the others
/// up until it comes to wait.
fn wait_for_progress(parts: &mut [Completed], dependencies: &mut Dependencies) {
    let Some(posted) = parts.iter().map(|(part, _)| part.arrival.time).max() else { return };
    let is_late = |interval: &BlockingInterval| interval.span.begin.since(posted) > MIN_STALL_NS;
    if !parts.iter().any(|(_, interval)| is_late(interval)) {
        return;
    }
    parts.sort_unstable_by_key(|(_, interval)| order(&interval.start()));
    for &(ref part, interval) in &*parts {
        let entered = parts.partition_point(|(_, other)| other.span.begin < interval.span.end);
        if let Some((_, last)) = parts[..entered].last().filter(|(_, last)| is_late(last)) {
            let (kind, group) = (WaitKind::WaitAtCollective, (entered == parts.len()).then_some(part.id.group));
            let (cause, bytes) = (last.start(), part.own.bytes);
            dependencies.add(Dependency { interval, cause, kind, proof: Proof::Stalled, bytes, group });
        }
    }
}

/// All that can be said without every member's part.
fn wait_for_root(locations: &Locations, parts: &[Completed], dependencies: &mut Dependencies) {
    if let Some((root, _)) = parts.iter().find(|(part, _)| part.own.is_root && part.own.pattern == Pattern::OneToAll) {
        let route = LazyCell::new(|| route(locations, parts));
        for &(ref part, interval) in parts {
            dependencies.add(certain(part, interval, root.arrival, WaitKind::LateBroadcast));
            dependencies.add_edge(interval, part.own.bytes, || (Source::at(root.arrival), *route));
        }
    }
}

fn wait_for_lower_ranks(locations: &Locations, parts: &mut [Completed], dependencies: &mut Dependencies) {
    parts.sort_unstable_by_key(|(part, _)| part.own.position);
    let (mut last, route) = (parts[0].0.arrival, LazyCell::new(|| route(locations, parts)));
    for &(ref part, interval) in &*parts {
        dependencies.add_edge(interval, part.own.bytes, || (Source::at(last), *route));
        last = std::cmp::max_by_key(last, part.arrival, order);
        dependencies.add(certain(part, interval, last, WaitKind::WaitAtCollective));
    }
}
