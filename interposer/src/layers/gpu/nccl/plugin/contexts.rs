//! The communicator behind each of the plugin's contexts, for launches that no call accounts for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use commtrace_format::{Communicator, Definition, Group, GroupId, Lineage};

use super::{Start, abi::Handle};
use crate::{
    layers::{
        CallbackScope,
        gpu::{communicators, nccl::library, tickets::Ticket},
    },
    record::{define, forget_handles, new_group_id},
    sys::guard::lock,
};

#[derive(Default)]
struct Context {
    hash: u64,
    group: GroupId,
    /// Of a communicator that only the plugin knows: its collectives so far.
    collectives: Option<u64>,
    /// The user's plugin has given several communicators this context.
    is_shared: bool,
}

static CONTEXTS: Mutex<BTreeMap<Handle, Context>> = Mutex::new(BTreeMap::new());

pub fn open(context: Handle, &Start { hash, rank, size, .. }: &Start) {
    // A library that is loaded anew has its names elsewhere.
    forget_handles();
    let mut new = Context { hash, ..Context::default() };
    if !communicators::have_been_made()
        && let Some(_recording) = CallbackScope::begin()
    {
        let (id, lineage, origin) = (new_group_id(), Some(Lineage { root: hash, path: 0 }), "the profiler".into());
        let group = Group { id, lineage, rank, size, remote_size: 0, in_second_half: false, members: None, origin };
        let (layer, is_unique) = (library::introduce(), library::has_unique_ids());
        define(&Definition::Communicator(Communicator {
            group,
            layer,
            device: None,
            parent: None,
            is_unique,
            alias: None,
        }));
        (new.group, new.collectives) = (id, Some(0));
    }
    lock(&CONTEXTS).entry(context).and_modify(|known| known.is_shared = true).or_insert(new);
}

/// The communicators with this one, however many of each one's ranks the process has.
pub fn count_with(hash: u64) -> u32 {
    lock(&CONTEXTS).values().map(|context| context.hash).chain([hash]).collect::<BTreeSet<_>>().len() as u32
}

pub fn close(context: Handle) {
    let mut contexts = lock(&CONTEXTS);
    if contexts.get(&context).is_some_and(|known| !known.is_shared) {
        contexts.remove(&context);
    }
}

pub fn bind(context: Handle, group: GroupId) {
    lock(&CONTEXTS).entry(context).and_modify(|known| known.group = group);
}

/// Its sequence number is 0 unless the plugin does the counting.
pub fn ticket(context: Handle, is_collective: bool) -> Ticket {
    let mut contexts = lock(&CONTEXTS);
    let Some(Context { group, collectives, is_shared: false, .. }) = contexts.get_mut(&context) else {
        return Ticket(0);
    };
    let sequence = collectives.as_mut().filter(|_| is_collective).map(|count| {
        *count += 1;
        *count
    });
    Ticket::new(*group, is_collective, sequence.unwrap_or(0))
}
