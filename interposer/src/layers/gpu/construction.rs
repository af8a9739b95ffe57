//! Making and ending communicators, and the groups of calls that put both off.
//!
//! All members work out the same name for a communicator: from the id that the program handed round, or from its
//! parent.

use std::{cell::Cell, hash::Hash, sync::Mutex};

use commtrace_format::{Communicator, Group, GroupId, Lineage};

use super::{
    Api,
    communicators::{self, Known, Place},
    plain,
};
use crate::{
    layers::FastPath,
    link::{
        Entry,
        table::{Real, read},
    },
    record::{admit_by_launcher_or, count_repeat, new_group_id},
    sys::{
        clock,
        guard::{guarded, lock},
        hash, identity,
    },
};

/// A communicator that a call is about to make.
#[derive(Default)]
pub struct Plan {
    pub lineage: Option<Lineage>,
    pub is_unique: bool,
    pub alias: Option<u64>,
    pub parent: Option<GroupId>,
    /// The size is 0 where the arguments do not tell it.
    pub place: Option<Place>,
    pub name: Option<String>,
}

impl Plan {
    /// An id may be used again, as one from `NCCL_COMM_ID` or a rank table is.
    pub fn root(id: impl Hash, is_unique: bool, place: Place) -> Self {
        let id = hash(id);
        let lineage = Lineage { root: hash((id, count_repeat((id, place.rank)))), path: 0 };
        Self { lineage: Some(lineage), is_unique, place: Some(place), ..Self::default() }
    }

    /// One for each rank, with more than any host has devices taken for a mistake.
    ///
    /// # Safety
    /// `devices` is null, for the first ones, or has an `int` for each rank.
    pub unsafe fn all_in_process(size: u32, devices: usize) -> Vec<Self> {
        const MAX_DEVICES: u32 = 1024;
        let id = (identity::host_name(), std::process::id(), std::time::SystemTime::now());
        // Safety: the caller vouches for the list.
        let device = |rank| if devices == 0 { rank } else { unsafe { read(devices + 4 * rank as usize) } };
        let ranks = 0..if size <= MAX_DEVICES { size } else { 0 };
        ranks.map(|rank| Self::root(&id, true, Place { rank, size, device: Some(device(rank)) })).collect()
    }

    /// `step` tells it from the parent's other children. Without `all_call`, only its own members make the call.
    pub fn child(parent: usize, all_call: bool, step: impl Hash) -> Self {
        let Some(Known { definition: parent, children, .. }) = communicators::parent(parent, all_call) else {
            return Self::default();
        };
        let step = hash(step);
        let number = if all_call { children } else { count_repeat((parent.group.id, step)) };
        Self {
            lineage: parent.group.lineage.map(|name| Lineage { path: hash((name.path, step, number)), ..name }),
            is_unique: parent.is_unique,
            parent: Some(parent.group.id),
            place: Some(Place { rank: 0, size: 0, device: parent.device }),
            ..Self::default()
        }
    }

    fn into_known(self, api: &Api, origin: &str) -> Known {
        let Self { lineage, is_unique, alias, parent, place, name } = self;
        let Place { rank, size, device } = place.filter(|it| it.rank < it.size.max(1)).unwrap_or_default();
        let (id, origin) = (new_group_id(), origin.into());
        let group = Group { id, lineage, rank, size, remote_size: 0, in_second_half: false, members: None, origin };
        let definition = Communicator { group, layer: (api.introduce)(), device, parent, is_unique, alias };
        Known { definition, name, children: 0, ready: None }
    }
}

thread_local! {
    /// How many groups the thread is in, and whether it has made a communicator in them.
    static GROUPS: Cell<(u32, bool)> = const { Cell::new((0, false)) };
}

/// By thread, and where their handles will be stored.
static PUT_OFF: Mutex<Vec<(u32, usize, Known)>> = Mutex::new(Vec::new());

/// A call that makes communicators.
pub struct Constructor<'a> {
    /// Where it stores their handles, one after the other.
    pub slots: usize,
    /// The communicator that they come from, if the function has one.
    pub parent: Option<usize>,
    /// Decides whether a process with no launcher is among `--ranks`.
    pub rank: u32,
    /// Recorded after the new communicator and the parent.
    pub args: &'a [u64],
}

/// They are defined before the call, since a job may well hang in it.
pub fn construct(
    entry: Entry,
    real: impl Real<0>,
    api: &Api,
    call: Constructor,
    plan: impl FnOnce() -> Vec<Plan>,
) -> usize {
    guarded(|| admit_by_launcher_or(call.rank));
    let Some(mut recording) = api.begin(entry) else { return real([]) };
    let parent = call.parent.map(|parent| recording.layers().gpu.group_word(api, parent));
    let prepare = || {
        communicators::collect_awaited();
        let made: Vec<_> = plan().into_iter().map(|plan| plan.into_known(api, entry.symbol.name())).collect();
        made.iter().for_each(Known::define);
        made
    };
    let made = guarded(prepare).unwrap_or_default();
    let first = made.first().map_or(0, |known| known.definition.group.id.0.into());
    let args: Vec<_> = [first].into_iter().chain(parent).chain(call.args.iter().copied()).collect();
    let returned = recording.record(&args, || real([]), |returned| Some([api.error(returned)]));
    let (made, (depth, _)) = ((call.slots..).step_by(size_of::<usize>()).zip(made), GROUPS.get());
    guarded(|| match depth {
        _ if call.slots == 0 => {}
        0 => made.for_each(|(slot, known)| settle(api, returned, slot, known)),
        _ if api.error(returned) != 0 => {}
        _ => {
            GROUPS.set((depth, true));
            lock(&PUT_OFF).extend(made.map(|(slot, known)| (identity::thread_id(), slot, known)));
        }
    });
    returned
}

fn settle(api: &Api, returned: usize, slot: usize, known: Known) {
    // Safety: the call has just been given this place for a handle, or the group that put it off has just ended.
    match (api.error(returned) == 0).then(|| unsafe { read::<usize>(slot) }) {
        None => {}
        Some(0) => communicators::await_handle(slot, known),
        Some(handle) => {
            communicators::register(handle, known);
            communicators::complete(api, handle);
        }
    }
}

/// The handle is forgotten first, since another thread may be given it as soon as it is free.
pub fn destroy(entry: Entry, real: impl Real<0>, api: &Api, comm: usize) -> usize {
    plain(entry, real, api, |_| [guarded(|| communicators::forget(comm)).unwrap_or_default().0.into()])
}

/// For a call on a communicator that need not be ready.
pub fn manage(entry: Entry, real: impl Real<0>, api: &Api, comm: usize) -> usize {
    plain(entry, real, api, |_| [guarded(|| communicators::id_of(comm)).unwrap_or_default().0.into()])
}

#[inline(always)]
pub fn start_group(entry: Entry, real: impl Real<0>, api: &Api) -> usize {
    let (depth, has_made) = GROUPS.get();
    GROUPS.set((depth + 1, has_made));
    record_bracket(entry, real, api)
}

#[inline(always)]
pub fn end_group(entry: Entry, real: impl Real<0>, api: &Api) -> usize {
    let (depth, has_made) = GROUPS.get();
    GROUPS.set((depth.saturating_sub(1), has_made && depth > 1));
    let returned = record_bracket(entry, real, api);
    if has_made && depth == 1 {
        settle_put_off(entry, api, returned);
    }
    returned
}

#[cold]
fn settle_put_off(entry: Entry, api: &Api, returned: usize) {
    // Held so that what the library calls while it answers is not recorded.
    let _recording = api.begin(entry);
    guarded(|| {
        let thread = identity::thread_id();
        let own: Vec<_> = lock(&PUT_OFF).extract_if(.., |made| made.0 == thread).collect();
        own.into_iter().for_each(|(_, slot, known)| settle(api, returned, slot, known));
    });
}

#[inline(always)]
fn record_bracket(entry: Entry, real: impl Real<0>, api: &Api) -> usize {
    let Some(mut fast) = FastPath::enter_in(api.layer, entry, &[]) else {
        return record_first_bracket(entry, &real, api);
    };
    let returned = fast.forward(|| real([]));
    let end = clock::counter();
    fast.exit().inspect(|exit| exit.with_results(&[api.error(returned)], end));
    returned
}

#[inline(never)]
fn record_first_bracket(entry: Entry, real: &dyn Real<0>, api: &Api) -> usize {
    let Some(mut recording) = api.begin(entry) else { return real([]) };
    let call = recording.enter_noting_repeat(&[], &[], 0);
    let (returned, exit) = recording.forward(call, false, || real([]));
    exit.inspect(|exit| exit.with_results(&[api.error(returned)], clock::now()));
    returned
}
