//! Calls that enqueue a collective, a send or a receive.

use std::sync::atomic::Ordering;

use commtrace_format::{Action, CollectiveKind, Datatype, Direction, Layer, Pattern, Reduction, peer};

use super::{
    Api, ThreadState,
    communicators::Ready,
    tickets::{self, Kind, Ticket, Work},
};
use crate::{
    layers::FastPath,
    link::{Entry, Spec, table::Real},
    sys::{clock, panics::caught},
};

pub const RESULTS: &str = "error sequence captured";

pub const fn collective_spec(layer: Layer, pattern: Pattern) -> Spec {
    let args = "comm stream collective datatype buffer recv_buffer count bytes recv_bytes root reduction";
    Spec::new(layer, Action::Collective, args, RESULTS).with_pattern(pattern)
}

pub const fn message_spec(layer: Layer, direction: Direction) -> Spec {
    let args = match direction {
        Direction::Send => "comm stream dest datatype buffer count bytes",
        _ => "comm stream source recv_datatype recv_buffer recv_count recv_bytes",
    };
    Spec::new(layer, Action::Transfer, args, RESULTS)
}

/// A call's raw arguments. Those that its kind lacks are 0.
#[derive(Clone, Copy)]
pub struct Operation {
    kind: Kind,
    /// What is given and what is got. A message has one, and then its peer.
    buffers: [usize; 2],
    count: usize,
    datatype: usize,
    reduction: usize,
    root: usize,
    comm: usize,
    stream: usize,
}

#[inline(always)]
pub fn collective(
    kind: CollectiveKind,
    buffers: [usize; 2],
    [count, datatype]: [usize; 2],
    [comm, stream]: [usize; 2],
) -> Operation {
    Operation { kind: Kind::Collective(kind), buffers, count, datatype, reduction: 0, root: 0, comm, stream }
}

#[inline(always)]
pub fn message(direction: Direction, buffer: usize, amount: [usize; 2], peer: usize, place: [usize; 2]) -> Operation {
    Operation {
        kind: Kind::Message(direction),
        ..collective(CollectiveKind::Unknown, [buffer, peer as u32 as usize], amount, place)
    }
}

/// The word for a rank. These libraries have no wildcards.
pub fn rank_word(rank: usize) -> u64 {
    if (rank as i32) < 0 { peer::INVALID as u64 } else { (rank as u32).into() }
}

impl Operation {
    #[inline(always)]
    pub fn reduction(self, reduction: usize) -> Self {
        Self { reduction, ..self }
    }

    #[inline(always)]
    pub fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// The upper half of a word that carries an `int` is undefined.
    #[inline(always)]
    fn key(&self) -> [usize; 7] {
        let types = self.datatype as u32 as usize | self.reduction << 32;
        [self.buffers[0], self.buffers[1], self.count, self.comm, types, self.root as u32 as usize, self.stream]
    }

    #[inline(always)]
    fn is_collective(&self) -> bool {
        matches!(self.kind, Kind::Collective(_))
    }

    /// The recorded words, and how many there are.
    fn args(
        &self,
        api: &Api,
        state: &mut ThreadState,
        comm: Option<&Ready>,
        amounts: Option<[u64; 2]>,
    ) -> ([u64; 11], usize) {
        use CollectiveKind::*;
        let (datatype, size) = state.datatype(api, self.datatype);
        let ([from, to], count) = (self.buffers.map(|buffer| buffer as u64), self.count as u64);
        let (id, stream, unit) =
            (comm.map_or(0, |comm| comm.id.0.into()), self.stream as u64, count.saturating_mul(size));
        let Kind::Collective(kind) = self.kind else {
            return ([id, stream, rank_word(self.buffers[1]), datatype, from, count, unit, 0, 0, 0, 0], 7);
        };
        let (has_root, reduces) = (
            matches!(kind, Bcast | Gather | Reduce | Scatter),
            matches!(kind, Allreduce | Reduce | ReduceScatter | ReduceScatterv),
        );
        let root = if has_root { rank_word(self.root) } else { peer::NULL as u64 };
        let regular = || comm.map(|comm| kind.amounts(unit, comm.size, root == comm.rank.into()));
        let [given, gotten] = amounts.or_else(regular).unwrap_or_default();
        let reduction = api.reductions.get(self.reduction as u32 as usize).copied().unwrap_or(Reduction::User);
        let (datatype, length) = match kind {
            Barrier => (Datatype::UNUSED, 4),
            _ => (datatype, if reduces { 11 } else { 9 + usize::from(has_root) }),
        };
        ([id, stream, kind as u64, datatype, from, to, count, given, gotten, root, reduction as u64], length)
    }

    #[inline(always)]
    fn work(&self, comm: &Ready) -> Work {
        Work { kind: self.kind, rank: comm.rank, buffers: self.buffers }
    }

    /// Gives the call its place on the communicator, and says whether this thread made the call before it.
    #[inline(always)]
    fn number(&self, state: &mut ThreadState, comm: Option<&Ready>) -> (u64, bool) {
        let Some(comm) = comm else { return (0, false) };
        let (class, user) = (usize::from(!self.is_collective()), std::ptr::from_ref(state).addr());
        let (count, is_after_own) = (&comm.counts[class], comm.last_users[class].load(Ordering::Relaxed) == user);
        comm.last_users[class].store(user, Ordering::Relaxed);
        let sequence = count.load(Ordering::Relaxed) + 1;
        count.store(sequence, Ordering::Relaxed);
        state.enqueuing = Ticket::new(comm.id, self.is_collective(), sequence);
        state.enqueued_on = Some(comm.id);
        // NCCL launches nothing for a collective that is empty, or among one rank.
        if tickets::are_kept() && !(self.is_collective() && (self.count == 0 || comm.size == 1)) {
            tickets::keep(self.work(comm), state.enqueuing);
        }
        (sequence, is_after_own)
    }

    /// A call that failed has no place.
    #[inline(always)]
    fn results(&self, state: &mut ThreadState, comm: Option<&Ready>, sequence: u64, error: u64) -> [u64; 3] {
        let (ticket, is_captured) = (std::mem::take(&mut state.enqueuing), std::mem::take(&mut state.is_captured));
        let Some(comm) = comm.filter(|_| error != 0) else { return [error, sequence, is_captured.into()] };
        let class = usize::from(!self.is_collective());
        comm.counts[class].fetch_sub(1, Ordering::Relaxed);
        comm.last_users[class].store(0, Ordering::Relaxed);
        tickets::take(self.work(comm), ticket);
        [error, 0, 0]
    }
}

/// Records the call if it is a repeat.
#[inline(always)]
pub fn fast_path(entry: Entry, real: impl Real<0>, api: &Api, call: Operation) -> Option<usize> {
    let mut fast = FastPath::enter_in(api.layer, entry, &call.key())?;
    let (comm, sequence) = caught(|| {
        let comm = fast.layers().gpu.communicator(api, call.comm);
        // A number that follows from this chunk is left out, which makes the results repeat too.
        let (sequence, is_after_own) = call.number(&mut fast.layers().gpu, comm);
        (comm, if is_after_own { 0 } else { sequence })
    })?;
    let returned = fast.forward(|| real([]));
    caught(|| {
        let end = clock::counter();
        let results = call.results(&mut fast.layers().gpu, comm, sequence, api.error(returned));
        fast.exit().inspect(|exit| exit.with_results(&results, end));
    });
    Some(returned)
}

#[inline(always)]
pub fn enqueue(entry: Entry, real: impl Real<0>, api: &Api, call: Operation) -> usize {
    record(entry, &real, api, &call, None)
}

/// For a collective whose counts are in arrays, or have two types. `amounts` gives the bytes that it gives and gets.
pub fn enqueue_irregular(
    entry: Entry,
    real: impl Real<0>,
    api: &Api,
    call: Operation,
    amounts: impl Fn(&Ready, &mut dyn FnMut(usize) -> u64) -> [u64; 2],
) -> usize {
    record(entry, &real, api, &call, Some(&amounts))
}

/// It is given the communicator, and a function for the size of a type.
type Amounts<'a> = &'a dyn Fn(&Ready, &mut dyn FnMut(usize) -> u64) -> [u64; 2];

#[inline(never)]
fn record(entry: Entry, real: &dyn Real<0>, api: &Api, call: &Operation, amounts: Option<Amounts>) -> usize {
    let Some(mut recording) = api.begin(entry) else { return real([]) };
    let state = &mut recording.layers().gpu;
    let comm = state.communicator(api, call.comm);
    let bytes = amounts.zip(comm).map(|(amounts, comm)| amounts(comm, &mut |datatype| state.datatype(api, datatype).1));
    let (args, length) = call.args(api, state, comm, bytes);
    let (sequence, _) = call.number(state, comm);
    let open = match amounts {
        None => recording.enter_noting_repeat(&args[..length], &call.key(), 0),
        Some(_) => recording.enter(&args[..length]),
    };
    let (returned, exit) = recording.forward(open, false, || real([]));
    let end = clock::now();
    let results = call.results(&mut recording.layers().gpu, comm, sequence, api.error(returned));
    exit.inspect(|exit| exit.with_results(&results, end));
    returned
}

/// The sum of `count` 64-bit counts that lie `stride` apart, from number `first` on.
///
/// # Safety
/// `array` is null, or has them.
pub unsafe fn sum_of_counts(array: usize, first: u32, stride: u32, count: u32) -> u64 {
    let at = |index: u32| array + 8 * (first as usize + index as usize * stride as usize);
    // Safety: the caller vouches for the array.
    let counts = (0..count).filter(|_| array != 0).map(|index| unsafe { crate::link::table::read::<u64>(at(index)) });
    counts.fold(0, u64::saturating_add)
}
