//! The communicators that a process holds, by handle.

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::fs::FileExt,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

use commtrace_format::{Communicator, Definition, Group, GroupId};

use super::Api;
use crate::{
    record::{define, forget_handles},
    sys::guard::lock,
};

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub rank: u32,
    pub size: u32,
    pub device: Option<u32>,
}

/// What calls need of a communicator. It is never freed, because a watchdog may abort it while another thread uses it.
pub struct Ready {
    pub id: GroupId,
    pub rank: u32,
    pub size: u32,
    /// Its collectives, and its sends and receives. The libraries let one thread at a time enqueue on it.
    pub counts: [AtomicU64; 2],
    /// Tells apart the thread that raised each last.
    pub last_users: [AtomicUsize; 2],
}

#[derive(Clone)]
pub struct Known {
    /// Its size is 0 until the library has told it.
    pub definition: Communicator,
    pub name: Option<String>,
    pub children: u64,
    pub ready: Option<&'static Ready>,
}

static KNOWN: Mutex<BTreeMap<usize, Known>> = Mutex::new(BTreeMap::new());
/// Those that are being made in the background, with where their handles will be stored.
static AWAITED: Mutex<Vec<(usize, Known)>> = Mutex::new(Vec::new());
static ANY_AWAITED: AtomicBool = AtomicBool::new(false);
static ANY_MADE: AtomicBool = AtomicBool::new(false);

/// False where the library's calls pass us by.
pub fn have_been_made() -> bool {
    ANY_MADE.load(Ordering::Relaxed)
}

impl Known {
    fn make_ready(&mut self) -> Option<&'static Ready> {
        let Group { id, rank, size, .. } = self.definition.group;
        let new = || {
            &*Box::leak(Box::new(Ready { id, rank, size, counts: Default::default(), last_users: Default::default() }))
        };
        (size > 0).then(|| *self.ready.get_or_insert_with(new))
    }

    pub fn define(&self) {
        ANY_MADE.store(true, Ordering::Relaxed);
        if self.definition.group.size > 0 {
            define(&Definition::Communicator(self.definition.clone()));
            self.name.clone().map(|name| define(&Definition::GroupName(self.definition.group.id, name)));
        }
    }
}

pub fn register(handle: usize, known: Known) {
    lock(&KNOWN).insert(handle, known);
    forget_handles();
}

pub fn await_handle(slot: usize, known: Known) {
    let mut awaited = lock(&AWAITED);
    awaited.retain(|&(other, _)| other != slot);
    awaited.push((slot, known));
    ANY_AWAITED.store(true, Ordering::Relaxed);
}

/// Registers the awaited handles that have been stored. The program may have seen them first and freed their places,
/// so the kernel does the reading, and nothing is asked about them before the program uses them.
pub fn collect_awaited() {
    if ANY_AWAITED.load(Ordering::Relaxed) {
        crate::sys::threads::with_own_descriptors(read_awaited);
    }
}

fn read_awaited() {
    let Ok(memory) = File::open("/proc/self/mem") else { return };
    let mut awaited = lock(&AWAITED);
    awaited.retain(|(slot, known)| {
        let mut bytes = [0; 8];
        let handle = memory.read_exact_at(&mut bytes, *slot as u64).ok().map(|()| usize::from_ne_bytes(bytes));
        if let Some(handle @ 1..) = handle {
            lock(&KNOWN).entry(handle).or_insert_with(|| known.clone());
            forget_handles();
        }
        handle == Some(0)
    });
    ANY_AWAITED.store(!awaited.is_empty(), Ordering::Relaxed);
}

/// Asks the library about a handle that it has just made, or that the program is about to use.
pub fn complete(api: &Api, handle: usize) {
    if lock(&KNOWN).get(&handle).is_none_or(|known| known.ready.is_some()) {
        return;
    }
    // Safety: a constructor returned the handle, and the program has not ended it. No lock is held meanwhile.
    let Some(Place { rank, size, device }) = (unsafe { (api.ask)(handle) }) else { return };
    if let Some(known) = lock(&KNOWN).get_mut(&handle) {
        let before = known.definition.clone();
        (known.definition.group.rank, known.definition.group.size) = (rank, size);
        known.definition.device = device.or(before.device);
        if known.definition != before {
            known.define();
        }
        known.make_ready();
    }
}

pub fn in_use(api: &Api, handle: usize) -> Option<&'static Ready> {
    collect_awaited();
    complete(api, handle);
    lock(&KNOWN).get_mut(&handle)?.make_ready()
}

/// Its id, with no question to the library.
pub fn id_of(handle: usize) -> GroupId {
    collect_awaited();
    lock(&KNOWN).get(&handle).map(|known| known.definition.group.id).unwrap_or_default()
}

/// With `counts`, this is a call that every member makes. Returns the communicator as it is then.
pub fn parent(handle: usize, counts: bool) -> Option<Known> {
    let mut all = lock(&KNOWN);
    let known = all.get_mut(&handle)?;
    known.children += u64::from(counts);
    Some(known.clone())
}

pub fn forget(handle: usize) -> GroupId {
    let id = id_of(handle);
    lock(&KNOWN).remove(&handle);
    forget_handles();
    id
}
