//! What the routines of each family do, and what their parameters are.

use commtrace_format::{
    Action, Layer, Pattern,
    Property::{self, *},
    Reduction,
};

use super::wrapper::MAX_WORDS;
use crate::link::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A symmetric address, or a collective's destination.
    Remote,
    /// The caller's buffer, or a collective's source.
    Local,
    /// In elements, from one to the next at `Remote` and at `Local`.
    RemoteStride,
    LocalStride,
    /// The symmetric address of a put's signal.
    Signal,
    /// A number of elements. Without one there is one element.
    Count,
    IntCount,
    Pe,
    Root,
    Team,
    /// With `LogStride` and `SetSize`, an active set.
    Start,
    LogStride,
    SetSize,
    /// An element. One of a floating type is not among the integer arguments.
    Value,
    /// An integer or a pointer that is not recorded.
    Other,
}

/// How a family's words are made from its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Access,
    /// Each member gives or gets `Count` elements, in all or for each member.
    Collective {
        for_each_member: bool,
    },
    Allocate,
    /// With a null pointer it does nothing, and is no collective.
    Free,
    /// It names only its group.
    OnGroup,
    Wait,
    /// It returns this when it has found nothing, as an `int` or else as a `size_t`.
    Poll {
        nothing: usize,
        is_int: bool,
    },
    Start,
    Finalize,
    Exit,
    CreateContext,
    DestroyContext,
}

pub struct Family {
    pub spec: Spec,
    pub kind: Kind,
    /// They may end before the routine's last parameters.
    pub roles: &'static [Role],
}

/// A routine's own copy of its family's. As a symbol does, it spares the loader a pointer.
#[derive(Clone, Copy)]
pub struct Roles([Role; MAX_WORDS], u8);

impl Roles {
    pub const fn new(roles: &[Role]) -> Self {
        let mut all = [Other; MAX_WORDS];
        all.split_at_mut(roles.len()).0.copy_from_slice(roles);
        Self(all, roles.len() as u8)
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[Role] {
        &self.0[..self.1.into()]
    }
}

use Role::*;

const fn family(kind: Kind, action: Action, args: &'static str, roles: &'static [Role]) -> Family {
    let results = if matches!(kind, Kind::Poll { .. }) { "error found" } else { "error" };
    Family { spec: Spec::new(Layer::Shmem, action, args, results), kind, roles }
}

impl Family {
    const fn having(&self, property: Property) -> Self {
        Self { spec: self.spec.having(property), ..*self }
    }

    const fn reducing(&self, reduction: Reduction) -> Self {
        Self { spec: self.spec.reducing(reduction), ..*self }
    }

    const fn with_pattern(self, pattern: Pattern) -> Self {
        Self { spec: self.spec.with_pattern(pattern), ..self }
    }
}

const fn blocking(action: Action, roles: &'static [Role]) -> Family {
    access(action, roles).with_pattern(Pattern::Blocking)
}

const fn access(action: Action, roles: &'static [Role]) -> Family {
    family(Kind::Access, action, "comm target address bytes buffer", roles)
}

const fn strided(action: Action, roles: &'static [Role]) -> Family {
    family(Kind::Access, action, "comm target address bytes buffer element_bytes stride target_stride", roles)
        .having(Strided)
}

const fn strided_exchange(roles: &'static [Role]) -> Family {
    let args = "comm bytes buffer recv_buffer element_bytes stride recv_stride";
    family(Kind::Collective { for_each_member: true }, Action::Collective, args, roles)
        .with_pattern(Pattern::AllToAll)
        .having(Strided)
}

const fn collective(pattern: Pattern, for_each_member: bool, roles: &'static [Role]) -> Family {
    let kind = Kind::Collective { for_each_member };
    family(kind, Action::Collective, "comm bytes buffer recv_buffer root", roles).with_pattern(pattern)
}

const fn poll(nothing: usize, is_int: bool) -> Family {
    family(Kind::Poll { nothing, is_int }, Action::Synchronise, "address", &[Remote])
}

const fn allocate(roles: &'static [Role]) -> Family {
    family(Kind::Allocate, Action::Collective, "comm size", roles).having(ImpliesQuiet)
}

pub static PUT: Family = access(Action::Put, &[Remote, Local, Count, Pe]);
pub static PUT_LATER: Family = PUT.having(Nonblocking);
pub static STRIDED_PUT: Family = strided(Action::Put, &[Remote, Local, RemoteStride, LocalStride, Count, Pe]);
pub static PUT_SIGNAL: Family = family(
    Kind::Access,
    Action::Put,
    "comm target address bytes buffer signal_address",
    &[Remote, Local, Count, Signal, Other, Other, Pe],
);
pub static PUT_SIGNAL_LATER: Family = PUT_SIGNAL.having(Nonblocking);
pub static PUT_ONE: Family = access(Action::Put, &[Remote, Value, Pe]);
pub static GET_LATER: Family = access(Action::Get, &[Local, Remote, Count, Pe]).having(Nonblocking);
pub static GET: Family = blocking(Action::Get, &[Local, Remote, Count, Pe]);
pub static STRIDED_GET: Family =
    strided(Action::Get, &[Local, Remote, LocalStride, RemoteStride, Count, Pe]).with_pattern(Pattern::Blocking);
pub static GET_ONE: Family = blocking(Action::Get, &[Remote, Pe]);

/// Atomics, by the number of their operands. An update fetches nothing.
pub static UPDATE_0: Family = access(Action::Atomic, &[Remote, Pe]);
pub static UPDATE_1: Family = access(Action::Atomic, &[Remote, Value, Pe]);
pub static ATOMIC_0: Family = blocking(Action::Atomic, &[Remote, Pe]);
pub static ATOMIC_1: Family = blocking(Action::Atomic, &[Remote, Value, Pe]);
pub static ATOMIC_2: Family = blocking(Action::Atomic, &[Remote, Value, Value, Pe]);
pub static FETCH_LATER_0: Family = access(Action::Atomic, &[Local, Remote, Pe]).having(Nonblocking);
pub static FETCH_LATER_1: Family = access(Action::Atomic, &[Local, Remote, Value, Pe]).having(Nonblocking);
pub static FETCH_LATER_2: Family = access(Action::Atomic, &[Local, Remote, Value, Value, Pe]).having(Nonblocking);
pub static READ: Family = ATOMIC_0.having(OnlyFetches);
pub static READ_LATER: Family = FETCH_LATER_0.having(OnlyFetches);

pub static ORDER: Family = family(Kind::OnGroup, Action::Synchronise, "comm", &[]);
pub static QUIET: Family = family(Kind::OnGroup, Action::Synchronise, "comm", &[]).with_pattern(Pattern::Flush);
pub static WAIT: Family = family(Kind::Wait, Action::Synchronise, "address", &[Remote]);
pub static WAIT_ANY: Family = WAIT.having(AnyOf);
pub static SET_LOCK: Family = WAIT.having(Locks);
pub static CLEAR_LOCK: Family = SET_LOCK.having(ImpliesQuiet);
pub static TEST: Family = poll(0, true);
pub static TEST_ANY: Family = poll(usize::MAX, false).having(AnyOf);
pub static TEST_SOME: Family = poll(0, false).having(AnyOf);
pub static TEST_LOCK: Family = poll(1, true).having(Locks);

pub static SYNC_ALL: Family = collective(Pattern::Barrier, false, &[]);
pub static SYNC: Family = collective(Pattern::Barrier, false, &[Start, LogStride, SetSize]);
pub static BARRIER_ALL: Family = collective(Pattern::FlushingBarrier, false, &[]);
pub static BARRIER: Family = collective(Pattern::FlushingBarrier, false, &[Start, LogStride, SetSize]);
pub static BROADCAST: Family =
    collective(Pattern::OneToAll, false, &[Remote, Local, Count, Root, Start, LogStride, SetSize]).having(SkipsRoot);
pub static COLLECT: Family = collective(Pattern::Irregular, false, &[Remote, Local, Count, Start, LogStride, SetSize]);
pub static EXCHANGE: Family = collective(Pattern::AllToAll, true, &[Remote, Local, Count, Start, LogStride, SetSize]);
pub static FIXED_COLLECT: Family = EXCHANGE.having(CountsAllBlocks);
pub static STRIDED_EXCHANGE: Family =
    strided_exchange(&[Remote, Local, RemoteStride, LocalStride, Count, Start, LogStride, SetSize]);
static REDUCE: Family = collective(Pattern::AllToAll, false, &[Remote, Local, IntCount, Start, LogStride, SetSize]);
pub static SUM: Family = REDUCE.reducing(Reduction::Sum);
pub static PROD: Family = REDUCE.reducing(Reduction::Prod);
pub static MIN: Family = REDUCE.reducing(Reduction::Min);
pub static MAX: Family = REDUCE.reducing(Reduction::Max);
pub static AND: Family = REDUCE.reducing(Reduction::Band);
pub static OR: Family = REDUCE.reducing(Reduction::Bor);
pub static XOR: Family = REDUCE.reducing(Reduction::Bxor);

pub static TEAM_BARRIER: Family = collective(Pattern::Barrier, false, &[Team]);
pub static TEAM_BROADCAST: Family = collective(Pattern::OneToAll, false, &[Team, Remote, Local, Count, Root]);
pub static TEAM_COLLECT: Family = collective(Pattern::Irregular, false, &[Team, Remote, Local, Count]);
pub static TEAM_EXCHANGE: Family = collective(Pattern::AllToAll, true, &[Team, Remote, Local, Count]);
pub static TEAM_FIXED_COLLECT: Family = TEAM_EXCHANGE.having(CountsAllBlocks);
pub static TEAM_STRIDED_EXCHANGE: Family = strided_exchange(&[Team, Remote, Local, RemoteStride, LocalStride, Count]);
static TEAM_REDUCE: Family = collective(Pattern::AllToAll, false, &[Team, Remote, Local, Count]);
pub static TEAM_SUM: Family = TEAM_REDUCE.reducing(Reduction::Sum);
pub static TEAM_PROD: Family = TEAM_REDUCE.reducing(Reduction::Prod);
pub static TEAM_MIN: Family = TEAM_REDUCE.reducing(Reduction::Min);
pub static TEAM_MAX: Family = TEAM_REDUCE.reducing(Reduction::Max);
pub static TEAM_AND: Family = TEAM_REDUCE.reducing(Reduction::Band);
pub static TEAM_OR: Family = TEAM_REDUCE.reducing(Reduction::Bor);
pub static TEAM_XOR: Family = TEAM_REDUCE.reducing(Reduction::Bxor);
pub static TEAM_SPLIT: Family = collective(Pattern::None, false, &[Team]);

pub static MALLOC: Family = allocate(&[Count]);
pub static CALLOC: Family = allocate(&[Count, Count]);
pub static REALLOC: Family = allocate(&[Other, Count]);
pub static FREE: Family = family(Kind::Free, Action::Collective, "comm", &[Local]).having(ImpliesQuiet);

pub static START: Family = family(Kind::Start, Action::Lifecycle, "", &[]);
pub static FINALIZE: Family = family(Kind::Finalize, Action::Lifecycle, "", &[]).having(Finalizes);
pub static EXIT: Family = family(Kind::Exit, Action::Lifecycle, "code", &[IntCount]).having(ExitsJob);
pub static CREATE_WORLD_CONTEXT: Family = family(Kind::OnGroup, Action::Local, "comm", &[]);
pub static CREATE_CONTEXT: Family = family(Kind::CreateContext, Action::Local, "comm", &[Team, Other, Local]);
pub static DESTROY_CONTEXT: Family = family(Kind::DestroyContext, Action::Local, "", &[Local]).having(ImpliesQuiet);
