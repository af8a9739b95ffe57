//! What a function's definition says of it besides its action and its words, so that no analysis needs its name.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::Reduction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Property {
    /// Its library only enqueues work on a device's stream, which runs after the call has returned.
    Enqueues,
    /// A send that completes only once its receive has been posted.
    Synchronous,
    /// A send that never waits for its receive.
    Buffered,
    /// It receives into the buffer that it sends from.
    ReplacesBuffer,
    /// It completes the requests that are ready, and succeeds for one that is not active.
    Tests,
    /// One of its requests or flags will do.
    AnyOf,
    /// It ends its runtime in order.
    Finalizes,
    /// It ends every process of the job.
    AbortsJob,
    /// The same, but with a status of 0 the job has succeeded.
    ExitsJob,
    /// It gives up a communicator's work on its device.
    AbortsCommunicator,
    /// It waits for the leader of another group, which its words do not name.
    JoinsRemoteGroup,
    /// It waits for another job to connect.
    AwaitsOtherJob,
    /// Every rank that has the file open calls it, in the same order. A split collective counts at its beginning.
    CollectiveOnFile,
    /// It makes a window whose memory is attached later.
    DynamicWindow,
    /// It lets the caller's own loads see what others have written to its window.
    SyncsWindow,
    /// The collectives whose blocks differ in size. Each rank gives one block, gets one, or has one for every other rank.
    GathersBlocks,
    ScattersBlocks,
    ExchangesBlocks,
    /// Its elements are not next to each other.
    Strided,
    /// It may return before it has read its source, or written what it fetches.
    Nonblocking,
    /// An atomic that changes nothing at its target.
    OnlyFetches,
    /// It takes, tests or releases a lock in symmetric memory.
    Locks,
    /// It completes the caller's one-sided accesses, though that is not what it is for.
    ImpliesQuiet,
    /// A broadcast that leaves the root's destination alone.
    SkipsRoot,
    /// It gives one block, though its bytes are those of all members' blocks together.
    CountsAllBlocks,
    /// It fails by throwing an exception, also when it has waited in vain for another rank.
    Throws,
    /// A flush after which only the caller's buffers are free. The accesses may still be under way at their targets.
    FlushesLocally,
}

/// With the operation of a function that always reduces in one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Properties {
    bits: u64,
    pub reduction: Option<Reduction>,
}

impl Properties {
    pub const NONE: Self = Self { bits: 0, reduction: None };

    #[must_use]
    pub const fn with(self, property: Property) -> Self {
        Self { bits: self.bits | 1 << property as u32, ..self }
    }

    #[must_use]
    pub const fn reducing(self, reduction: Reduction) -> Self {
        Self { reduction: Some(reduction), ..self }
    }

    #[inline(always)]
    pub const fn has(self, property: Property) -> bool {
        self.bits >> property as u32 & 1 == 1
    }

    /// As a definition stores them, separated by spaces.
    pub fn names(self) -> String {
        let names = Property::VARIANTS.iter().filter(|&&property| self.has(property)).map(<&str>::from);
        Vec::from_iter(names.chain(self.reduction.map(<&str>::from))).join(" ")
    }

    /// Names that this reader does not know are left out.
    pub fn parse(names: &str) -> Self {
        let reduction = names.split(' ').find_map(|name| name.parse().ok());
        names.split(' ').filter_map(|name| name.parse().ok()).fold(Self { bits: 0, reduction }, Self::with)
    }
}
