//! What a trace says about some nodes beyond what a dataset holds, for the checks that read the graph.

use commtrace_format::{Call, CollectiveKind, Field, Layout};

use super::Slice;
use crate::job::{GroupIndex, Rank};

#[derive(Clone)]
pub enum Annotation {
    /// Its receive took any sender or any tag.
    Wildcard {
        is_from_any: bool,
        capacity: u64,
    },
    /// Its slice at this position is in another rank's window.
    Remote {
        slice: usize,
        window: GroupIndex,
        is_atomic: bool,
        lock: Option<Lock>,
        /// How many fences its rank has made on the window, if that is known.
        fences: Option<u64>,
        /// Nothing comes back from its target, so only a flush says that it has arrived.
        is_one_way: bool,
    },
    /// It completes its rank's accesses to this target, or to all, also at the target.
    Flushes(GroupIndex, Option<Rank>),
    Symmetric(Symmetric),
    /// It is the call of a put that has read this source when it returns.
    Reads(Slice),
    Declares(Box<Declaration>),
    Verifies,
}

/// An access to an object of OpenSHMEM's on its target.
#[derive(Clone, Copy)]
pub struct Symmetric {
    /// The position of that object's slice.
    pub slice: usize,
    pub is_atomic: bool,
    /// The node of its call [reads](Annotation::Reads) its source.
    pub has_read_source: bool,
    /// It follows the reading of a flag or a lock, or is followed by the writing of one.
    pub may_be_ordered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Shared,
    /// Shared, while its rank holds an exclusive one elsewhere, which may serve as a mutex.
    Guarded,
    Exclusive,
}

/// One rank's part in a collective whose result can be verified.
#[derive(Clone)]
pub struct Declaration {
    pub kind: CollectiveKind,
    pub rank: u32,
    pub size: u32,
    pub root: u32,
    /// Of the input and the output.
    pub addresses: [u64; 2],
    pub bytes: u64,
    /// For a v form: in the input and the output, each rank's length and offset.
    pub blocks: [Vec<[u64; 2]>; 2],
}

impl Declaration {
    pub(super) fn of(layout: &Layout, call: &Call) -> Self {
        let arg = |field| layout.args.get(call.args, field);
        let blocks = |fields: [Field; 2]| {
            layout.args.items(call.args).map(|item| fields.map(|field| layout.args.get_in_item(item, field))).collect()
        };
        let [rank, size, root] = [Field::Key, Field::Size, Field::Root].map(|field| arg(field) as u32);
        Self {
            kind: CollectiveKind::from_repr(arg(Field::Collective)).unwrap_or(CollectiveKind::Unknown),
            rank,
            size,
            root,
            addresses: [Field::Buffer, Field::RecvBuffer].map(arg),
            bytes: arg(Field::Bytes),
            blocks: [[Field::Bytes, Field::Displacement], [Field::RecvBytes, Field::RecvDisplacement]].map(blocks),
        }
    }
}
