//! Checks the result of a collective algorithm. It follows every copy and reduction in the task graph, noting whose input
//! each range of memory holds, and compares that with what the collective promises.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use commtrace_format::Action;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Tasks,
    contracts::{BLOCK, Contract},
};
use crate::{
    check::{Check, Kind, Occurrence, Occurrences, Place, named},
    graph::{Annotation, EdgeKind, List, Memory, NodeId, Slice, State, task},
    job::{Nanos, Rank, Span},
};

/// Stands for a rank where data went through something that the graph does not show.
const OPAQUE: u32 = u32::MAX;

/// A rank, the number of a byte of its input, and how often that is in the sum.
type Term = (u32, u64, u32);

/// The terms are those of the byte that lies `skip` before its first.
#[derive(Clone)]
struct Segment {
    length: u64,
    terms: Rc<[Term]>,
    skip: u64,
}

/// Segments that follow each other. One without terms holds nothing that is known, and adds nothing to a sum.
type Data = Vec<Segment>;

#[derive(Default)]
struct Memories(FxHashMap<(Rank, Memory), BTreeMap<u64, Segment>>);

impl Segment {
    fn new(length: u64, terms: &[Term]) -> Self {
        Self { length, terms: terms.into(), skip: 0 }
    }

    fn part(&self, from: u64, length: u64) -> Self {
        Self { length, terms: self.terms.clone(), skip: self.skip.wrapping_add(from) }
    }

    fn terms(&self) -> impl Iterator<Item = Term> {
        self.terms.iter().map(|&(rank, first, times)| (rank, first.wrapping_add(self.skip), times))
    }

    fn plus(&self, other: &Self) -> Self {
        let mut terms: Vec<_> = self.terms().chain(other.terms()).collect();
        terms.sort();
        terms.dedup_by(|next, kept| {
            let is_same = (next.0, next.1) == (kept.0, kept.1);
            kept.2 = kept.2.saturating_add(if is_same { next.2 } else { 0 });
            is_same
        });
        // A sum of so many more terms than any collective has is wrong whatever they are.
        terms.truncate(1 << 17);
        Self::new(self.length, &terms)
    }
}

fn opaque(slice: &Slice) -> Data {
    vec![Segment::new(slice.length, &[(OPAQUE, 0, 1)])]
}

fn sum(one: Data, other: Data) -> Data {
    let (mut sum, mut others) = (Vec::new(), other.into_iter());
    let mut other = others.next();
    for mut one in one {
        while let Some(next) = other.take_if(|_| one.length > 0) {
            let length = one.length.min(next.length);
            sum.push(one.part(0, length).plus(&next.part(0, length)));
            one = one.part(length, one.length - length);
            other = if length < next.length { Some(next.part(length, next.length - length)) } else { others.next() };
        }
        sum.extend((one.length > 0).then_some(one));
    }
    sum
}

impl Memories {
    fn read(&self, slice: &Slice) -> Data {
        let (mut data, mut at) = (Vec::new(), slice.offset);
        if let Some(segments) = self.0.get(&(slice.rank, slice.memory)) {
            let first = segments.range(..=at).next_back().map_or(at, |(&begin, _)| begin);
            let overlapping =
                segments.range(first..slice.end()).filter(|(begin, it)| *begin + it.length > slice.offset);
            for (&begin, segment) in overlapping {
                data.extend((begin > at).then(|| Segment::new(begin - at, &[])));
                let (from, end) = (at.max(begin), (begin + segment.length).min(slice.end()));
                data.extend((end > from).then(|| segment.part(from - begin, end - from)));
                at = end;
            }
        }
        data.extend((at < slice.end()).then(|| Segment::new(slice.end() - at, &[])));
        data
    }

    fn write(&mut self, slice: &Slice, data: Data) {
        let (segments, end) = (self.0.entry((slice.rank, slice.memory)).or_default(), slice.end());
        for cut in [slice.offset, end] {
            if let Some((&begin, segment)) =
                segments.range_mut(..cut).next_back().filter(|(begin, it)| *begin + it.length > cut)
            {
                let rest = segment.part(cut - begin, begin + segment.length - cut);
                segment.length = cut - begin;
                segments.insert(cut, rest);
            }
        }
        segments.extract_if(slice.offset..end, |_, _| true).count();
        let mut at = slice.offset;
        for segment in data {
            let length = segment.length.min(end - at);
            segments.extend((length > 0 && !segment.terms.is_empty()).then(|| (at, segment.part(0, length))));
            at += length;
        }
    }

    fn declare(&mut self, contract: &Contract) {
        for (slice, first) in &contract.inputs {
            self.write(slice, vec![Segment::new(slice.length, &[(contract.rank, *first, 1)])]);
        }
    }

    fn apply(&mut self, to: &Slice, sources: impl Iterator<Item = Data>, accumulates: bool) {
        let data = accumulates.then(|| self.read(to)).into_iter().chain(sources).reduce(sum);
        self.write(to, data.unwrap_or_default());
    }

    /// The first range that is wrong, counted from the start of the output. `Err` if some range cannot be told.
    fn verify(&self, contract: &Contract) -> Result<Option<String>, ()> {
        for (slice, ranks, first) in &contract.outputs {
            let (mut at, data) = (0, self.read(slice));
            for (index, segment) in data.iter().enumerate() {
                let (terms, expected) = (Vec::from_iter(segment.terms()), first + at);
                if terms.iter().any(|&(rank, ..)| rank == OPAQUE) {
                    return Err(());
                }
                if !terms.iter().copied().eq(ranks.clone().map(|rank| (rank, expected, 1))) {
                    let begin = slice.offset.wrapping_sub(contract.output_address).wrapping_add(at);
                    let is_alike = |next: &&Segment| {
                        next.terms().map(|it| (it.0, it.2)).eq(terms.iter().map(|it| (it.0, it.2)))
                            && terms.len() != ranks.len()
                    };
                    let length =
                        segment.length + data[index + 1..].iter().take_while(is_alike).map(|it| it.length).sum::<u64>();
                    let range =
                        format!("bytes {begin}-{} of rank {}'s output", begin.wrapping_add(length - 1), slice.rank.0);
                    let faults = faults(&terms, ranks.clone(), expected);
                    return Ok(Some(format!("after the {}, {range} {faults}", contract.name)));
                }
                at += segment.length;
            }
        }
        Ok(None)
    }
}

fn faults(terms: &[Term], ranks: std::ops::Range<u32>, expected: u64) -> String {
    let is_right = |term: &&Term| ranks.contains(&term.0) && term.1 == expected;
    let present: BTreeSet<_> = terms.iter().filter(is_right).map(|term| term.0).collect();
    let missing: BTreeSet<_> = ranks.clone().filter(|rank| !present.contains(rank)).collect();
    let doubled: BTreeSet<_> = terms.iter().filter(is_right).filter(|term| term.2 > 1).map(|term| term.0).collect();
    let misplaced = terms.iter().find(|term| !is_right(term)).map(|&(rank, first, _)| {
        let block = first / BLOCK;
        let block = if block == expected / BLOCK { String::new() } else { format!(" of the block for rank {block}") };
        format!("hold rank {rank}'s input from byte {}{block}, which is misplaced", first % BLOCK)
    });
    let missing = (!missing.is_empty()).then(|| format!("are missing the input of {}", named(&missing)));
    let doubled = (!doubled.is_empty()).then(|| format!("have the input of {} doubled", named(&doubled)));
    [missing, doubled, misplaced].into_iter().flatten().join(", and ")
}

pub(crate) fn check_dataset(tasks: &Tasks, contracts: &[Contract], check: &mut Check) {
    let (graph, mut memories, mut writers) = (tasks.graph, Memories::default(), FxHashMap::default());
    contracts.iter().for_each(|contract| memories.declare(contract));
    for &id in tasks.order.iter().filter(|&&id| !graph.node(id).slices.is_empty()) {
        let moves = tasks.moves(id);
        for (to, sources) in &moves {
            let data: Vec<_> = sources.iter().map(|source| memories.read(source)).collect();
            let is_source = sources.iter().any(|it| (it.rank, it.memory, it.offset) == (to.rank, to.memory, to.offset));
            memories.apply(to, data.into_iter(), graph.node(id).label.task.ends_with(task::REDUCE) && !is_source);
            writers.insert(to.rank, id);
        }
        let written =
            graph.node(id).slices.iter().filter(|it| matches!(it.list, List::Destination | List::Destinations));
        written.filter(|_| moves.is_empty()).for_each(|slice| memories.write(slice, opaque(slice)));
    }
    let mut found = Occurrences::default();
    for contract in contracts {
        let (verdict, rank) = (memories.verify(contract), [Rank(contract.rank)]);
        check.cover(Kind::WrongResult, verdict.is_ok().into(), verdict.is_err().into());
        if let Ok(Some(fault)) = verdict {
            let nodes = Vec::from_iter(writers.get(&rank[0]).copied());
            let it = Occurrence { nodes: &nodes, ..Occurrence::new(Kind::WrongResult, Nanos(0), &rank, &[]) };
            found.add((), it, || format!("{fault}."));
        }
    }
    check.findings.extend(found.into_findings());
}

/// `is_ordered` says that the graph has every message.
pub(crate) fn check_declared(tasks: &Tasks, is_ordered: bool, found: &mut Occurrences<Place>, check: &mut Check) {
    let declarations = tasks.annotations.iter().filter(|(_, it)| matches!(it, Annotation::Declares(_)));
    let declared = declarations.filter(|&(&id, _)| tasks.owns(id)).count() as u64;
    check.cover(Kind::WrongResult, 0, if is_ordered { 0 } else { declared });
    if declared == 0 || !is_ordered {
        return;
    }
    let (graph, mut memories, mut has_declared) = (tasks.graph, Memories::default(), FxHashSet::default());
    let transfers: FxHashMap<_, _> =
        graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify).map(|edge| (edge.to, edge.from - 1)).collect();
    let (mut open, mut under_way, mut verified) =
        (FxHashMap::<Rank, (NodeId, Contract)>::default(), FxHashMap::<NodeId, Data>::default(), 0);
    for &id in &tasks.order {
        let (node, rank) = (graph.node(id), graph.rank_of(id));
        match tasks.annotations.get(&id) {
            Some(Annotation::Declares(declaration)) => {
                let is_threaded = tasks.threaded.contains(&rank);
                let contract = Contract::of(declaration, rank, [Memory::Process; 2]).filter(|_| !is_threaded);
                memories.0.remove(&(rank, Memory::Process));
                has_declared.insert(rank);
                open.remove(&rank);
                open.extend(contract.inspect(|it| memories.declare(it)).map(|contract| (rank, (id, contract))));
            }
            Some(Annotation::Verifies) => {
                let Some((begin, contract)) = open.remove(&rank) else { continue };
                let Ok(fault) = memories.verify(&contract) else { continue };
                let times = [graph.node(begin).span.begin, node.span.end];
                if !tasks.owns(begin) || fault.is_some() && tasks.hints.has_lost_edge_between(times) {
                    continue;
                }
                verified += 1;
                let Some(fault) = fault else { continue };
                let (place, ranks) = (tasks.place(begin), [rank]);
                let message = || format!("{fault}; it is declared at {}.", place.site);
                found.add(
                    place.clone(),
                    Occurrence::new(Kind::WrongResult, node.span.begin, &ranks, &[&place]),
                    message,
                );
            }
            _ if node.slices.is_empty() => {}
            annotation => {
                // A rank may have declared its input before the segment began.
                let is_followed = |rank| tasks.own.begin == Span::ALL.begin || has_declared.contains(&rank);
                let is_plain =
                    |slice: &Slice| slice.group == 0 && slice.memory == Memory::Process && is_followed(slice.rank);
                let read = |slice: &Slice| if is_plain(slice) { memories.read(slice) } else { opaque(slice) };
                let (source, sent) =
                    (node.slice(List::Source), transfers.get(&id).and_then(|transfer| under_way.remove(transfer)));
                if tasks.is_message(id) {
                    under_way.extend(source.filter(|_| open.contains_key(&rank)).map(|source| (id, read(&source))));
                    continue;
                }
                // A receive that nobody waited for may not have arrived.
                let Some(to) = node.slice(List::Destination).filter(|_| node.state == State::Done) else { continue };
                let is_move = matches!(annotation, Some(Annotation::Remote { .. }))
                    || node.label.action().is_some_and(|it| it.is_declared() || it == Action::Local);
                let data = source.filter(|_| is_move).map(|source| read(&source)).or(sent);
                let data = data.filter(|_| to.group == 0).unwrap_or_else(|| opaque(&to));
                memories.apply(&to, [data].into_iter(), node.label.task == task::REDUCE);
            }
        }
    }
    check.cover(Kind::WrongResult, verified, declared - verified);
}
