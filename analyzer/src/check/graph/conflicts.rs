//! Finds two accesses to the same bytes, one of them a write, that nothing orders.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    ops::Range,
};

use rustc_hash::FxHashMap;

use super::{
    Tasks,
    intervals::{Interval, intervals},
    precedence::Precedence,
    strides::Elements,
    windows::Windows,
};
use crate::{
    check::{Check, Kind, Occurrence, Occurrences, Place, calls::datatypes},
    graph::{Annotation, List, Lock, Memory, NodeId, Slice, State, Symmetric, UNKNOWN_HOLES, shmem, task},
    job::{GroupIndex, Nanos, Rank, Span},
    units::count,
};

/// An access is compared with at most so many earlier ones that overlap it and are still of interest.
const MAX_COMPARISONS: usize = 512;
/// With more accesses than this in flight beside it, an access is kept until another stands in for it.
const MAX_IN_FLIGHT: usize = 64;

#[derive(Clone, Copy)]
struct Access {
    node: NodeId,
    slice: Slice,
    writes: bool,
    /// Of an access to another rank's window.
    remote: Option<Remote>,
    symmetric: Option<Symmetric>,
}

#[derive(Clone, Copy, PartialEq)]
struct Remote {
    is_atomic: bool,
    lock: Option<Lock>,
    fences: Option<u64>,
}

/// Accesses are compared only within one, since the order between threads is not known. A rank's own use of its window is in
/// two.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Space {
    Thread(Rank, u64),
    Window(Rank, GroupIndex),
    Symmetric(Rank),
    Memory(Rank, Memory),
}

/// An access's offset and its serial number.
type Key = (u64, u32);

#[derive(Default)]
struct Earlier {
    /// By the size class of their lengths, which bounds how far before an address an access that covers it can begin.
    by_class: BTreeMap<u32, BTreeMap<Key, Access>>,
    /// The last access that each must be compared with, if that is known, and its class and key.
    expiries: BinaryHeap<Reverse<(u32, u32, Key)>>,
}

impl Earlier {
    fn forget_before(&mut self, serial: u32) {
        while let Some(&Reverse((_, class, key))) = self.expiries.peek().filter(|it| it.0.0 < serial) {
            self.expiries.pop();
            self.by_class.get_mut(&class).map(|accesses| accesses.remove(&key));
        }
    }
}

struct Search<'a> {
    tasks: &'a Tasks<'a>,
    windows: &'a Windows,
    /// Whether the graph has every edge between ranks.
    is_ordered: bool,
    /// Atomics that fetch, and loads from a window, may be the program's own locks and flags, whose order no edge shows.
    has_flags: bool,
    /// Whether the trace says where OpenSHMEM's accesses land.
    knows_targets: bool,
    checked: u64,
    skipped: u64,
    found: Occurrences<(Place, Place)>,
}

/// What the segments of a trace have shown so far.
#[derive(Default)]
pub(crate) struct Conflicts {
    found: Occurrences<(Place, Place)>,
    is_old_trace: bool,
    has_threads: bool,
    /// One-sided accesses have been checked in more than one segment.
    has_segmented_epochs: bool,
}

impl Conflicts {
    pub(crate) fn check(&mut self, tasks: &Tasks, is_ordered: bool, check: &mut Check) {
        let mut annotations = tasks.annotations.values();
        let has_remote =
            annotations.clone().any(|it| matches!(it, Annotation::Remote { .. } | Annotation::Symmetric(_)));
        let has_flags = tasks.hints.loads_from_windows
            || annotations.any(|it| matches!(it, Annotation::Remote { slice: 0, is_atomic: true, .. }));
        let knows_targets = !tasks.job.is_some_and(shmem::is_old_trace);
        let windows = &Windows::of(tasks);
        let search = |across_ranks, found| {
            let mut search =
                Search { tasks, windows, is_ordered, has_flags, knows_targets, checked: 0, skipped: 0, found };
            search.run(across_ranks);
            search
        };
        // Mostly each rank's own order is enough to clear a trace, and then no clock needs more than its own locations.
        let cleared = (tasks.job.is_some() && !has_remote).then(|| search(false, Occurrences::default()));
        match cleared.filter(|search| search.found.is_empty() && (search.skipped == 0 || tasks.own == Span::ALL)) {
            Some(cleared) => check.cover(Kind::MemoryConflict, cleared.checked, cleared.skipped),
            None => {
                let Search { checked, skipped, found, .. } = search(true, std::mem::take(&mut self.found));
                check.cover(Kind::MemoryConflict, checked, skipped);
                self.found = found;
            }
        }
        (self.is_old_trace, self.has_threads) = (!knows_targets, self.has_threads || !tasks.threaded.is_empty());
        self.has_segmented_epochs |= has_remote && tasks.own != Span::ALL;
    }

    /// Two tasks that are at most `reach` tasks apart have been in one segment.
    pub(crate) fn conclude(self, reach: usize, check: &mut Check) {
        check.findings.extend(self.found.into_findings());
        if self.is_old_trace {
            let note = shmem::OLD_TRACE_NOTE;
            check.notes.push(format!(
                "{note} So its strided calls, and its accesses at their targets, are not checked for conflicts."
            ));
        }
        if self.has_threads {
            check.notes.push(
                "The order between threads is not known, so only accesses of one thread are compared for conflicts."
                    .into(),
            );
        }
        if self.has_segmented_epochs {
            check.notes.push(format!(
                "The trace is long, so two one-sided accesses may not have been compared if the job has more than {} tasks \
                 between them.",
                count(reach as u64)
            ));
        }
    }
}

impl Search<'_> {
    fn run(&mut self, across_ranks: bool) {
        let (mut precedence, mut spaces) =
            (Precedence::new(self.tasks, across_ranks), FxHashMap::<Space, Earlier>::default());
        let (mut accesses, mut overlapping, mut serial) = (Vec::new(), Vec::new(), 0u32);
        let mut lifetimes = self.lifetimes(&intervals(self.tasks, &precedence.successors));
        for &id in &self.tasks.order {
            precedence.visit(id);
            let is_own = u64::from(self.tasks.owns(id));
            self.skipped += is_own * self.accesses_of(id, &mut accesses);
            for (space, access) in accesses.drain(..) {
                let (earlier, slice) = (spaces.entry(space).or_default(), access.slice);
                serial += 1;
                earlier.forget_before(serial);
                let Earlier { by_class: earlier, expiries } = earlier;
                for (&class, accesses) in earlier.iter() {
                    let near =
                        accesses.range((slice.offset.saturating_sub(u64::MAX >> (63 - class)), 0)..(slice.end(), 0));
                    let near = near.filter(|(_, other)| other.slice.end() > slice.offset).take(MAX_COMPARISONS);
                    overlapping.extend(near.map(|(&key, &other)| (class, key, other)));
                }
                let mut is_known = overlapping.len() < MAX_COMPARISONS;
                for (class, key, other) in overlapping.drain(..) {
                    let is_after = self.is_after(&precedence, space, &other, &access);
                    let are_own = matches!(space, Space::Window(..)) && access.remote.or(other.remote).is_none();
                    if !is_after && (access.writes || other.writes) && !are_own {
                        is_known &= self.judge(&other, &access).is_some();
                    }
                    if self.stands_in_for(&access, &other, is_after) {
                        earlier.get_mut(&class).map(|accesses| accesses.remove(&key));
                    }
                }
                *(if is_known { &mut self.checked } else { &mut self.skipped }) += is_own;
                let (class, key) = (slice.length.ilog2(), (slice.offset, serial));
                match lifetimes.pop().flatten() {
                    Some(0) => continue,
                    Some(lifetime) => expiries.push(Reverse((serial + lifetime, class, key))),
                    None => {}
                }
                earlier.entry(class).or_default().insert(key, access);
            }
        }
    }

    /// Whether the access that is being visited begins only once an earlier one is over.
    fn is_after(&self, precedence: &Precedence, space: Space, earlier: &Access, later: &Access) -> bool {
        let graph = self.tasks.graph;
        if let Some([Some(one), Some(other)]) =
            earlier.remote.zip(later.remote).map(|(one, other)| [one.fences, other.fences])
            && one != other
        {
            return true;
        }
        // A receive's node stands for its message's arrival, but its buffer is MPI's from its posting on.
        let node = graph.node(later.node);
        let was_posted_first =
            || node.label.task == task::WAIT && node.span.begin < graph.node(earlier.node).span.begin;
        let is_in_flight = || self.tasks.job.is_some() && graph.locations[node.location as usize].queue > 0;
        precedence.is_after(earlier.node)
            && !(matches!(space, Space::Thread(..)) && later.writes && is_in_flight() && was_posted_first())
            && earlier
                .remote
                .and_then(|_| self.windows.arrival(earlier.node))
                .is_none_or(|flush| precedence.is_after(flush))
    }

    /// For each access, from the last to the first: how many accesses later comes the last one that may conflict with it.
    fn lifetimes(&self, intervals: &[Interval]) -> Vec<Option<u32>> {
        let (mut lifetimes, mut accesses) = (Vec::new(), Vec::new());
        // Of the later accesses of each thread, those that begin first.
        let mut spaces = FxHashMap::<Space, VecDeque<(u32, usize, Range<u64>)>>::default();
        for &id in self.tasks.order.iter().rev() {
            self.accesses_of(id, &mut accesses);
            for (space, Access { slice, .. }) in accesses.drain(..).rev() {
                let Space::Thread(rank, _) = space else {
                    lifetimes.push(None);
                    continue;
                };
                let is_own = rank == self.tasks.graph.rank_of(id);
                let Interval { begin, end } = if is_own { intervals[id as usize] } else { Interval::UNORDERED };
                let (later, own) = (spaces.entry(space).or_default(), lifetimes.len());
                let concurrent = later.partition_point(|it| it.0 < end);
                let overlapping =
                    later.range(..concurrent).filter(|it| it.2.start < slice.end() && slice.offset < it.2.end);
                let lifetime = || overlapping.map(|it| (own - it.1) as u32).max().unwrap_or(0);
                lifetimes.push((concurrent <= MAX_IN_FLIGHT).then(lifetime));
                later.insert(later.partition_point(|it| it.0 < begin), (begin, own, slice.offset..slice.end()));
                later.truncate(MAX_IN_FLIGHT + 1);
            }
        }
        lifetimes
    }

    /// Whether whatever conflicts with the old access from now on also conflicts with the new.
    fn stands_in_for(&self, new: &Access, old: &Access, is_after: bool) -> bool {
        let (graph, [own, other]) = (self.tasks.graph, [new.slice, old.slice]);
        let is_alike = (own.offset, own.length, own.group) == (other.offset, other.length, other.group);
        let covers = own.group == 0 && own.offset <= other.offset && other.end() <= own.end();
        // One line that repeats itself within an epoch would otherwise pile up.
        let is_repeat = (new.remote.is_some() || new.symmetric.is_some())
            && is_alike
            && graph.node(new.node).label == graph.node(old.node).label
            && graph.rank_of(new.node) == graph.rank_of(old.node);
        let kind = |it: &Access| (it.remote.map(|it| (it.is_atomic, it.lock)), it.symmetric.map(|it| it.is_atomic));
        is_repeat && new.writes == old.writes
            || is_after && (is_alike || covers) && (new.writes || !old.writes) && kind(new) == kind(old)
    }

    /// Returns the number of those that cannot be checked.
    fn accesses_of(&self, id: NodeId, found: &mut Vec<(Space, Access)>) -> u64 {
        let (graph, node) = (self.tasks.graph, self.tasks.graph.node(id));
        // A collective's hub repeats what the other ranks' own nodes say.
        let is_hub = node.slice(List::Sources).is_some();
        if self.tasks.job.is_some() && (!node.label.rules().accesses_program_memory || node.state != State::Done) {
            return 0;
        }
        let mut skipped = 0;
        let annotation = self.tasks.annotations.get(&id).copied();
        let read = if let Some(Annotation::Reads(slice)) = annotation { Some(slice) } else { None };
        for (position, slice) in node.slices.iter().chain(read).enumerate() {
            let writes = matches!(slice.list, List::Destination | List::Destinations);
            let is_unknown = slice.memory == Memory::Unknown;
            let is_at_target = matches!(annotation, Some(Annotation::Symmetric(it)) if it.slice == position);
            if is_at_target && (is_unknown || !self.knows_targets) {
                skipped += 1;
                continue;
            }
            if slice.list >= List::MergedSources || slice.length == 0 || is_unknown {
                continue;
            }
            let mut access = Access { node: id, slice: *slice, writes, remote: None, symmetric: None };
            let space = match annotation {
                _ if self.tasks.job.is_none() => {
                    access.slice.group = 0;
                    Space::Memory(slice.rank, slice.memory)
                }
                Some(&Annotation::Remote { slice: far, window, is_atomic, lock, fences, .. }) if far == position => {
                    access.remote = Some(Remote { is_atomic, lock, fences });
                    Space::Window(slice.rank, window)
                }
                Some(&Annotation::Symmetric(symmetric)) if is_at_target => {
                    access.symmetric = Some(symmetric);
                    Space::Symmetric(slice.rank)
                }
                Some(Annotation::Symmetric(symmetric)) if symmetric.has_read_source => continue,
                _ if writes && self.tasks.is_message(id) || is_hub && slice.rank != graph.rank_of(id) => continue,
                _ => Space::Thread(slice.rank, graph.locations[node.location as usize].stream),
            };
            found.push((space, access));
            if matches!(space, Space::Thread(rank, _) if rank == graph.rank_of(id)) {
                found.extend(self.windows.around(*slice).map(|window| (Space::Window(slice.rank, window), access)));
            }
        }
        skipped
    }

    /// `None` if it cannot be told.
    fn judge(&mut self, earlier: &Access, later: &Access) -> Option<()> {
        let graph = self.tasks.graph;
        let (ranks, nodes) = ([earlier, later].map(|it| graph.rank_of(it.node)), [earlier.node, later.node]);
        if earlier.remote.or(later.remote).is_some() {
            let [one_atomic, other_atomic] = [earlier, later].map(|it| it.remote.is_some_and(|it| it.is_atomic));
            let [one_lock, other_lock] = [earlier, later].map(|it| it.remote.and_then(|it| it.lock));
            let (hints, has_own_use) = (&self.tasks.hints, earlier.remote.and(later.remote).is_none());
            let reductions = nodes.map(|id| graph.node(id).label.reduction.as_deref());
            let go_together =
                reductions[0] == reductions[1] || reductions.iter().any(|it| matches!(it, Some("noop" | "replace")));
            let has_exclusive = [one_lock, other_lock].contains(&Some(Lock::Exclusive));
            let are_excluded = ranks[0] != ranks[1] && has_exclusive && !has_own_use;
            if one_atomic && other_atomic && (go_together || ranks[0] == ranks[1]) || are_excluded {
                return Some(());
            }
            let threads = nodes.map(|id| graph.locations[graph.node(id).location as usize].stream);
            let is_threaded = |rank| self.tasks.threaded.contains(&rank);
            let is_passive = one_lock.or(other_lock).is_some();
            let may_lock_own = has_own_use && (hints.locks_own_window || hints.locks_all_windows && has_exclusive);
            let has_mutex = [one_lock, other_lock] == [Some(Lock::Guarded); 2] || may_lock_own;
            let has_contact = || hints.has_contact_between(nodes.map(|id| graph.node(id).span.begin));
            let is_unsure = ranks[0] != ranks[1]
                && (!self.is_ordered
                    || is_passive && (self.has_flags || has_mutex || has_contact())
                    || ranks.into_iter().any(is_threaded));
            (!is_unsure && (ranks[0] != ranks[1] || threads[0] == threads[1])).then_some(())?;
        }
        let symmetric = earlier.symmetric.zip(later.symmetric);
        if symmetric.is_some_and(|(one, other)| one.is_atomic && other.is_atomic || ranks[0] == ranks[1]) {
            return Some(());
        }
        let Some(shared) = self.shared_bytes(earlier, later)? else { return Some(()) };
        if let Some((one, other)) = symmetric {
            let is_unsure = !self.is_ordered
                || one.may_be_ordered
                || other.may_be_ordered
                || self.tasks.hints.has_contact_between(nodes.map(|id| graph.node(id).span.begin))
                || ranks.iter().any(|rank| self.tasks.threaded.contains(rank));
            (!is_unsure).then_some(())?;
        }
        let [first, second] = nodes.map(|id| graph.node(id).span);
        if !self.tasks.owns(if first.begin > second.begin { nodes[0] } else { nodes[1] }) {
            return Some(());
        }
        let times = [first.begin.min(second.begin), first.end.max(second.end)];
        (!self.tasks.hints.has_lost_edge_between(times)).then_some(())?;
        let places = nodes.map(|id| self.tasks.place(id));
        let slice = Slice { offset: shared.start, length: shared.end - shared.start, ..later.slice };
        let time = if self.tasks.job.is_some() { graph.node(later.node).span.begin } else { Nanos(later.node.into()) };
        let (owner, both) = ([slice.rank], places.each_ref());
        let it =
            Occurrence { others: &owner, nodes: &nodes, ..Occurrence::new(Kind::MemoryConflict, time, &ranks, &both) };
        // A dataset's nodes have no lines, so its conflicts go together by their kinds of task.
        let key = |side: usize| match self.tasks.job {
            Some(_) => places[side].clone(),
            None => Place { call: graph.node(nodes[side]).label.task.clone(), site: String::new() },
        };
        self.found.add((key(0).min(key(1)), key(0).max(key(1))), it, || {
            let [one, other] = [earlier, later].map(|it| if it.writes { "writes" } else { "reads" });
            let what = self.tasks.describe(&slice);
            format!(
                "rank {}'s {} {one} {what}, and rank {}'s {} {other} them, with nothing to order the two.",
                ranks[0].0, places[0], ranks[1].0, places[1]
            )
        });
        Some(())
    }

    /// The first range that both touch. The outer `None` is for holes that are not known.
    fn shared_bytes(&self, one: &Access, other: &Access) -> Option<Option<Range<u64>>> {
        if let Some((one, other)) = Elements::of(&one.slice).zip(Elements::of(&other.slice)) {
            return Some(one.shared_with(other));
        }
        let [ones, others] = [self.blocks(one)?, self.blocks(other)?];
        let (mut ones, mut others) = (ones.iter().peekable(), others.iter().peekable());
        while let Some((&one, &other)) = ones.peek().zip(others.peek()) {
            let shared = one.start.max(other.start)..one.end.min(other.end);
            if !shared.is_empty() {
                return Some(Some(shared));
            }
            let ends_first = if one.end <= other.end { &mut ones } else { &mut others };
            ends_first.next();
        }
        Some(None)
    }

    fn blocks(&self, Access { node, slice, .. }: &Access) -> Option<Vec<Range<u64>>> {
        let mut blocks = Vec::new();
        if let Some(elements) = Elements::of(slice) {
            blocks.extend(elements.from(slice.offset).take(datatypes::MAX_BLOCKS + 1));
            return (blocks.len() <= datatypes::MAX_BLOCKS).then_some(blocks);
        }
        let trace =
            &self.tasks.job?.member(self.tasks.graph.rank_of(*node)).filter(|_| slice.group != UNKNOWN_HOLES)?.trace;
        let id = trace.holed_types.get(slice.group as usize - 1)?;
        let footprint = trace.footprints.get(id)?;
        let beyond_first = slice.length.checked_sub(footprint.length as u64)?;
        let before_first = if footprint.extent < 0 { beyond_first } else { 0 };
        let address = slice.offset.wrapping_sub(footprint.first as u64).wrapping_add(before_first);
        let count = 1 + beyond_first.checked_div(footprint.extent.unsigned_abs()).unwrap_or(0);
        datatypes::blocks(&trace.datatypes, trace.datatypes.get(id)?, address, count, &mut blocks)?;
        blocks.sort_unstable_by_key(|block| block.start);
        Some(blocks)
    }
}
