//! Checks that sender and receiver agree on the size of each block of `MPI_Alltoallv`, `MPI_Gatherv` and their like.

use commtrace_format::{Call, Field, Layout, Pattern, Property};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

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
}

impl Blocks {
    pub(crate) fn add(&mut self, member: &Member, layout: &Layout, call: &Call) {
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
