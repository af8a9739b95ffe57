//! Brings the members' parts in each collective together, and finds whom each of them needed.

use commtrace_format::Pattern;
use rustc_hash::FxHashMap;

use super::{
    Point, Stay, Strands, WaitKind,
    log::{Need, Needs, Proof},
    sequencer::MIN_STALL_NS,
    turns::{Occasion, Turn},
};
use crate::{
    Job,
    model::{GroupIndex, Nanos},
};

type Part = (Turn, Stay);

pub struct Meetings<'a> {
    job: &'a Job,
    strands: &'a Strands,
    /// How many of each group's members are in the trace, and how many it has.
    sizes: FxHashMap<GroupIndex, (usize, usize)>,
    open: FxHashMap<Occasion, Vec<Part>>,
    spare: Vec<Vec<Part>>,
}

fn order(point: &Point) -> (Nanos, u32) {
    (point.time, point.strand.0)
}

impl<'a> Meetings<'a> {
    pub fn new(job: &'a Job, strands: &'a Strands) -> Self {
        let mut sizes = FxHashMap::default();
        for member in &job.members {
            for (own, group) in member.trace.groups.values().filter_map(|it| Some((it, member.group_index(it.id)?))) {
                sizes.entry(group).or_insert((0, own.size as usize + own.remote_size as usize)).0 += 1;
            }
        }
        Self { job, strands, sizes, open: FxHashMap::default(), spare: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, part: Part, needs: &mut Needs) {
        let occasion = part.0.occasion;
        let Some(&(present, size)) = self.sizes.get(&occasion.group).filter(|&&(present, _)| present > 1) else {
            return;
        };
        let parts = self.open.entry(occasion).or_insert_with(|| self.spare.pop().unwrap_or_default());
        parts.push(part);
        if parts.len() >= present
            && let Some(mut parts) = self.open.remove(&occasion)
        {
            match present >= size {
                true => self.resolve(&mut parts, needs),
                false => wait_for_root(&parts, needs),
            }
            parts.clear();
            // A small group could get the room of a large one, until all had as much.
            self.spare.extend(Some(parts).filter(|parts| parts.capacity() <= 64));
        }
    }

    /// Gives up on members whose parts have not come, of collectives that the others had left before `time`.
    pub fn forget_before(&mut self, time: Nanos, needs: &mut Needs) {
        let old = self.open.extract_if(|_, parts| parts.iter().all(|(_, stay)| stay.span.end < time));
        old.for_each(|(_, parts)| wait_for_root(&parts, needs));
        self.spare.truncate(1024);
    }

    fn resolve(&self, parts: &mut [Part], needs: &mut Needs) {
        let (pattern, group) = (parts[0].0.pattern, parts[0].0.occasion.group);
        // In the other patterns, a late member may be one that nobody needs.
        if pattern.is_barrier() || pattern == Pattern::AllToAll {
            wait_for_progress(parts, needs);
        }
        match pattern {
            Pattern::Prefix => return wait_for_lower_ranks(parts, needs),
            Pattern::Neighbours => return self.wait_for_neighbours(parts, needs),
            Pattern::OneToAll => wait_for_root(parts, needs),
            _ => {}
        }
        let Some(last) = parts.iter().map(|(turn, _)| turn.arrival).max_by_key(order) else { return };
        let needs_all = |turn: &Turn| {
            pattern.is_barrier()
                || turn.bytes > 0 && (pattern == Pattern::AllToAll || pattern == Pattern::AllToOne && turn.is_root)
        };
        if parts.iter().any(|(turn, stay)| stay.span.end <= last.time && !needs_all(turn)) {
            parts.sort_unstable_by_key(|(turn, _)| order(&turn.arrival));
        }
        for &(ref turn, stay) in &*parts {
            // Who leaves before the last arrives has waited, if at all, for the last before that.
            let cause = match stay.span.end > last.time || needs_all(turn) {
                true => last,
                false => {
                    parts[parts.partition_point(|(it, _)| it.arrival.time < stay.span.end).saturating_sub(1)].0.arrival
                }
            };
            let (kind, proof) = match pattern {
                Pattern::AllToOne if turn.is_root => (WaitKind::EarlyReduce, Proof::Certain),
                // A tree passes data through other members, and a large message needs its receiver.
                Pattern::OneToAll | Pattern::AllToOne => (WaitKind::WaitAtCollective, Proof::Stalled),
                Pattern::Fence => (WaitKind::WaitAtFence, Proof::Certain),
                _ => (WaitKind::WaitAtCollective, Proof::Certain),
            };
            let meeting = (cause.strand == last.strand).then_some(group);
            needs.add(Need { stay, cause, kind, proof, bytes: turn.bytes, meeting });
        }
    }

    fn wait_for_neighbours(&self, parts: &mut [Part], needs: &mut Needs) {
        parts.sort_unstable_by_key(|(turn, _)| turn.position);
        for &(ref turn, stay) in &*parts {
            let member = self.job.member(self.strands[stay.strand].rank);
            let sources = member.and_then(|member| member.trace.neighbours.get(&turn.id)).into_iter().flatten();
            let arrivals = sources.filter_map(|&source| Some(parts.get(source as usize)?.0.arrival));
            if let Some(cause) = arrivals.filter(|arrival| arrival.time < stay.span.end).max_by_key(order) {
                needs.add(certain(turn, stay, cause, WaitKind::WaitAtCollective));
            }
        }
    }
}

fn certain(turn: &Turn, stay: Stay, cause: Point, kind: WaitKind) -> Need {
    Need { stay, cause, kind, proof: Proof::Certain, bytes: turn.bytes, meeting: None }
}

/// Many runtimes move a nonblocking collective on only inside a call, so a member that posted in time still holds the others
/// up until it comes to wait.
fn wait_for_progress(parts: &mut [Part], needs: &mut Needs) {
    let Some(posted) = parts.iter().map(|(turn, _)| turn.arrival.time).max() else { return };
    let is_late = |stay: &Stay| stay.span.begin.since(posted) > MIN_STALL_NS;
    if !parts.iter().any(|(_, stay)| is_late(stay)) {
        return;
    }
    parts.sort_unstable_by_key(|(_, stay)| order(&stay.start()));
    for &(ref turn, stay) in &*parts {
        let entered = parts.partition_point(|(_, other)| other.span.begin < stay.span.end);
        if let Some((_, last)) = parts[..entered].last().filter(|(_, last)| is_late(last)) {
            let (kind, meeting) = (WaitKind::WaitAtCollective, (entered == parts.len()).then_some(turn.occasion.group));
            needs.add(Need { stay, cause: last.start(), kind, proof: Proof::Stalled, bytes: turn.bytes, meeting });
        }
    }
}

/// All that can be said without every member's part.
fn wait_for_root(parts: &[Part], needs: &mut Needs) {
    if let Some((root, _)) = parts.iter().find(|(turn, _)| turn.is_root && turn.pattern == Pattern::OneToAll) {
        parts.iter().for_each(|(turn, stay)| needs.add(certain(turn, *stay, root.arrival, WaitKind::LateBroadcast)));
    }
}

fn wait_for_lower_ranks(parts: &mut [Part], needs: &mut Needs) {
    parts.sort_unstable_by_key(|(turn, _)| turn.position);
    let mut last = parts[0].0.arrival;
    for (turn, stay) in &*parts {
        last = std::cmp::max_by_key(last, turn.arrival, order);
        needs.add(certain(turn, *stay, last, WaitKind::WaitAtCollective));
    }
}
