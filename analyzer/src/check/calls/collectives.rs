//! Checks that all ranks of a communicator call the same collectives in the same order, with arguments that agree.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::{Arc, Mutex, PoisonError},
};

use commtrace_format::{Call, CollectiveKind, Field, Layout, Pattern, Property, Reduction};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::{
    Inspector,
    blocks::Blocks,
    signatures::{Class, Classes, Signature},
    uneven_calls::{self, Camp},
};
use crate::{
    check::{Check, Finding, Kind, Place, subject},
    job::{GroupIndex, Job, Member, Nanos, Rank},
    ops::{CollectiveId, Origin, Poster, Rules, operation_name},
    saved::{Saved, saved_fields},
    trace::Ending,
};

const SHARDS: usize = 64;
/// Collectives that some rank has yet to make are no longer kept beyond these, in each shard.
const MAX_OPEN: usize = 1 << 14;

/// The groups of each shard for which an extra or a skipped call is looked for.
const MAX_EXPLAINED: usize = 4;

/// What all ranks must agree on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Terms {
    /// A hash of it.
    name: u64,
    root: Option<i64>,
    reduction: Option<u64>,
    /// The bytes for or from each rank, as the two sides of the call give them.
    block: Option<[u64; 2]>,
    /// Of the numbers that it gives and gets.
    classes: [Option<Class>; 2],
    /// On an intercommunicator each half gets what the other gives: whether it is in the second.
    half: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    calls: Vec<(Terms, Rank, Origin, Nanos)>,
    /// The ids of a shape and a datatype with which some rank has given such terms.
    tensors: Vec<(Terms, Rank, [u64; 2])>,
    /// The same for the datatypes that it gives and gets, where one of them has mixed types.
    mixtures: Vec<(Terms, Rank, [u64; 2])>,
    blocks: Blocks,
}

pub(crate) struct CollectiveChecker<'a> {
    job: &'a Job,
    /// The ranks of each group that left a trace.
    pub members: FxHashMap<GroupIndex, Arc<[Rank]>>,
    shards: Vec<Mutex<Shard>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Shard {
    open: FxHashMap<(GroupIndex, u64), Entry>,
    /// The first of each group that is wrong, since the later ones follow from it; and the first that only mixes types.
    wrong: BTreeMap<(GroupIndex, bool), (u64, Entry)>,
    checked: u64,
    skipped: u64,
}

fn terms(member: &Member, layout: &Layout, call: &Call, classes: &mut Classes) -> Terms {
    let position = |field| layout.args.fixed.iter().take(call.args.len()).position(|&it| it == Some(field));
    let (word, arg) = (|field| position(field).map(|at| call.args[at]), |field| layout.args.get(call.args, field));
    let kind = word(Field::Collective).and_then(CollectiveKind::from_repr);
    let name = kind.map_or(operation_name(&layout.name), |kind| <&str>::from(kind));
    let group = member.trace.groups.get(&layout.group(call));
    let is_inter = group.is_none_or(|group| group.remote_size > 0);
    let is_rooted = matches!(layout.pattern, Pattern::OneToAll | Pattern::AllToOne);
    let has_blocks = layout.is(Property::GathersBlocks)
        || layout.is(Property::ScattersBlocks)
        || matches!(kind, Some(CollectiveKind::Gatherv | CollectiveKind::Scatterv));
    let rules = Rules::of(layout.layer);
    let is_even = (is_rooted || matches!(layout.pattern, Pattern::AllToAll | Pattern::Prefix)) && !has_blocks;
    let side = |count, datatype| Some(arg(count).saturating_mul(member.trace.datatypes.get(&arg(datatype))?.size));
    let sides = match () {
        () if rules.has_symmetric_memory => [Some(arg(Field::Bytes)); 2],
        () if rules.has_generic_collective => {
            [Some(arg(Field::Bytes)).filter(|_| !is_rooted && kind != Some(CollectiveKind::ReduceScatter)); 2]
        }
        () => [side(Field::Count, Field::Datatype), side(Field::RecvCount, Field::RecvDatatype)],
    };
    let block = sides[0].or(sides[1]).zip(sides[1].or(sides[0])).map(<[u64; 2]>::from);
    let class = |[bytes, datatype]: [Field; 2]| {
        // Where each pair of ranks has a block of its own, the blocks are compared.
        let is_pairwise = layout.is(Property::ExchangesBlocks) || layout.pattern == Pattern::Neighbours;
        let is_compared =
            (rules.has_datatypes && !is_pairwise || rules.has_process_groups && is_even) && arg(bytes) > 0;
        let datatype = if rules.has_process_groups { Field::Datatype } else { datatype };
        is_compared.then(|| classes.of(&member.trace.datatypes, arg(datatype)))?
    };
    Terms {
        classes: [[Field::Bytes, Field::Datatype], [Field::RecvBytes, Field::RecvDatatype]].map(class),
        half: group.filter(|_| is_inter && !is_rooted).map(|it| it.in_second_half),
        name: FxBuildHasher.hash_one(name),
        root: word(Field::Root).filter(|_| is_rooted && !is_inter).map(|root| root as i64),
        reduction: word(Field::Reduction),
        block: block.filter(|_| is_even && !is_inter),
    }
}

impl Entry {
    fn is_wrong(&self) -> bool {
        let first = self.calls[0].0;
        let agrees = |terms: &Terms| {
            *terms
                == Terms {
                    block: terms.block.and(first.block).or(terms.block),
                    classes: terms.classes,
                    half: terms.half,
                    ..first
                }
        };
        self.blocks.disagreement().is_some()
            || first.block.is_some_and(|[given, gotten]| given != gotten)
            || !self.calls.iter().all(|(terms, ..)| agrees(terms))
    }

    fn mixes_types(&self) -> bool {
        let mut first = [None; 2];
        let differs = |(terms, ..): &(Terms, Rank, Origin, Nanos)| {
            terms.classes.iter().zip([false, true]).any(|(class, gets)| {
                let direction = usize::from(terms.half.is_some_and(|half| half != gets));
                class.is_some_and(|class| *first[direction].get_or_insert(class) != class)
            })
        };
        self.blocks.mixed.is_some() || { self.calls.iter() }.any(differs)
    }
}

impl Shard {
    /// `is_left_out` says that some rank has finished without it.
    fn keep_if_wrong(&mut self, (group, number): (GroupIndex, u64), entry: Entry, is_left_out: bool) {
        let is_wrong = is_left_out || entry.is_wrong();
        let key = (group, !is_wrong);
        if (is_wrong || entry.mixes_types()) && self.wrong.get(&key).is_none_or(|&(first, _)| number < first) {
            self.wrong.insert(key, (number, entry));
        }
    }
}

fn name_numbers(names: [Option<String>; 2]) -> String {
    match names {
        [Some(given), Some(gotten)] if given != gotten => format!(" giving {given} and expecting {gotten}"),
        [given, gotten] => given.or(gotten).map_or(String::new(), |name| format!(" with {name}")),
    }
}

impl Saved for CollectiveChecker<'_> {
    saved_fields! {
        values: shards;
        parts:;
        unsaved: job, members;
    }
}

impl<'a> CollectiveChecker<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        let members = job.members.iter().flat_map(|member| member.group_indices().map(|group| (group, member.rank)));
        let members = members.into_group_map().into_iter().map(|(group, ranks)| (group, ranks.into())).collect();
        Self { job, members, shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }

    pub(crate) fn add(&self, member: &Member, id: CollectiveId, by: &Poster, classes: &mut Classes) {
        let Poster { layout, call, .. } = *by;
        let (key, terms) = ((id.group, id.number), terms(member, layout, call, classes));
        let shard = &mut *self.shards[id.group.0 as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner);
        if shard.open.len() >= MAX_OPEN && !shard.open.contains_key(&key) {
            return shard.skipped += 1;
        }
        let entry = shard.open.entry(key).or_default();
        entry.calls.push((terms, member.rank, *by.origin, by.span.begin));
        if layout.args.has(Field::Shape) && entry.tensors.iter().all(|(known, ..)| *known != terms) {
            entry.tensors.push((
                terms,
                member.rank,
                [Field::Shape, Field::Datatype].map(|it| layout.args.get(call.args, it)),
            ));
        }
        if terms.classes.iter().any(|it| matches!(it, Some(Class::Mixed(_))))
            && entry.mixtures.iter().all(|(known, ..)| *known != terms)
        {
            let datatypes = [Field::Datatype, Field::RecvDatatype].map(|it| layout.args.get(call.args, it));
            entry.mixtures.push((terms, member.rank, datatypes));
        }
        if Rules::of(layout.layer).has_datatypes && terms.block.is_none() && !layout.args.repeated.is_empty() {
            entry.blocks.add(member, layout, call, classes);
        }
        if entry.calls.len() >= self.members.get(&key.0).map_or(0, |ranks| ranks.len())
            && let Some(entry) = shard.open.remove(&key)
        {
            shard.checked += 1;
            shard.keep_if_wrong(key, entry, false);
        }
    }

    pub(crate) fn conclude(&self, inspectors: &[Inspector], check: &mut Check) {
        let is_over =
            |it: &Inspector| it.member.trace.ending() == Ending::Finished && it.is_whole && it.has_run_through();
        let over: BTreeSet<_> = inspectors.iter().filter(|it| is_over(it)).map(|it| it.member.rank).collect();
        let all_whole = inspectors.iter().all(|it| it.is_whole);
        check.cover(Kind::CollectiveMismatch, 0, inspectors.iter().map(|it| it.unnumbered).sum());
        for shard in &self.shards {
            let mut shard = std::mem::take(&mut *shard.lock().unwrap_or_else(PoisonError::into_inner));
            let is_full = shard.skipped > 0;
            let first_open = shard.open.keys().copied().into_grouping_map().min().into_iter().sorted();
            let is_first = |key: &(GroupIndex, u64)| !is_full && !shard.wrong.contains_key(&(key.0, false));
            let uneven =
                first_open.filter(is_first).filter_map(|key| self.explain(key.0, &shard.open[&key], inspectors));
            check.uneven_calls.extend(uneven.take(MAX_EXPLAINED));
            for (key, entry) in std::mem::take(&mut shard.open) {
                *(if all_whole { &mut shard.checked } else { &mut shard.skipped }) += 1;
                let is_left_out = !is_full && self.members[&key.0].iter().all(|rank| over.contains(rank));
                shard.keep_if_wrong(key, entry, is_left_out);
            }
            check.cover(Kind::CollectiveMismatch, shard.checked, shard.skipped);
            for (index, (key @ (group, is_of_types), (number, entry))) in shard.wrong.into_iter().enumerate() {
                let uneven =
                    (!is_of_types && index < MAX_EXPLAINED).then(|| self.explain(group, &entry, inspectors)).flatten();
                check.uneven_calls.extend(uneven.clone());
                let finding = uneven.or_else(|| self.describe(key, number, entry));
                check.mismatches.extend(finding.clone().filter(|_| !is_of_types).map(|it| (group.0, number, it)));
                check.findings.extend(finding);
            }
        }
    }

    /// The earlier call that has led to this collective being wrong or left out, if the ranks fall into two camps.
    fn explain(&self, group: GroupIndex, entry: &Entry, inspectors: &[Inspector]) -> Option<Finding> {
        let calls = FxHashMap::from_iter(
            entry.calls.iter().map(|&(terms, rank, origin, time)| (rank, (terms, (origin, time)))),
        );
        let mut camps = BTreeMap::new();
        for rank in self.members[&group].iter() {
            let (inspector, call) = (inspectors.get(self.job.member_index(*rank)?)?, calls.get(rank));
            let new = || Camp { ranks: BTreeSet::new(), inspector, call: call.map(|it| it.1), has_run_through: true };
            let camp = camps.entry(call.map(|&(terms, _)| terms)).or_insert_with(new);
            camp.ranks.insert(rank.0);
            camp.has_run_through &= inspector.has_run_through();
        }
        uneven_calls::explain(group, &self.name_of(group, entry.calls[0].1)?, camps.values().collect_array()?)
    }

    fn name_of(&self, group: GroupIndex, rank: Rank) -> Option<String> {
        let member = self.job.member(rank)?;
        let (id, own) = member.trace.groups.iter().find(|(id, _)| member.group_index(**id) == Some(group))?;
        let is_process_group =
            self.job.communicators.get(&group).is_some_and(|it| Rules::of(it.layer).has_process_groups);
        let name =
            member.group_name(*id).map(|name| if is_process_group { format!("process group {name}") } else { name });
        Some(name.unwrap_or_else(|| {
            if own.origin.contains("_WORLD") { own.origin.clone() } else { format!("a group from {}", own.origin) }
        }))
    }

    fn describe(&self, (group, is_of_types): (GroupIndex, bool), number: u64, mut entry: Entry) -> Option<Finding> {
        let is_wrong = is_of_types || entry.is_wrong();
        entry.calls.sort_by_key(|&(_, rank, ..)| rank);
        let first = entry.calls[0].0;
        let differs = |same: &dyn Fn(&Terms) -> bool| !entry.calls.iter().all(|(terms, ..)| same(terms));
        let disagreement = entry.blocks.disagreement().filter(|_| !differs(&|it| it.root == first.root));
        let tensor = |terms: &Terms| {
            let &(_, rank, [shape, datatype]) = entry.tensors.iter().find(|(known, ..)| known == terms)?;
            let trace = &self.job.member(rank)?.trace;
            Some(format!(" with {} of shape {}", trace.datatypes.get(&datatype)?.name, trace.texts.get(&shape)?))
        };
        let numbers = |terms: &Terms, side: usize| {
            let mixture = || {
                let &(_, rank, datatypes) = entry.mixtures.iter().find(|(known, ..)| known == terms)?;
                Some(Signature::of(&self.job.member(rank)?.trace.datatypes, datatypes[side])?.describe())
            };
            terms.classes[side].map(|class| mixture().unwrap_or_else(|| class.name()))
        };
        let detail = |terms: &Terms| match () {
            () if is_of_types => tensor(terms).unwrap_or_else(|| name_numbers([0, 1].map(|side| numbers(terms, side)))),
            () if differs(&|it| it.name == first.name) || !is_wrong || disagreement.is_some() => String::new(),
            () if differs(&|it| it.root == first.root) => format!(" with root {}", terms.root.unwrap_or(-1)),
            () if differs(&|it| it.reduction == first.reduction) => {
                format!(" with {}", terms.reduction.and_then(Reduction::from_repr).map_or("no reduction", Into::into))
            }
            () => match terms.block.unwrap_or_default() {
                [given, gotten] if given == gotten => tensor(terms).unwrap_or_else(|| format!(" with {given} bytes")),
                [given, gotten] => format!(" giving {given} bytes and expecting {gotten}"),
            },
        };
        let mut camps: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
        let mut by_terms: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
        let mut details = BTreeMap::new();
        for &(terms, rank, origin, _) in &entry.calls {
            let detail = details.entry(terms).or_insert_with(|| detail(&terms)).clone();
            by_terms.entry((terms.name, detail.clone())).or_default().insert(rank.0);
            camps.entry((Place::of(self.job, self.job.member(rank)?, origin), detail)).or_default().insert(rank.0);
        }
        let camps: Vec<_> =
            camps.into_iter().sorted_by_key(|(_, ranks)| (ranks.len(), ranks.first().copied())).collect();
        let clause = |((place, detail), ranks): &_| format!("{} {place}{detail}", subject(ranks, "calls", "call"));
        let mut parts: Vec<_> = camps.iter().take(4).map(clause).collect();

        let all: BTreeSet<_> = self.members[&group].iter().map(|rank| rank.0).collect();
        let present: BTreeSet<_> = by_terms.values().flatten().copied().collect();
        let majority = by_terms.values().find(|ranks| 2 * ranks.len() > present.len() && ranks.len() < present.len());
        let culprits = match (entry.blocks.mixed.filter(|_| is_of_types), disagreement) {
            (Some([(given, giver), (gotten, getter)]), _) => {
                parts.push(format!(
                    "rank {} gives {} where rank {} expects {}",
                    giver.0,
                    given.name(),
                    getter.0,
                    gotten.name()
                ));
                [giver.0, getter.0].into()
            }
            (_, Some([(less, one), (more, other)])) if by_terms.len() == 1 => {
                parts.push(format!("a block that has {less} bytes on rank {} has {more} on rank {}", one.0, other.0));
                [one.0, other.0].into()
            }
            _ if !is_wrong => {
                parts.push(format!("{} without it", subject(&(&all - &present), "finishes", "finish")));
                &all - &present
            }
            _ => majority.map_or_else(|| present.clone(), |majority| &present - majority),
        };
        let name = self.name_of(group, entry.calls[0].1)?;
        let message = format!("ranks disagree on collective {number} of {name}: {}.", parts.join("; "));
        let (time, places) =
            (entry.calls.iter().map(|&(.., time)| time).max()?, camps.iter().map(|((place, _), _)| place));
        let kind = if is_of_types { Kind::TypeMismatch } else { Kind::CollectiveMismatch };
        Some(Finding { ranks: &present | &culprits, culprits, ..Finding::new(kind, time, message, places.take(16)) })
    }
}
