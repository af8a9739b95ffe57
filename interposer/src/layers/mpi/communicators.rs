//! Making, naming and freeing communicators.

use std::ffi::c_int;

use commtrace_format::{Action, Definition, GroupId, HandleKind, Lineage, Link, LinkRole, Ticks};

use super::{
    abi::Abi,
    context::{Context, Real},
    groups::{self, Known},
    handles,
    parameters::*,
    spec,
};
use crate::{
    link::{Entry, Spec},
    record::{count_repeat, define},
    sys::{clock, guard::guarded, hash},
};

static DERIVE: Spec = spec(Action::Collective, "comm", "error new_comm");
static IDUP: Spec = spec(Action::Collective, "comm", "error new_comm request");
static SPLIT: Spec = spec(Action::Collective, "comm color key", "error new_comm");
/// Only the new communicator's members call these, so they take no place in the parent's order of collectives.
static SUBGROUP: Spec = spec(Action::Local, "comm", "error new_comm");
static PARENTLESS: Spec = spec(Action::Local, "", "error new_comm");
static FREE: Spec = spec(Action::FreeGroup, "comm", "error");
static UNRECORDED: Spec = spec(Action::Local, "", "");

wrappers! {
    [Comm_dup] DERIVE (comm: Comm, new: CommPtr) => create(Some(comm), Birth::Copy(None), new);
    [Comm_dup_with_info] DERIVE (comm: Comm, info: Other, new: CommPtr) => create(Some(comm), Birth::Copy(None), new);
    [Comm_idup] IDUP (comm: Comm, new: CommPtr, request: RequestPtr) => create(Some(comm), Birth::Copy(Some(request)), new);
    [Comm_idup_with_info] IDUP (comm: Comm, info: Other, new: CommPtr, request: RequestPtr)
        => create(Some(comm), Birth::Copy(Some(request)), new);

    [Comm_split] SPLIT (comm: Comm, color: Int, key: Int, new: CommPtr) => create(Some(comm), Birth::Split(color, key), new);
    [Comm_split_type] DERIVE (comm: Comm, kind: Int, key: Int, info: Other, new: CommPtr) => create(Some(comm), Birth::Part, new);
    [Comm_create] DERIVE (comm: Comm, group: Group, new: CommPtr) => create(Some(comm), Birth::Part, new);
    [Cart_create Graph_create] DERIVE (comm: Comm, count: Int, shape: IntPtr, links: IntPtr, reorder: Int, new: CommPtr)
        => create(Some(comm), Birth::Part, new);
    [Cart_sub] DERIVE (comm: Comm, kept: IntPtr, new: CommPtr) => create(Some(comm), Birth::Part, new);
    [Dist_graph_create] DERIVE (
        comm: Comm, count: Int, sources: IntPtr, degrees: IntPtr, targets: IntPtr, weights: Other, info: Other,
        reorder: Int, new: CommPtr
    ) => create(Some(comm), Birth::Part, new);
    [Dist_graph_create_adjacent] DERIVE (
        comm: Comm, incoming: Int, sources: IntPtr, source_weights: Other, outgoing: Int, targets: IntPtr,
        target_weights: Other, info: Other, reorder: Int, new: CommPtr
    ) => create(Some(comm), Birth::Part, new);
    [Intercomm_merge] DERIVE (comm: Comm, high: Int, new: CommPtr) => create(Some(comm), Birth::Part, new);

    [Comm_create_group] SUBGROUP (comm: Comm, group: Group, tag: Int, new: CommPtr)
        => create(Some(comm), Birth::Members(Label::Tag(comm, tag)), new);
    [Comm_create_from_group] PARENTLESS (group: Group, tag: Text, info: Other, handler: Other, new: CommPtr)
        => create(None, Birth::Members(Label::Text(tag)), new);
    [Intercomm_create(JoinsRemoteGroup)] DERIVE
        (comm: Comm, leader: Int, bridge: Comm, remote_leader: Int, tag: Int, new: CommPtr)
        => create(Some(comm), Birth::Members(Label::None), new);
    [Intercomm_create_from_groups(JoinsRemoteGroup)] PARENTLESS (
        group: Group, leader: Int, remote_group: Group, remote_leader: Int, tag: Text, info: Other, handler: Other,
        new: CommPtr
    ) => create(None, Birth::Members(Label::Text(tag)), new);

    [Comm_spawn] DERIVE
        (command: Text, argv: Other, count: Int, info: Other, root: Int, comm: Comm, new: CommPtr, codes: Other)
        => create(Some(comm), Birth::Link(LinkRole::Spawner), new);
    [Comm_spawn_multiple] DERIVE
        (count: Int, commands: Other, argvs: Other, counts: IntPtr, infos: Other, root: Int, comm: Comm, new: CommPtr, codes: Other)
        => create(Some(comm), Birth::Link(LinkRole::Spawner), new);
    [Comm_accept(AwaitsOtherJob)] DERIVE (port: Text, info: Other, root: Int, comm: Comm, new: CommPtr)
        => create(Some(comm), Birth::Link(LinkRole::Acceptor), new);
    [Comm_connect(AwaitsOtherJob)] DERIVE (port: Text, info: Other, root: Int, comm: Comm, new: CommPtr)
        => create(Some(comm), Birth::Link(LinkRole::Connector), new);
    [Comm_join(AwaitsOtherJob)] PARENTLESS (socket: Int, new: CommPtr)
        => create(None, Birth::Members(Label::None), new);

    [Comm_free Comm_disconnect] FREE (comm: CommPtr) => free(HandleKind::Communicator, comm.0);
    [Comm_set_name] UNRECORDED (comm: Comm, name: Text) => set_name(HandleKind::Communicator, comm.0, name);
}

/// How a new communicator's members can tell that they mean the same one.
#[derive(Clone, Copy)]
enum Birth {
    /// It has its parent's members. It is not asked anything, as a nonblocking copy is not ready yet.
    Copy(Option<RequestPtr>),
    Split(Int, Int),
    /// All of the parent's members call, and any siblings have other first members.
    Part,
    /// Only its members are common to them, with how often they have made such a communicator before.
    Members(Label),
    Link(LinkRole),
}

/// What tells apart communicators that threads make at the same time, with the same members.
#[derive(Clone, Copy)]
enum Label {
    None,
    Tag(Comm, Int),
    Text(Text),
}

fn create(mut cx: Context, real: &dyn Real, parent: Option<Comm>, birth: Birth, new: CommPtr) -> c_int {
    let comm = parent.map_or(0, |parent| cx.group_word(parent.0));
    let args: &[u64] = match (parent, birth) {
        (None, _) => &[],
        (_, Birth::Split(color, key)) => &[comm, color.word(), key.word()],
        _ => &[comm],
    };
    let begin = clock::now();
    if let Birth::Link(LinkRole::Spawner) = birth {
        let link = Link { key: 0, role: LinkRole::Spawning, size: 0, remote_size: 0, begin, end: begin };
        guarded(|| define(&Definition::Link(link)));
    }
    let returned = cx.call_shared(args, real, Statuses::NONE);
    if returned.code != 0 {
        return returned.exit_with_error();
    }
    let (abi, origin) = (cx.abi, cx.recording.symbol().name());
    // Safety: the call succeeded, so it stored a handle there.
    let handle = unsafe { abi.handle_at(new.0, 0) };
    handles::note_made(&mut cx, HandleKind::Communicator, handle);
    let parent = parent.map_or(0, |parent| parent.0 & abi.handle_mask);
    let id = guarded(|| Some(describe(abi, parent, handle, birth, begin)?.register(handle, origin))).flatten();
    let id = id.unwrap_or(GroupId::UNKNOWN).0.into();
    match birth {
        Birth::Copy(Some(request)) => {
            // Safety: as above.
            let request = unsafe { cx.abi.request_at(request, 0) };
            returned.exit_shared(&[0, id, request])
        }
        _ => returned.exit_shared(&[0, id]),
    }
}

fn describe(abi: &Abi, parent: usize, comm: usize, birth: Birth, begin: Ticks) -> Option<Known> {
    // Counted also by members that get no communicator, so that all stay in step.
    let family = if let Birth::Members(_) = birth { None } else { groups::next_child(parent) };
    if let Birth::Copy(_) = birth {
        return family;
    }
    let mut new = (comm != abi.comm_null).then(|| Known::query(abi, comm))??;
    let family = family.map(|family| family.definition);
    match birth {
        Birth::Members(label) => name_by_members(abi, comm, label, &mut new),
        Birth::Link(role) => {
            if let Some(name) = family.and_then(|family| family.lineage) {
                link(&mut new, role, hash(name), begin);
            }
        }
        _ => {
            if let Some(family) = family {
                let sibling = match birth {
                    Birth::Split(color, _) => Some(color.get() as u32),
                    _ if family.remote_size > 0 => Some(0),
                    _ => groups::leader(comm, parent),
                };
                let name = family.lineage.zip(sibling);
                new.definition.lineage =
                    name.map(|(name, sibling)| Lineage { path: hash((name.path, sibling)), ..name });
                new.definition.in_second_half = family.in_second_half && new.definition.remote_size > 0;
            }
            new.find_members(abi, comm);
        }
    }
    Some(new)
}

fn name_by_members(abi: &Abi, comm: usize, label: Label, new: &mut Known) {
    let Some([local, remote]) = new.world_ranks(abi, comm) else { return };
    let label = match label {
        Label::None => 0,
        Label::Tag(parent, tag) => hash((groups::lineage(parent.0 & abi.handle_mask).map(|name| name.path), tag.get())),
        // Safety: the call succeeded.
        Label::Text(text) => hash(unsafe { text.get() }),
    };
    new.definition.in_second_half = !remote.is_empty() && remote < local;
    let key = hash((label, (&local).min(&remote), (&local).max(&remote)));
    new.definition.lineage = Some(Lineage { root: 0, path: hash((key, count_repeat(key))) });
    new.set_members(Some([local, remote]));
}

/// Makes `new` the root of its own lineage, which the analyzer joins to the other side's.
pub fn link(new: &mut Known, role: LinkRole, key: u64, begin: Ticks) {
    let group = &mut new.definition;
    group.lineage = Some(Lineage { root: key, path: 0 });
    group.in_second_half = matches!(role, LinkRole::Spawned | LinkRole::Connector);
    define(&Definition::Link(Link {
        key,
        role,
        size: group.size,
        remote_size: group.remote_size,
        begin,
        end: clock::now(),
    }));
}

/// Frees a communicator or a window. It is forgotten afterwards, because its attributes' callbacks may still use it.
pub fn free(mut cx: Context, real: &dyn Real, kind: HandleKind, pointer: usize) -> c_int {
    // Safety: the parameter points to a handle.
    let handle = unsafe { cx.abi.handle_at(pointer, 0) };
    let id = if pointer == 0 { GroupId::UNKNOWN } else { cx.group(kind, handle).id };
    let code = cx.record(&[id.0.into()], real, None);
    if code == 0 {
        guarded(|| groups::forget(handle, id));
        handles::note_freed(&mut cx, handle);
    }
    code
}

pub fn set_name(entry: Entry, real: &dyn Real, kind: HandleKind, handle: usize, name: Text) -> c_int {
    let code = real(Statuses::NONE);
    if let (0, Some(mut cx)) = (code, Context::begin(entry))
        && let id @ GroupId(1..) = cx.group(kind, handle).id
    {
        // Safety: the call succeeded.
        guarded(|| define(&Definition::GroupName(id, unsafe { name.get() })));
    }
    code
}
