//! Collectives. `ucc_collective_test` is an inline read of a request's status, so we read it too, after each progress.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use commtrace_format::{Action, CollectiveKind, Datatype, Definition, Outcome, Pattern, Reduction, peer};

use super::{
    abi::{COLLECTIVES, DATATYPE_SHIFT, DATATYPES, EVENT_REQUEST, OK, REDUCTIONS, args, buffer},
    begin, error, route, spec,
    teams::{self, Team},
};
use crate::{
    layers::CallbackScope,
    link::{
        Entry, Spec, Symbol, symbol,
        table::{Real, read, word_wrappers},
    },
    record::define_once,
    sys::{
        clock,
        guard::{guarded, lock},
        hash,
    },
};

const ARGS: &str = "comm collective datatype bytes root reduction";

static INIT: Spec = spec(Action::Prepare, "comm collective", "error request");
/// Among some of a team's members, so it takes no place in the team's order.
static POST: Spec = spec(Action::Local, ARGS, "error request");
static FINALIZE: Spec = spec(Action::Local, "request", "error");
static UNRECORDED: Spec = spec(Action::Local, "", "");
static DONE_SPEC: Spec = spec(Action::Notice, "request outcome", "");
static DONE: Symbol = symbol!("completion", DONE_SPEC);

const PATTERNS: [Pattern; 5] =
    [Pattern::Barrier, Pattern::AllToAll, Pattern::Irregular, Pattern::OneToAll, Pattern::AllToOne];

/// One function posts every kind of collective, so it is defined once for each pattern.
macro_rules! by_pattern {
    ($name:literal) => { by_pattern!($name: 0 1 2 3 4) };
    ($name:literal: $($index:literal)*) => {{
        static SPECS: [Spec; 5] = [$(POST.with(Action::Collective, "error request").with_pattern(PATTERNS[$index])),*];
        static SYMBOLS: [Symbol; 5] = [$(symbol!($name, SPECS[$index])),*];
        &SYMBOLS
    }};
}

word_wrappers! {
    [ucc_collective_init] INIT (args: "ucc_coll_args_t *", request: "ucc_coll_req_h *", team: "ucc_team_h")
        -> "ucc_status_t" [] => init(args, request, team);
    [ucc_collective_post] POST (request: "ucc_coll_req_h") -> "ucc_status_t" [] => post(by_pattern!("ucc_collective_post"), request);
    [ucc_collective_triggered_post] POST (engine: "ucc_ee_h", event: "ucc_ev_t *")
        -> "ucc_status_t" [] => post_triggered(event);
    [ucc_collective_init_and_post] POST (args: "ucc_coll_args_t *", request: "ucc_coll_req_h *", team: "ucc_team_h")
        -> "ucc_status_t" [] => init_and_post(args, request, team);
    [ucc_collective_finalize] FINALIZE (request: "ucc_coll_req_h") -> "ucc_status_t" [] => finalize(request);
    [ucc_context_progress] UNRECORDED (context: "ucc_context_h") -> "ucc_status_t" [] => progress();
}

#[derive(Clone, Copy, Default)]
struct Prepared {
    words: [u64; 6],
    length: usize,
    /// A position in [`PATTERNS`].
    pattern: Option<usize>,
}

/// A request is taken out before UCC frees it, so its status can be read under the lock.
struct Requests {
    prepared: BTreeMap<usize, Prepared>,
    in_flight: Vec<usize>,
}

static REQUESTS: Mutex<Requests> = Mutex::new(Requests { prepared: BTreeMap::new(), in_flight: Vec::new() });
static ANY_IN_FLIGHT: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `at` is the address of a `ucc_coll_args_t` for `team`.
unsafe fn prepare(at: usize, team: Team) -> Prepared {
    use CollectiveKind::*;
    // Safety: the caller vouches for the arguments, and only the fields are read that this kind of collective uses.
    unsafe {
        let (mask, bit) = (read::<u64>(at), read::<u32>(at + args::KIND));
        let kind = COLLECTIVES.get(bit.trailing_zeros() as usize).filter(|_| bit.is_power_of_two()).copied();
        let kind = kind.unwrap_or(Unknown);
        let flags = if mask & args::HAS_FLAGS != 0 { read(at + args::FLAGS) } else { 0u64 };
        let has_root = matches!(kind, Bcast | Fanin | Fanout | Gather | Gatherv | Reduce | Scatter | Scatterv);
        let root = if has_root { read::<u64>(at + args::ROOT) } else { peer::NULL as u64 };
        let (is_root, in_place) = (root == team.rank.into(), flags & args::IN_PLACE != 0);
        let (source, destination) = (at + args::SOURCE, at + args::DESTINATION);
        let single = |info| amount(read(info + buffer::DATATYPE), read(info + buffer::COUNT));
        let summed = |info| {
            let counts: usize = read(info + buffer::COUNTS);
            let count = |member| match flags & args::LONG_COUNTS {
                0 => read::<u32>(counts + 4 * member).into(),
                _ => read::<u64>(counts + 8 * member),
            };
            amount(
                read(info + buffer::DATATYPE_OF_COUNTS),
                (0..team.size as usize).map(count).fold(0, u64::wrapping_add),
            )
        };
        // The larger of what it gives and what it gets.
        let (bytes, datatype) = match kind {
            Barrier | Fanin | Fanout => (0, Datatype::UNUSED),
            Unknown => (0, 0),
            _ if team.size == 0 => (0, 0),
            Allgather | Allreduce | Alltoall => single(destination),
            Alltoallv if !in_place => summed(source).max(summed(destination)),
            Allgatherv | Alltoallv | ReduceScatterv => summed(destination),
            Gather | Reduce if is_root => single(destination),
            Gatherv if is_root => summed(destination),
            Scatterv if is_root => summed(source),
            Scatter | Scatterv if !is_root => single(destination),
            ReduceScatter if in_place => single(destination),
            Bcast | Gather | Gatherv | Reduce | ReduceScatter | Scatter | Scatterv => single(source),
        };
        let reduction = matches!(kind, Allreduce | Reduce | ReduceScatter | ReduceScatterv)
            .then(|| REDUCTIONS.get(read::<u32>(at + args::REDUCTION) as usize).copied().unwrap_or(Reduction::User));
        let pattern = match kind {
            Barrier => Pattern::Barrier,
            Allgather | Allreduce | Alltoall | ReduceScatter => Pattern::AllToAll,
            Bcast | Fanout | Scatter | Scatterv => Pattern::OneToAll,
            Fanin | Gather | Gatherv | Reduce => Pattern::AllToOne,
            Allgatherv | Alltoallv | ReduceScatterv | Unknown => Pattern::Irregular,
        };
        Prepared {
            words: [team.id.0.into(), kind as u64, datatype, bytes, root, reduction.map_or(0, |op| op as u64)],
            length: if reduction.is_some() { 6 } else { 4 + usize::from(has_root) },
            pattern: PATTERNS.iter().position(|&known| known == pattern && mask & args::HAS_ACTIVE_SET == 0),
        }
    }
}

/// The bytes and the datatype's id. Both are 0 for a generic type.
fn amount(datatype: u64, count: u64) -> (u64, u64) {
    let index = (datatype >> DATATYPE_SHIFT) as usize;
    let Some(&(name, size)) = DATATYPES.get(index).filter(|_| datatype.trailing_zeros() >= DATATYPE_SHIFT) else {
        return (0, 0);
    };
    let (id, extent) = (hash(("ucc", index)), size as i64);
    define_once(id, || {
        Definition::Datatype(Datatype { id, name: format!("UCC_DT_{name}"), size, extent, ..Datatype::default() })
    });
    (count.wrapping_mul(size), id)
}

fn prepare_for(at: usize, team: usize) -> Prepared {
    // Safety: the rows pass the call's own arguments.
    guarded(|| unsafe { prepare(at, teams::look_up(team)) }).unwrap_or_default()
}

fn init(entry: Entry, real: impl Real<0>, at: usize, stored_at: usize, team: usize) -> usize {
    let Some(mut recording) = begin(entry) else { return real([]) };
    let prepared = prepare_for(at, team);
    recording.record(
        &prepared.words[..2],
        || real([]),
        |status| {
            // Safety: the call succeeded, so it stored a request.
            let request = (status as i32 == OK).then(|| unsafe { read(stored_at) });
            lock(&REQUESTS).prepared.extend(request.map(|request| (request, prepared)));
            Some([error(status), request.unwrap_or(0) as u64])
        },
    )
}

fn post(entry: Entry, real: impl Real<0>, symbols: &'static [Symbol; 5], request: usize) -> usize {
    // A persistent request may have been seen to complete by the program alone.
    notice_completions();
    let prepared = lock(&REQUESTS).prepared.get(&request).copied();
    record_post(entry, real, symbols, prepared.unwrap_or(Prepared { length: 3, ..Prepared::default() }), || request)
}

fn post_triggered(entry: Entry, real: impl Real<0>, event: usize) -> usize {
    // Safety: the event names the request to post.
    post(entry, real, by_pattern!("ucc_collective_triggered_post"), unsafe { read(event + EVENT_REQUEST) })
}

fn init_and_post(entry: Entry, real: impl Real<0>, at: usize, stored_at: usize, team: usize) -> usize {
    let prepared = prepare_for(at, team);
    record_post(entry, real, by_pattern!("ucc_collective_init_and_post"), prepared, || {
        // Safety: the call succeeded, so it stored a request.
        let request = unsafe { read(stored_at) };
        lock(&REQUESTS).prepared.insert(request, prepared);
        request
    })
}

fn record_post(
    entry: Entry,
    real: impl Real<0>,
    symbols: &'static [Symbol; 5],
    prepared: Prepared,
    request: impl FnOnce() -> usize,
) -> usize {
    let symbol = prepared.pattern.map_or(entry.symbol, |pattern| &symbols[pattern]);
    let Some(mut recording) = begin(Entry { symbol, ..entry }) else { return real([]) };
    recording.record(
        &prepared.words[..prepared.length],
        || real([]),
        |status| {
            let request = (error(status) == 0).then(request).filter(|&request| {
                let mut requests = lock(&REQUESTS);
                // Its callback may have freed it already.
                let is_in_flight = requests.prepared.contains_key(&request) && outcome(request) != Some(Outcome::Done);
                requests.in_flight.extend(is_in_flight.then_some(request));
                ANY_IN_FLIGHT.fetch_or(is_in_flight, Ordering::Relaxed);
                is_in_flight
            });
            Some([error(status), request.unwrap_or(0) as u64])
        },
    )
}

/// For a request that is among [`Requests::prepared`], under their lock.
fn outcome(request: usize) -> Option<Outcome> {
    // Safety: the request is alive, and starts with its status, which another thread may be writing.
    match unsafe { std::ptr::with_exposed_provenance::<i32>(request).read_volatile() } {
        OK => Some(Outcome::Done),
        ..OK => Some(Outcome::Failed),
        _ => None,
    }
}

#[inline(always)]
fn notice_completions() {
    if ANY_IN_FLIGHT.load(Ordering::Relaxed) {
        let in_flight = &mut lock(&REQUESTS).in_flight;
        in_flight.retain(|&request| outcome(request).map(|outcome| notice(request, outcome)).is_none());
        ANY_IN_FLIGHT.store(!in_flight.is_empty(), Ordering::Relaxed);
    }
}

fn notice(request: usize, outcome: Outcome) {
    if let Some(mut scope) = CallbackScope::begin() {
        scope.mark(&DONE, &[request as u64, outcome as u64], clock::now());
    }
}

fn finalize(entry: Entry, real: impl Real<0>, request: usize) -> usize {
    notice_completions();
    {
        let mut requests = lock(&REQUESTS);
        requests.prepared.remove(&request);
        requests.in_flight.extract_if(.., |other| *other == request).for_each(|_| notice(request, Outcome::Unobserved));
    }
    let Some(mut recording) = begin(entry) else { return real([]) };
    recording.record(&[request as u64], || real([]), |status| Some([error(status)]))
}

/// It leaves no record, but what it calls is not the program's own.
fn progress(entry: Entry, real: impl Real<0>) -> usize {
    let status = begin(entry).map_or_else(|| real([]), |mut recording| recording.pass(|| real([])));
    notice_completions();
    status
}
