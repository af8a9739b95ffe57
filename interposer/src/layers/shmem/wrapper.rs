//! The one wrapper behind every routine.

use commtrace_format::{GroupId, Layer};

use super::{
    families::{Kind, Role, Roles},
    lifecycle::{self, ActiveSet},
};
use crate::{
    layers::Recording,
    link::{Entry, Registers, Symbol},
    sys::panics::contained,
};

/// A whole floating-point register, which has space for the `long double` of aarch64. That of x86-64 is passed on the
/// stack and returned on the x87's, and so gets through untouched.
#[cfg(target_arch = "x86_64")]
pub type Vector = std::arch::x86_64::__m128;
#[cfg(target_arch = "aarch64")]
pub type Vector = std::arch::aarch64::float64x2_t;

#[derive(Clone, Copy)]
pub struct Element {
    pub size: u8,
    pub is_floating: bool,
}

impl Element {
    pub const fn integer(size: u8) -> Self {
        Self { size, is_floating: false }
    }

    pub const fn floating(size: u8) -> Self {
        Self { size, is_floating: true }
    }
}

/// The symbol comes first, so that a stub's symbol leads to its routine.
#[repr(C)]
pub struct Routine {
    pub symbol: Symbol,
    pub kind: Kind,
    pub roles: Roles,
    pub element: Element,
    pub has_context: bool,
}

/// The most integers and pointers that a routine takes, rounded up so that the stack stays aligned.
pub const MAX_WORDS: usize = 10;
type Words = [usize; MAX_WORDS];

/// What a routine returns.
pub trait Returned: Copy {
    const NOTHING: Self;

    fn word(self) -> usize {
        0
    }
}

impl Returned for usize {
    const NOTHING: Self = 0;

    fn word(self) -> usize {
        self
    }
}

impl Returned for Vector {
    // Safety: any bits are a valid vector.
    const NOTHING: Self = unsafe { std::mem::zeroed() };
}

#[expect(improper_ctypes_definitions, reason = "both C ABIs pass a vector in one floating-point register")]
pub unsafe extern "C-unwind" fn wrapper<R: Returned>(
    value: Vector,
    a: Registers,
    b: Registers,
    c: Registers,
    d: Registers,
    w0: usize,
    w1: usize,
    w2: usize,
    w3: usize,
    w4: usize,
    w5: usize,
    w6: usize,
    w7: usize,
    w8: usize,
    w9: usize,
) -> R {
    type Function<R> =
        unsafe extern "C-unwind" fn(Vector, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> R;
    let entry = Entry::new([a, b, c, d]);
    let Some(real) = entry.symbol.real() else { return R::NOTHING };
    // Safety: it is the next function of this name, and gets the registers and the stack words that its caller set. It
    // ignores those beyond its own.
    let real = move || unsafe {
        std::mem::transmute::<usize, Function<R>>(real)(value, w0, w1, w2, w3, w4, w5, w6, w7, w8, w9)
    };
    let words = [w0, w1, w2, w3, w4, w5, w6, w7, w8, w9];
    contained(move |answer| record(entry, &words, || answer.keep(real())), real)
}

#[inline(always)]
fn record<R: Returned>(entry: Entry, words: &Words, real: impl FnOnce() -> R) -> R {
    // Safety: only the stubs of routines lead here, and they pass the address of a whole one.
    let routine: &Routine = unsafe { &*std::ptr::with_exposed_provenance(std::ptr::from_ref(entry.symbol).addr()) };
    let kind = routine.kind;
    let does_nothing = kind == Kind::Free && words[0] == 0;
    let recording =
        (!does_nothing && lifecycle::may_record(kind)).then(|| Recording::begin_in(Layer::Shmem, entry)).flatten();
    let Some(mut recording) = recording else { return real() };
    let arguments = Arguments::of(routine, words);
    let (words, length) = arguments.words(routine, &mut recording);
    if matches!(kind, Kind::Exit | Kind::DestroyContext) {
        lifecycle::before(kind, arguments.local);
    }
    recording.record(&words[..length], real, |returned| match kind {
        Kind::Poll { nothing, is_int } => {
            let returned = if is_int { (returned.word() as u32 != 0).into() } else { returned.word() };
            (returned != nothing).then_some(&[0, 1][..])
        }
        Kind::Start | Kind::Finalize | Kind::CreateContext => {
            lifecycle::after(routine, returned.word() as i32, GroupId(words[0] as u32), arguments.local);
            Some(&[])
        }
        Kind::Allocate => {
            lifecycle::note_allocation(returned.word());
            Some(&[])
        }
        _ => Some(&[]),
    })
}

#[derive(Default)]
struct Arguments {
    context: Option<usize>,
    remote: usize,
    local: usize,
    /// Of `local` and of `remote`.
    strides: Option<[u64; 2]>,
    signal: Option<u64>,
    count: Option<u64>,
    pe: i32,
    root: Option<i32>,
    team: Option<usize>,
    active_set: Option<ActiveSet>,
}

impl Arguments {
    #[inline(always)]
    fn of(routine: &Routine, words: &Words) -> Self {
        let mut found = Self { context: routine.has_context.then_some(words[0]), ..Self::default() };
        let roles =
            routine.roles.as_slice().iter().filter(|&&role| role != Role::Value || !routine.element.is_floating);
        for (role, &word) in roles.zip(&words[routine.has_context.into()..]) {
            match role {
                Role::Remote => found.remote = word,
                Role::Local => found.local = word,
                Role::LocalStride => found.strides.get_or_insert_default()[0] = word as u64,
                Role::RemoteStride => found.strides.get_or_insert_default()[1] = word as u64,
                Role::Signal => found.signal = Some(word as u64),
                Role::Count => found.count = Some(found.count.unwrap_or(1).wrapping_mul(word as u64)),
                Role::IntCount => found.count = Some(word as i32 as u64),
                Role::Pe => found.pe = word as i32,
                Role::Root => found.root = Some(word as i32),
                Role::Team => found.team = Some(word),
                Role::Start => found.active_set.get_or_insert_default().start = word as u32,
                Role::LogStride => found.active_set.get_or_insert_default().log_stride = word as u32,
                Role::SetSize => found.active_set.get_or_insert_default().size = word as u32,
                Role::Value | Role::Other => {}
            }
        }
        found
    }

    /// The group that the call is on, and its size if that is known.
    #[inline(always)]
    fn group(&self, recording: &mut Recording) -> (GroupId, u32) {
        let (state, world) = (&mut recording.layers().shmem, lifecycle::world());
        match (self.active_set, self.team, self.context) {
            (Some(set), ..) => (*state.active_sets.get(set.key(), move || set.group()), set.size),
            (_, Some(team), _) if Some(team) != world.team => (GroupId::UNKNOWN, 0),
            (.., Some(context)) => (*state.contexts.get(context, move || Some(lifecycle::group_of(context))), 0),
            _ => (world.id, world.size),
        }
    }

    #[inline(always)]
    fn words(&self, routine: &Routine, recording: &mut Recording) -> ([u64; MAX_RECORDED], usize) {
        let (GroupId(group), size) = self.group(recording);
        let (group, remote, local) = (group.into(), self.remote as u64, self.local as u64);
        let bytes = |count: u64| count.wrapping_mul(routine.element.size.into());
        let rank = |pe: i32| if pe >= 0 { pe as u64 } else { commtrace_format::peer::INVALID as u64 };
        match routine.kind {
            Kind::Access => {
                let (target, moved) = (rank(self.pe), bytes(self.count.unwrap_or(1)));
                match (self.strides, self.signal) {
                    (Some([near, far]), _) => padded([group, target, remote, moved, local, bytes(1), near, far], 8),
                    (_, Some(signal)) => padded([group, target, remote, moved, local, signal], 6),
                    _ => padded([group, target, remote, moved, local], 4 + usize::from(local != 0)),
                }
            }
            Kind::Collective { for_each_member } => {
                let count = self.count.unwrap_or(0).wrapping_mul(if for_each_member { size.into() } else { 1 });
                let length = if self.count.is_some() { 4 + usize::from(self.root.is_some()) } else { 1 };
                match self.strides {
                    Some([from, to]) => padded([group, bytes(count), local, remote, bytes(1), from, to], 7),
                    None => padded([group, bytes(count), local, remote, rank(self.root.unwrap_or(0))], length),
                }
            }
            Kind::Allocate => padded([group, self.count.unwrap_or(0)], 1 + usize::from(self.count.is_some())),
            Kind::OnGroup | Kind::CreateContext | Kind::Free => padded([group], 1),
            Kind::Wait | Kind::Poll { .. } => padded([remote], 1),
            Kind::Exit => padded([self.count.unwrap_or(0)], 1),
            Kind::Start | Kind::Finalize | Kind::DestroyContext => padded([], 0),
        }
    }
}

/// The words of a strided put or get.
const MAX_RECORDED: usize = 8;

#[inline(always)]
fn padded<const N: usize>(words: [u64; N], length: usize) -> ([u64; MAX_RECORDED], usize) {
    let mut all = [0; MAX_RECORDED];
    all[..N].copy_from_slice(&words);
    (all, length)
}
