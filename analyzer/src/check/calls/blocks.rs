//! Checks that sender and receiver agree on each block of `MPI_Alltoallv`, `MPI_Gatherv` and their like.

use commtrace_format::{Call, Field, Layout, Pattern, Property};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::signatures::{Class, Classes};
use crate::job::{Member, Rank};

/// Stands for the root, or for every rank, at one end of a block.
const ANY: u32 = u32::MAX;

/// A number of bytes, and the rank that says so.
type Claim = (u64, Rank);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Blocks {
    /// By the giver's and the getter's ranks in the group, with whether each of the two has told of it.
    known: FxHashMap<[u32; 2], (Claim, [bool; 2])>,
    /// Those that have told of every block at their own end that is not empty, by their ranks in the group.
    speakers: FxHashMap<u32, Rank>,
    root: Option<u32>,
    differing: Option<[Claim; 2]>,
    /// What the giver and the getters of each block take it for, by their positions in the group.
    types: FxHashMap<[u32; 2], [Option<(Class, Rank)>; 2]>,
    /// The first giver and getter that disagree.
    pub mixed: Option<[(Class, Rank); 2]>,
}

impl Blocks {
    pub(crate) fn add(&mut self, member: &Member, layout: &Layout, call: &Call, classes: &mut Classes) {
        self.add_types(member, layout, call, classes);
        let group = member.trace.groups.get(&layout.group(call)).filter(|group| group.remote_size == 0);
        let Some(own) = group.filter(|_| layout.pattern != Pattern::Neighbours).map(|group| group.rank) else { return };
        let (arg, is_paired) = (|field| layout.args.get(call.args, field), layout.is(Property::ExchangesBlocks));
        // The size of a datatype that is not known is recorded as 0.
        if [Field::Datatype, Field::RecvDatatype].map(arg).contains(&0) {
            return;
        }
        for item in layout.args.items(call.args) {
            let get = |field| layout.args.get_in_item(item, field);
            let (peer, own) = (get(Field::Target) as u32, if is_paired { own } else { ANY });
            match get(Field::Bytes) {
                0 => self.claim([peer, own], 1, (get(Field::RecvBytes), member.rank)),
                bytes => self.claim([own, peer], 0, (bytes, member.rank)),
            }
        }
        if layout.is(Property::GathersBlocks) {
            self.claim([own, ANY], 0, (arg(Field::Bytes), member.rank));
        } else if layout.is(Property::ScattersBlocks) {
            self.claim([ANY, own], 1, (arg(Field::RecvBytes), member.rank));
        } else if !is_paired {
            return;
        }
        self.speakers.insert(own, member.rank);
        self.root = layout.args.has(Field::Root).then(|| arg(Field::Root) as u32);
    }

    fn add_types(&mut self, member: &Member, layout: &Layout, call: &Call, classes: &mut Classes) -> Option<()> {
        let (group, arg) = (member.trace.groups.get(&layout.group(call))?, |field| layout.args.get(call.args, field));
        let mut claim = |ends, side: usize, datatype| {
            let sides = self.types.entry(ends).or_default();
            let own = (classes.of(&member.trace.datatypes, datatype)?, member.rank);
            // All that get one block must agree with its giver, and so with each other.
            let other = sides[1 - side].or(sides[side]).filter(|it| it.0 != own.0);
            let pair = other.map(|other| if side == 0 { [own, other] } else { [other, own] });
            (self.mixed, sides[side]) = (self.mixed.or(pair), Some(own));
            Some(())
        };
        let (own, items) = (group.own_position(), layout.args.items(call.args));
        let get = |item, field| layout.args.get_in_item(item, field);
        let type_of = |item, field| Some(get(item, Field::Datatype)).filter(|&it| it != 0).unwrap_or(arg(field));
        if layout.is(Property::ExchangesBlocks) {
            for item in items {
                let peer = group.peer_position(get(item, Field::Target) as i64)?;
                match get(item, Field::Bytes) {
                    0 => claim([peer, own], 1, type_of(item, Field::RecvDatatype)),
                    _ => claim([own, peer], 0, type_of(item, Field::Datatype)),
                };
            }
        } else if layout.pattern == Pattern::Neighbours && !layout.args.repeated.contains(&Some(Field::Datatype)) {
            // Each rank gives one datatype to all of its neighbours.
            (arg(Field::Bytes) > 0).then(|| claim([own, ANY], 0, arg(Field::Datatype)));
            let sources = member.trace.neighbours.get(&group.id).filter(|_| arg(Field::RecvBytes) > 0)?;
            let chosen =
                items.filter(|item| get(item, Field::RecvBytes) > 0).map(|item| get(item, Field::Target) as usize);
            let chosen = Some(Vec::from_iter(chosen))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| (0..sources.len()).collect());
            for &source in chosen.into_iter().filter_map(|index| sources.get(index)).filter(|&&it| it != ANY) {
                claim([source, ANY], 1, arg(Field::RecvDatatype));
            }
        }
        Some(())
    }

    fn claim(&mut self, ends: [u32; 2], side: usize, claim: Claim) {
        let (known, sides) = self.known.entry(ends).or_insert((claim, [false; 2]));
        sides[side] = true;
        if known.0 != claim.0 {
            self.differing.get_or_insert([claim.min(*known), claim.max(*known)]);
        }
    }

    /// The lesser claim comes first.
    pub(crate) fn disagreement(&self) -> Option<[Claim; 2]> {
        // An empty block is not recorded.
        let against_silence = self.known.iter().filter_map(|(ends, &(claim, sides))| {
            let silent = sides.iter().position(|has_told| !has_told).filter(|_| claim.0 > 0)?;
            let position = if ends[silent] == ANY { self.root.unwrap_or(ends[1 - silent]) } else { ends[silent] };
            Some([(0, *self.speakers.get(&position)?), claim])
        });
        self.differing.or_else(|| against_silence.min())
    }
}
