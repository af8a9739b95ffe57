//! Windows, their epochs, and one-sided access.

use std::ffi::c_int;

use commtrace_format::{Action, Datatype, GroupId, HandleKind, Pattern, Reduction};

use super::{
    communicators::{free, set_name},
    completion::poll,
    context::{Context, Data, Real},
    groups, handles,
    parameters::*,
    runtime::ask,
    spec,
    verification::{self, Part},
};
use crate::{link::Spec, sys::guard::guarded};

const POSTED: &str = "error request";

static CREATE: Spec = spec(Action::Collective, "comm size displacement_unit", "error window buffer");
static ATTACH: Spec = spec(Action::Local, "window buffer size", "error");
static FREE: Spec = spec(Action::FreeGroup, "window", "error");
static UNRECORDED: Spec = spec(Action::Local, "", "");
static PUT: Spec =
    spec(Action::Put, "window target displacement target_count target_datatype buffer count datatype bytes", "error");
static RPUT: Spec = PUT.with(Action::Put, POSTED);
static GET: Spec = PUT.with(Action::Get, "error");
static RGET: Spec = PUT.with(Action::Get, POSTED);
static ACCUMULATE: Spec = spec(
    Action::Atomic,
    "window target displacement target_count target_datatype buffer count datatype bytes reduction",
    "error",
);
static RACCUMULATE: Spec = ACCUMULATE.with(Action::Atomic, POSTED);
static FETCH: Spec = spec(
    Action::Atomic,
    "window target displacement target_count target_datatype buffer count datatype bytes reduction \
     recv_buffer recv_count recv_datatype recv_bytes",
    "error",
);
static RFETCH: Spec = FETCH.with(Action::Atomic, POSTED);
static FENCE: Spec = spec(Action::Collective, "window assert", "error").with_pattern(Pattern::Fence);
static SYNC: Spec = spec(Action::Synchronise, "window", "error");
static POST: Spec = spec(Action::Synchronise, "window assert", "error * target").with_pattern(Pattern::OpenExposure);
static WAIT: Spec = SYNC.with_pattern(Pattern::CloseExposure);
static TEST: Spec = WAIT.with(Action::Synchronise, "error found");
static START: Spec = POST.with_pattern(Pattern::OpenAccess);
static COMPLETE: Spec = SYNC.with_pattern(Pattern::CloseAccess);
static LOCK: Spec = spec(Action::Synchronise, "window target assert exclusive", "error").with_pattern(Pattern::Lock);
static LOCK_ALL: Spec = spec(Action::Synchronise, "window assert", "error").with_pattern(Pattern::Lock);
static FLUSH: Spec = spec(Action::Synchronise, "window target", "error").with_pattern(Pattern::Flush);
static FLUSH_ALL: Spec = SYNC.with_pattern(Pattern::Flush);
static UNLOCK: Spec = FLUSH.with_pattern(Pattern::Unlock);
static UNLOCK_ALL: Spec = SYNC.with_pattern(Pattern::Unlock);

wrappers! {
    [Win_create] +c CREATE (base: Buf, size: Long, unit: Count, info: Other, comm: Comm, win: WinPtr)
        => create(comm, size, unit, Base::Given(base), win);
    [Win_allocate Win_allocate_shared] +c CREATE (size: Long, unit: Count, info: Other, comm: Comm, base: Buf, win: WinPtr)
        => create(comm, size, unit, Base::StoredAt(base), win);
    [Win_create_dynamic(DynamicWindow)] CREATE (info: Other, comm: Comm, win: WinPtr)
        => create(comm, Long(0), Count(1), Base::Given(Buf(0)), win);
    [Win_attach] ATTACH (win: Win, base: Buf, size: Long) => on_window(win, &[base.0 as u64, size.0 as u64]);
    [Win_detach] ATTACH (win: Win, base: Buf) => on_window(win, &[base.0 as u64, 0]);
    [Win_free] FREE (win: WinPtr) => free(HandleKind::Window, win.0);
    [Win_set_name] UNRECORDED (win: Win, name: Text) => set_name(HandleKind::Window, win.0, name);

    [Put] +c PUT (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, win: Win)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::None, None);
    [Get] +c GET (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, win: Win)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::None, None);
    [Rput] +c RPUT (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, win: Win, request: RequestPtr)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::None, Some(request));
    [Rget] +c RGET (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, win: Win, request: RequestPtr)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::None, Some(request));
    [Accumulate] +c ACCUMULATE (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, op: Op, win: Win)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::Reduce(op), None);
    [Raccumulate] +c RACCUMULATE
        (buf: Buf, count: Count, ty: Type, rank: Rank, at: Long, to_count: Count, to_ty: Type, op: Op, win: Win, request: RequestPtr)
        => access(Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::Reduce(op), Some(request));
    [Get_accumulate] +c FETCH (
        buf: Buf, count: Count, ty: Type, old: Buf, old_count: Count, old_ty: Type,
        rank: Rank, at: Long, to_count: Count, to_ty: Type, op: Op, win: Win
    ) => access(
        Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::Fetch(Some(op), Data(old, old_count, old_ty)), None
    );
    [Rget_accumulate] +c RFETCH (
        buf: Buf, count: Count, ty: Type, old: Buf, old_count: Count, old_ty: Type,
        rank: Rank, at: Long, to_count: Count, to_ty: Type, op: Op, win: Win, request: RequestPtr
    ) => access(
        Target(win, rank, at, to_count, to_ty), Data(buf, count, ty), Update::Fetch(Some(op), Data(old, old_count, old_ty)),
        Some(request)
    );
    [Fetch_and_op] FETCH (buf: Buf, old: Buf, ty: Type, rank: Rank, at: Long, op: Op, win: Win)
        => access(Target(win, rank, at, ONE, ty), Data(buf, ONE, ty), Update::Fetch(Some(op), Data(old, ONE, ty)), None);
    [Compare_and_swap] FETCH (buf: Buf, expected: Buf, old: Buf, ty: Type, rank: Rank, at: Long, win: Win)
        => access(Target(win, rank, at, ONE, ty), Data(buf, ONE, ty), Update::Fetch(None, Data(old, ONE, ty)), None);

    [Win_fence] FENCE (assert: Int, win: Win) => on_window(win, &[assert.word()]);
    [Win_sync(SyncsWindow)] SYNC (win: Win) => on_window(win, &[]);
    [Win_post] POST (group: Group, assert: Int, win: Win) => open_for_group(win, assert, group);
    [Win_wait] WAIT (win: Win) => on_window(win, &[]);
    [Win_test] TEST (win: Win, flag: IntPtr) => test(win, flag);
    [Win_start] START (group: Group, assert: Int, win: Win) => open_for_group(win, assert, group);
    [Win_complete] COMPLETE (win: Win) => on_window(win, &[]);
    [Win_lock] LOCK (kind: Int, rank: Rank, assert: Int, win: Win) => on_target(win, rank, Some((kind, assert)));
    [Win_lock_all] LOCK_ALL (assert: Int, win: Win) => on_window(win, &[assert.word()]);
    [Win_flush Win_flush_local(FlushesLocally)] FLUSH (rank: Rank, win: Win) => on_target(win, rank, None);
    [Win_flush_all Win_flush_local_all(FlushesLocally)] FLUSH_ALL (win: Win) => on_window(win, &[]);
    [Win_unlock] UNLOCK (rank: Rank, win: Win) => on_target(win, rank, None);
    [Win_unlock_all] UNLOCK_ALL (win: Win) => on_window(win, &[]);
}

const ONE: Count = Count(1);

enum Base {
    Given(Buf),
    StoredAt(Buf),
}

/// The window, the rank, the displacement, and how the data lies there.
struct Target(Win, Rank, Long, Count, Type);

enum Update {
    None,
    Reduce(Op),
    /// Also gets the old value. Without an operation it is a compare-and-swap.
    Fetch(Option<Op>, Data),
}

fn create(mut cx: Context, real: &dyn Real, comm: Comm, size: Long, unit: Count, base: Base, win: WinPtr) -> c_int {
    if let (Base::Given(base), 1..) = (&base, size.0) {
        cx.check_argument("base", Argument::Pointer(base.0));
    }
    let args = [cx.group_word(comm.0), size.0 as u64, cx.count(unit)];
    let returned = cx.call_shared(&args, real, Statuses::NONE);
    if returned.code != 0 {
        return returned.exit_with_error();
    }
    // Safety: the call succeeded, so it stored the window and any memory that it allocated.
    let (handle, base) = unsafe {
        let base = match base {
            Base::Given(base) => base.0,
            Base::StoredAt(pointer) => element(pointer.0, 0),
        };
        (cx.abi.handle_at(win.0, 0), base)
    };
    handles::note_made(&mut cx, HandleKind::Window, handle);
    let (parent, origin) = (comm.0 & cx.abi.handle_mask, cx.recording.symbol().name());
    let id = guarded(|| Some(groups::next_child(parent)?.register(handle, origin))).flatten();
    returned.exit_shared(&[0, id.unwrap_or(GroupId::UNKNOWN).0.into(), base as u64])
}

#[inline(never)]
fn access(
    mut cx: Context,
    real: &dyn Real,
    target: Target,
    origin: Data,
    update: Update,
    request: Option<RequestPtr>,
) -> c_int {
    let Target(win, rank, displacement, count, datatype) = target;
    let (mut args, count) = ([0; 14], cx.count(count));
    args[..5].copy_from_slice(&[
        cx.window_word(win.0),
        cx.rank(rank),
        displacement.0 as u64,
        count,
        cx.used_datatype(datatype, count).id,
    ]);
    let length = match update {
        Update::None => 9,
        Update::Reduce(op) => {
            args[9] = cx.reduction_word(op);
            10
        }
        Update::Fetch(op, old) => {
            args[9] = op.map_or(Reduction::Replace as u64, |op| cx.reduction_word(op));
            args[10..].copy_from_slice(&cx.data(old));
            14
        }
    };
    // With `MPI_NO_OP` the origin's arguments are ignored, and may be garbage.
    let words = if args[9] == Reduction::NoOp as u64 { [0, 0, Datatype::UNUSED, 0] } else { cx.data(origin) };
    args[5..9].copy_from_slice(&words);
    let code = cx.record(&args[..length], real, request);
    if cx.abi.verifies_buffers
        && code == 0
        && words[3] > 0
        && args[1] as i64 >= 0
        && cx.recording.symbol().spec.action != Action::Get
    {
        let part = Part::of(&cx, origin);
        verification::begin_access(&mut cx, [args[0], args[1]], request, part);
    }
    code
}

fn on_window(mut cx: Context, real: &dyn Real, win: Win, rest: &[u64]) -> c_int {
    let mut args = [cx.window_word(win.0), 0, 0, 0];
    args[1..=rest.len()].copy_from_slice(rest);
    let code = cx.record(&args[..=rest.len()], real, None);
    let spec = &cx.recording.symbol().spec;
    if cx.abi.verifies_buffers
        && matches!(spec.pattern, Pattern::Fence | Pattern::CloseAccess | Pattern::Flush | Pattern::Unlock)
    {
        verification::end_accesses(&mut cx, args[0], spec.has_args_of(&FLUSH).then_some(args[1]));
    }
    code
}

fn on_target(cx: Context, real: &dyn Real, win: Win, rank: Rank, lock: Option<(Int, Int)>) -> c_int {
    let (target, exclusive) = (cx.rank(rank), cx.abi.lock_exclusive);
    match lock {
        Some((kind, assert)) => on_window(cx, real, win, &[target, assert.word(), (kind.get() == exclusive).into()]),
        None => on_window(cx, real, win, &[target]),
    }
}

fn test(mut cx: Context, real: &dyn Real, win: Win, flag: IntPtr) -> c_int {
    let window = cx.window_word(win.0);
    poll(&mut cx, real, &[window], flag)
}

/// The group is asked about only after the runtime has accepted it, so its ranks are results.
fn open_for_group(mut cx: Context, real: &dyn Real, win: Win, assert: Int, group: Group) -> c_int {
    let args = [cx.window_word(win.0), assert.word()];
    let returned = cx.call_shared(&args, real, Statuses::NONE);
    let mut results = vec![returned.error()];
    if returned.code == 0 {
        results.extend(guarded(|| ranks_in_window(group.0, win.0)).flatten().into_iter().flatten().map(u64::from));
    }
    returned.exit_shared(&results)
}

fn ranks_in_window(group: usize, win: usize) -> Option<Vec<u32>> {
    let (mut size, mut members) = (0u32, 0usize);
    // Safety: the runtime has just accepted both handles, and the arrays hold `size` ints. The window's group is ours.
    unsafe {
        ask!(Group_size(group, &raw mut size)).filter(|()| size > 0)?;
        ask!(Win_get_group(win, &raw mut members))?;
        let (ranks, mut translated): (Vec<u32>, _) = ((0..size).collect(), vec![0u32; size as usize]);
        let result = ask!(Group_translate_ranks(group, size, ranks.as_ptr(), members, translated.as_mut_ptr()));
        ask!(Group_free(&raw mut members));
        result.map(|()| translated)
    }
}
