//! Starting, pausing and ending MPI, in the world model and with sessions.

use std::{
    ffi::c_int,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use commtrace_format::{
    Action, Definition, Lineage, LinkRole, Members, Milestone, MpiEnvironment, Termination, ThreadLevel, Ticks, World,
};

use super::{
    abi::Abi,
    communicators::link,
    context::{Context, Real},
    groups::{Known, with_group},
    handles,
    parameters::*,
    runtime::{self, ask},
    spec,
    table::NO_RUNTIME,
};
use crate::{
    link::{Entry, SavedArguments, Spec, Symbol, detour, symbol},
    record::{admit, awaiting_rank, crashes, define, mark_milestone, set_paused, termination},
    sys::{
        clock,
        config::config,
        guard::{guarded, lock},
        hash,
    },
};

static LIFECYCLE: Spec = spec(Action::Lifecycle, "", "error");
static ABORT: Spec = spec(Action::Lifecycle, "comm code", "error");
static PCONTROL: Spec = spec(Action::Lifecycle, "level", "error");

wrappers! {
    [Init] LIFECYCLE (argc: Other, argv: Other) => start_runtime(None);
    [Init_thread] LIFECYCLE (argc: Other, argv: Other, required: Int, provided: Other) => start_runtime(None);
    [Session_init] LIFECYCLE (info: Other, handler: Other, session: SessionPtr) => start_runtime(Some(session));
    [Finalize(Finalizes)] LIFECYCLE () => end_runtime(None);
    [Session_finalize(Finalizes)] LIFECYCLE (session: SessionPtr) => end_runtime(Some(session));
    [Abort(AbortsJob)] ABORT (comm: Comm, code: Int) => abort(comm, code);
}

/// The sessions that are open, with `None` for the world model.
static RUNNING: Mutex<Vec<Option<usize>>> = Mutex::new(Vec::new());

/// The one thread that may make calls, or one of these two.
static CALLER: AtomicUsize = AtomicUsize::new(NO_THREAD);
const ANY_THREAD: usize = 0;
const NO_THREAD: usize = 1;

/// Whether the standard lets the calling thread make a call now.
#[inline(always)]
pub fn allows_calls() -> bool {
    let caller = CALLER.load(Ordering::Relaxed);
    caller == ANY_THREAD || caller == this_thread()
}

#[inline(always)]
fn this_thread() -> usize {
    // Safety: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Whether the runtime may be asked questions.
pub fn is_running() -> bool {
    !lock(&RUNNING).is_empty()
}

/// Gives `read` the group of all processes that were launched together, and its size.
pub fn with_world_group<T>(abi: &Abi, read: impl FnOnce(usize, u32) -> Option<T>) -> Option<T> {
    let with_size = |group: usize| {
        let mut size = 0u32;
        // Safety: the group is valid, and the output is an `int`.
        unsafe { ask!(Group_size(group, &raw mut size)) }?;
        read(group, size)
    };
    let newest_or_world = *lock(&RUNNING).iter().min()?;
    let Some(session) = newest_or_world else { return with_group(abi.comm_world, false, with_size) };
    let mut group = 0usize;
    // Safety: the session is open, and every runtime has this process set. The group is ours to free.
    unsafe {
        ask!(Group_from_session_pset(session, c"mpi://WORLD".as_ptr(), &raw mut group))?;
        let result = with_size(group);
        ask!(Group_free(&raw mut group));
        result
    }
}

fn start_runtime(entry: Entry, real: &dyn Real, session: Option<SessionPtr>) -> c_int {
    let Some(abi) = runtime::abi() else { return real(Statuses::NONE) };
    if let Some(mut cx) = Context::begin(entry) {
        let begin = clock::now();
        let returned = cx.call_shared(&[], real, Statuses::NONE);
        if returned.code == 0 {
            guarded(|| join_world(abi, session).map(|world| describe_world(abi, world, session, begin)));
        }
        return returned.exit_posting(cx.abi, None);
    }
    // When only some ranks are traced, this call is what tells a process whether it is one, so it is recorded late.
    if guarded(|| config().ranks.is_none() || crate::sys::identity::world_rank().is_some()) != Some(false) {
        return real(Statuses::NONE);
    }
    guarded(|| clock::choose(config().clock));
    let begin = clock::now();
    let code = awaiting_rank(|| real(Statuses::NONE));
    let end = clock::now();
    // Another tool's wrapper may have come back through our profiling name, and done all this.
    if code == 0
        && crate::sys::identity::world_rank().is_none()
        && let Some(Some(world)) = guarded(|| join_world(abi, session))
        && let Some(mut cx) = Context::begin(entry)
    {
        cx.recording.record_late(begin, end);
        guarded(|| describe_world(abi, world, session, begin));
    }
    code
}

fn join_world(abi: &Abi, session: Option<SessionPtr>) -> Option<World> {
    // Safety: the call succeeded, so it stored a session there.
    lock(&RUNNING).push(session.map(|session| unsafe { abi.handle_at(session.0, 0) }));
    CALLER.store(ANY_THREAD, Ordering::Relaxed);
    with_world_group(abi, |group, size| {
        let mut rank = 0u32;
        // Safety: the group is valid, and the output is an `int`.
        unsafe { ask!(Group_rank(group, &raw mut rank)) }?;
        admit(rank);
        Some(World {
            rank,
            size,
            runtime: runtime::describe(abi),
            settings: crate::record::settings(&["OMPI_MCA_", "MPIR_CVAR_", "OMP_"]),
        })
    })
}

fn describe_world(abi: &Abi, world: World, session: Option<SessionPtr>, begin: Ticks) {
    static DESCRIBED: AtomicBool = AtomicBool::new(false);
    let (rank, size) = (world.rank, world.size);
    if !DESCRIBED.swap(true, Ordering::Relaxed) {
        debug!(Info, Init, "rank {rank} of {size} under {}", world.runtime);
        define(&Definition::World(world));
        crashes::handle_unhandled();
    }
    if lock(&RUNNING).len() == 1 {
        mark_milestone(Milestone::Initialized);
        // A session may have any level.
        let environment = session.is_none().then(|| environment(abi)).flatten();
        match environment.map(|it| it.thread_level) {
            None | Some(ThreadLevel::Multiple) => mark_milestone(Milestone::ConcurrentCallsAllowed),
            Some(ThreadLevel::Serialized) => {}
            Some(_) => CALLER.store(this_thread(), Ordering::Relaxed),
        }
        environment.map(|it| define(&Definition::Mpi(it)));
    }
    if session.is_none() {
        describe_predefined(abi, rank, size, begin);
    }
}

fn environment(abi: &Abi) -> Option<MpiEnvironment> {
    use ThreadLevel::*;
    let (mut level, mut bound, mut is_set) = (0 as c_int, 0usize, 0 as c_int);
    // Safety: the world model is running. The attribute is the address of an `int`.
    let max_tag = unsafe {
        ask!(Query_thread(&raw mut level))?;
        ask!(Comm_get_attr(abi.comm_world, abi.tag_ub, &raw mut bound, &raw mut is_set))?;
        if is_set != 0 { element::<u32>(bound, 0) } else { u32::MAX }
    };
    let thread_level =
        [Single, Funneled, Serialized, Multiple][abi.thread_levels.iter().position(|&it| it == level)?];
    Some(MpiEnvironment { thread_level, max_tag: max_tag.into(), assertions: abi.assertions })
}

/// For an MPI that another runtime has started without `MPI_Init`, as Open MPI's OpenSHMEM does.
pub fn adopt_running() -> Option<()> {
    let mut has_started: c_int = 0;
    // Safety: it takes a pointer to an `int`, and may be called at any time.
    unsafe { ask!(Initialized(&raw mut has_started)) }?;
    let abi = (has_started != 0 && !is_running()).then(runtime::abi)??;
    join_world(abi, None).map(|world| describe_predefined(abi, world.rank, world.size, clock::now()))
}

fn describe_predefined(abi: &Abi, rank: u32, size: u32, begin: Ticks) {
    let predefined = [
        (abi.comm_world, "MPI_COMM_WORLD", 0, Members::world(size)),
        (abi.comm_self, "MPI_COMM_SELF", hash(("self", rank)), [rank].into_iter().collect()),
    ];
    for (handle, name, path, members) in predefined {
        if let Some(mut comm) = Known::query(abi, handle) {
            (comm.definition.lineage, comm.definition.members) = (Some(Lineage { root: 0, path }), Some(members));
            comm.register(handle, name);
        }
    }
    let mut parent = 0usize;
    // Safety: MPI is initialised, and a zeroed word has space for any handle.
    if unsafe { ask!(Comm_get_parent(&raw mut parent)) }.is_some()
        && parent != abi.comm_null
        && let Some(mut comm) = Known::query(abi, parent)
    {
        link(&mut comm, LinkRole::Spawned, hash("parent"), begin);
        comm.register(parent, "MPI_Comm_get_parent");
    }
}

fn end_runtime(mut cx: Context, real: &dyn Real, session: Option<SessionPtr>) -> c_int {
    // Safety: the parameter points to a session.
    let session = session.map(|session| unsafe { cx.abi.handle_at(session.0, 0) });
    let code = cx.record(&[], real, None);
    if code == 0 {
        guarded(|| {
            let mut running = lock(&RUNNING);
            running.retain(|open| *open != session);
            if running.is_empty() {
                // Only now, since an attribute's callback may free handles inside the call.
                handles::tell_leaks_at_end();
                CALLER.store(NO_THREAD, Ordering::Relaxed);
                mark_milestone(Milestone::Finalized);
            }
        });
    }
    code
}

fn abort(mut cx: Context, real: &dyn Real, comm: Comm, code: Int) -> c_int {
    let args = [cx.group_word(comm.0), code.word()];
    guarded(|| {
        if let Some(cause) = termination::of_interruption() {
            define(&Definition::Termination(Termination { cause, at: clock::now() }));
        }
        mark_milestone(Milestone::Aborted);
    });
    cx.record(&args, real, None)
}

// `MPI_Pcontrol` is variadic, and other tools read its further arguments, so it is passed on untouched.
detour!("MPI_Pcontrol", pcontrol::<false>);
detour!("PMPI_Pcontrol", pcontrol::<true>);

extern "C" fn pcontrol<const PROFILING: bool>(saved: &mut SavedArguments) -> usize {
    static SYMBOLS: [Symbol; 2] = [symbol!("MPI_Pcontrol", PCONTROL), symbol!("PMPI_Pcontrol", PCONTROL)];
    extern "C" fn no_runtime() -> c_int {
        NO_RUNTIME
    }
    let (symbol, level) = (&SYMBOLS[usize::from(PROFILING)], Int(saved.integers[0]));
    let Some(real) = symbol.real() else { return no_runtime as *const () as usize };
    // Both the call that pauses and the one that resumes lie outside the pause.
    if level.get() != 0 {
        set_paused(false);
    }
    // The call is not open while it is forwarded, so one that another tool passes on would be recorded twice.
    crate::sys::panics::caught(|| {
        if let Some(mut cx) = Context::begin(saved.entry(symbol))
            && (!PROFILING || cx.recording.comes_from_binding())
        {
            cx.record(&[level.word()], &|_| 0, None);
        }
    });
    set_paused(level.get() == 0);
    real
}
