//! The local functions, which leave no record. Their arguments are checked, and the handles that they make are followed.

use std::{ffi::c_int, sync::atomic::Ordering};

use commtrace_format::{Action, HandleKind};

use super::{
    context::{Context, Real},
    datatypes,
    errors::HAS_OWN_HANDLER,
    handles, lifecycle,
    misuse::{Arguments, is_known_to_be_right},
    parameters::*,
    runtime, spec,
};
use crate::{
    link::{
        Entry, Spec,
        intercept::{Intercepted, intercept},
    },
    record::has_made_calls,
    sys::guard::guarded,
};

static UNRECORDED: Spec = spec(Action::Local, "", "");

/// What a call that succeeds has done. Each has the address of a handle.
#[derive(Clone, Copy)]
enum Effect {
    Nothing,
    /// It has copied the program's data, and so might have crashed with arguments that look right.
    CopiesData,
    MakesType(TypePtr),
    /// Its copy is committed if the original is.
    CopiesType(Type, TypePtr),
    Commits(TypePtr),
    /// It gives a type that counts as predefined.
    FindsType(TypePtr),
    GivesView([TypePtr; 2]),
    GivesChildren(Type, Other),
    MakesGroup(GroupPtr),
    MakesOp(OpPtr),
    MakesHandler,
    Frees(HandleKind, usize),
}
use Effect::*;

/// A row reads `[Names] (parameters) effect;`.
macro_rules! unrecorded {
    ($($names:tt $(+$large:ident)? ($($parameter:ident: $type:ty),*) $effect:expr;)*) => {
        wrappers! {$(
            $names $(+$large)? UNRECORDED ($($parameter: $type),*)
                => unrecorded(&[$((stringify!($parameter), $parameter.argument())),*], $effect);
        )*}
    };
}

unrecorded! {
    [Type_contiguous] +c (count: Count, oldtype: Type, newtype: TypePtr) MakesType(newtype);
    [Type_vector Type_create_hvector] +c (count: Count, blocklength: Count, stride: Other, oldtype: Type, newtype: TypePtr)
        MakesType(newtype);
    [Type_indexed Type_create_hindexed] +c (count: Count, lengths: Out, displacements: Out, oldtype: Type, newtype: TypePtr)
        MakesType(newtype);
    [Type_create_indexed_block Type_create_hindexed_block] +c
        (count: Count, blocklength: Count, displacements: Out, oldtype: Type, newtype: TypePtr) MakesType(newtype);
    [Type_create_struct] +c (count: Count, lengths: Out, displacements: Out, types: Out, newtype: TypePtr) MakesType(newtype);
    [Type_create_subarray] +c (ndims: Int, sizes: Out, subsizes: Out, starts: Out, order: Int, oldtype: Type, newtype: TypePtr)
        MakesType(newtype);
    [Type_create_darray] +c (
        size: Int, rank: Int, ndims: Int, gsizes: Out, distribs: Out, dargs: Out, psizes: Out, order: Int, oldtype: Type,
        newtype: TypePtr
    ) MakesType(newtype);
    [Type_create_resized] +c (oldtype: Type, lb: Long, extent: Long, newtype: TypePtr) MakesType(newtype);
    [Type_dup] (oldtype: Type, newtype: TypePtr) CopiesType(oldtype, newtype);
    [Type_commit] (datatype: TypePtr) Commits(datatype);
    [Type_free] (datatype: TypePtr) Frees(HandleKind::Datatype, datatype.0);
    [Type_create_f90_real Type_create_f90_complex] (precision: Int, range: Int, newtype: TypePtr) FindsType(newtype);
    [Type_get_value_index] (value: Type, index: Type, pair: TypePtr) FindsType(pair);
    [Type_create_f90_integer] (range: Int, newtype: TypePtr) FindsType(newtype);
    [File_get_view] (file: File, disp: Out, etype: TypePtr, filetype: TypePtr, datarep: Text) GivesView([etype, filetype]);
    [Type_get_contents] (datatype: Type, integers: Int, addresses: Int, types: Int, a: Other, b: Other, children: Other)
        GivesChildren(datatype, children);
    [Type_get_contents_c] (
        datatype: Type, integers: Long, addresses: Long, counts: Long, types: Long, a: Other, b: Other, c: Other, children: Other
    ) GivesChildren(datatype, children);
    [Type_size] +c (datatype: Type, size: Out) Nothing;
    [Type_get_extent Type_get_true_extent] +c (datatype: Type, lb: Out, extent: Out) Nothing;
    [Get_count Get_elements] +c (status: Out, datatype: Type, count: Out) Nothing;
    [Pack] +c (inbuf: Buf, count: Count, datatype: Type, outbuf: Out, size: Count, position: Out, comm: Comm) CopiesData;
    [Unpack] +c (inbuf: Out, size: Count, position: Out, outbuf: Buf, count: Count, datatype: Type, comm: Comm) CopiesData;
    [Pack_size] +c (count: Count, datatype: Type, comm: Comm, size: Out) Nothing;
    [Buffer_attach] +c (buffer: Out, size: Count) Nothing;

    [Comm_group Comm_remote_group] (comm: Comm, group: GroupPtr) MakesGroup(group);
    [Win_get_group] (win: Win, group: GroupPtr) MakesGroup(group);
    [File_get_group] (file: File, group: GroupPtr) MakesGroup(group);
    [Group_from_session_pset] (session: Other, name: Text, group: GroupPtr) MakesGroup(group);
    [Group_incl Group_excl Group_range_incl Group_range_excl] (group: Group, n: Count, ranks: Out, newgroup: GroupPtr)
        MakesGroup(newgroup);
    [Group_union Group_intersection Group_difference] (group1: Group, group2: Group, newgroup: GroupPtr) MakesGroup(newgroup);
    [Group_free] (group: GroupPtr) Frees(HandleKind::Group, group.0);
    [Group_size Group_rank] (group: Group, result: Out) Nothing;
    [Group_compare] (group1: Group, group2: Group, result: Out) Nothing;
    [Group_translate_ranks] (group1: Group, n: Count, ranks1: Out, group2: Group, ranks2: Out) Nothing;

    [Op_create] +c (function: Out, commute: Int, op: OpPtr) MakesOp(op);
    [Op_free] (op: OpPtr) Frees(HandleKind::Operation, op.0);

    [Comm_rank Comm_size Comm_remote_size Comm_test_inter Topo_test Cartdim_get] (comm: Comm, result: Out) Nothing;
    [Comm_compare] (comm1: Comm, comm2: Comm, result: Out) Nothing;
    [Cart_get] (comm: Comm, maxdims: Count, dims: Out, periods: Out, coords: Out) Nothing;
    [Cart_rank] (comm: Comm, coords: Out, rank: Out) Nothing;
    [Cart_coords] (comm: Comm, rank: Int, maxdims: Count, coords: Out) Nothing;
    [Cart_shift] (comm: Comm, direction: Int, disp: Int, source: Out, dest: Out) Nothing;
    [Dims_create] (nnodes: Int, ndims: Count, dims: Out) Nothing;
    [Comm_set_errhandler] (comm: Comm, errhandler: Other) Nothing;
    [Win_set_errhandler] (win: Win, errhandler: Other) Nothing;
    [Comm_create_errhandler Win_create_errhandler File_create_errhandler] (function: Out, errhandler: Out) MakesHandler;
}

/// MPI 3 has removed these, so newer headers lack them. Programs still use them where a library has them.
mod removed {
    #![cfg_attr(test, expect(dead_code, reason = "no header is compared with its declarations"))]

    use super::*;

    unrecorded! {
        [Type_hvector] (count: Count, blocklength: Count, stride: Long, oldtype: Type, newtype: TypePtr) MakesType(newtype);
        [Type_hindexed] (count: Count, lengths: Out, displacements: Out, oldtype: Type, newtype: TypePtr) MakesType(newtype);
        [Type_struct] (count: Count, lengths: Out, displacements: Out, types: Out, newtype: TypePtr) MakesType(newtype);
    }
}

// What these extensions make is not followed, but it may have the handle of something that was freed.
intercept! {
    "MPIX_Comm_shrink" | "PMPIX_Comm_shrink" | "MPIX_Comm_ishrink" | "PMPIX_Comm_ishrink" | "MPIX_Comm_get_failed"
    | "PMPIX_Comm_get_failed" | "MPIX_Comm_failure_get_acked" | "PMPIX_Comm_failure_get_acked" => |call| make_unseen(call, 1),
    "MPIX_Stream_comm_create" | "MPIX_Threadcomm_init" => |call| make_unseen(call, 2),
    "MPIX_Stream_comm_create_multiplex" => |call| make_unseen(call, 3),
    "MPIX_Op_create_x" | "PMPIX_Op_create_x" => |call| make_unseen(call, 4),
}

/// `output` is the position of the handle's address among the arguments.
fn make_unseen(call: &Intercepted, output: usize) -> usize {
    let code = call.forward();
    if let (0, Some(abi)) = (code as c_int, runtime::detected_abi()) {
        // Safety: the call succeeded, so it stored a handle there.
        guarded(|| handles::note_reference(unsafe { abi.handle_at(call.word(output), 0) }));
    }
    code
}

/// Programs ask for their rank in inner loops. An error that MPI still raises is seen as for a function without a wrapper.
#[inline(always)]
fn needs_no_check(entry: Entry, arguments: Arguments, effect: Effect) -> bool {
    matches!(effect, Nothing) && is_known_to_be_right(entry, arguments)
}

#[inline(never)]
fn unrecorded(entry: Entry, real: &dyn Real, arguments: Arguments, effect: Effect) -> c_int {
    // A thread that only asks for its rank is not worth a buffer.
    let is_followed = has_made_calls() || !matches!(effect, Nothing | CopiesData) || !lifecycle::allows_calls();
    let Some(mut cx) = is_followed.then(|| Context::begin_checked(entry)).flatten() else {
        return real(Statuses::NONE);
    };
    arguments.iter().for_each(|&(name, argument)| cx.check_argument(name, argument));
    let abi = cx.abi;
    // Safety: it points to a handle, or is null. An output is read only once the call has succeeded.
    let handle_at = |pointer: usize| unsafe { abi.handle_at(pointer, 0) };
    let given = match effect {
        Commits(TypePtr(pointer @ 1..)) => Some((HandleKind::Datatype, handle_at(pointer))),
        Frees(kind, pointer @ 1..) => Some((kind, handle_at(pointer))),
        _ => None,
    };
    given.inspect(|&(kind, handle)| cx.check_handle(kind, handle));
    // It is forgotten first: once it is free, another thread may get the handle for a new type.
    if let (Frees(HandleKind::Datatype, _), Some((_, handle))) = (effect, given) {
        guarded(|| (!handles::is_shared(handle)).then(|| datatypes::forget(handle)));
    }
    let code = cx.recording.pass_unrecorded(|| real(Statuses::NONE));
    let learn = |pointer: TypePtr| {
        guarded(|| datatypes::learn(abi, handle_at(pointer.0)).map(|_| handles::note_committed(handle_at(pointer.0))));
    };
    let refer = |handle| guarded(|| (!abi.is_predefined_datatype(handle)).then(|| handles::note_reference(handle)));
    match effect {
        _ if code != 0 => {}
        Nothing | CopiesData => {}
        MakesType(new) => handles::note_made(&mut cx, HandleKind::Datatype, handle_at(new.0)),
        CopiesType(old, new) => {
            handles::note_made(&mut cx, HandleKind::Datatype, handle_at(new.0));
            if guarded(|| handles::maker_if_uncommitted(old.0 & abi.handle_mask)).flatten().is_none() {
                learn(new);
            }
        }
        Commits(pointer) => learn(pointer),
        FindsType(pointer) if handle_at(pointer.0) == abi.datatype_null => {}
        FindsType(pointer) => _ = (refer(handle_at(pointer.0)), learn(pointer)),
        GivesView(pointers) => pointers.into_iter().for_each(|it| _ = (refer(handle_at(it.0)), learn(it))),
        GivesChildren(parent, children) => {
            let count = guarded(|| datatypes::child_count(parent.0 & abi.handle_mask)).unwrap_or(0);
            // Safety: the call has stored so many.
            (0..count).for_each(|index| _ = refer(unsafe { abi.handle_at(children.0, index) }));
        }
        MakesGroup(new) => handles::note_made(&mut cx, HandleKind::Group, handle_at(new.0)),
        MakesOp(new) => handles::note_made(&mut cx, HandleKind::Operation, handle_at(new.0)),
        MakesHandler => HAS_OWN_HANDLER.store(true, Ordering::Relaxed),
        Frees(..) => given.into_iter().for_each(|(_, handle)| handles::note_freed(&mut cx, handle)),
    }
    code
}
