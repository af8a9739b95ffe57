//! The contexts, workers and endpoints that are alive.
//!
//! They are known whether or not the process records, and defined once it does. No lock of ours is held while UCX is
//! called, because its callbacks come here with its own lock held.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use commtrace_format::{Connection, Definition, GroupId, Mode, Remote, UcxWorker};

use super::{ThreadState, abi::Threading, library, tables};
use crate::{
    record::{define, define_once, forget_handles, new_group_id},
    sys::guard::{guarded, lock},
};

/// An endpoint to a socket address gets its transports some time after it is made.
const USES_UNTIL_CONNECTED: u32 = 1024;

/// All zero for a handle that is not known.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub id: GroupId,
    pub threading: Threading,
}

impl Known {
    #[inline(always)]
    pub fn word(self) -> u64 {
        self.id.0.into()
    }
}

/// What is known of an endpoint's tables for one mode of sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tables {
    Settled,
    Unsettled,
    /// [`read_tables`] is to follow the send.
    ReadAfter,
}

#[derive(Clone, Copy)]
struct Worker {
    ucx_worker: UcxWorker,
    threading: Threading,
}

struct Endpoint {
    connection: Connection,
    worker: Worker,
    is_defined: bool,
    /// Tagged sends, counted until the tables for their mode are settled.
    sends: BTreeMap<Mode, u32>,
}

struct Alive {
    contexts_that_name_senders: BTreeSet<usize>,
    workers: BTreeMap<usize, Worker>,
    endpoints: BTreeMap<usize, Endpoint>,
}

static ALIVE: Mutex<Alive> = Mutex::new(Alive {
    contexts_that_name_senders: BTreeSet::new(),
    workers: BTreeMap::new(),
    endpoints: BTreeMap::new(),
});

impl Worker {
    fn define(self) -> Known {
        library::define();
        define_once(self.ucx_worker.id, || Definition::UcxWorker(self.ucx_worker));
        Known { id: self.ucx_worker.id, threading: self.threading }
    }
}

impl Endpoint {
    fn define(&mut self) -> Known {
        if !self.is_defined {
            self.worker.define();
            self.is_defined = define(&Definition::Connection(self.connection.clone()));
        }
        Known { id: self.connection.id, threading: self.worker.threading }
    }

    fn revise(&mut self, change: impl FnOnce(&mut Connection)) -> Known {
        change(&mut self.connection);
        (self.connection.revision, self.is_defined) = (self.connection.revision + 1, false);
        self.define()
    }

    /// UCX adds a table at the first send of its mode. Where another thread may close the endpoint as soon as a send
    /// is out, it can be asked only before the next.
    fn sends_until_settled(&self) -> u32 {
        match (&self.connection.remote, self.worker.threading) {
            (Remote::Socket { .. } | Remote::Unknown, _) => USES_UNTIL_CONNECTED,
            (_, Threading::Multi) => 2,
            _ => 1,
        }
    }
}

pub fn add_context(handle: usize, tags_name_senders: bool) {
    let contexts = &mut lock(&ALIVE).contexts_that_name_senders;
    if tags_name_senders {
        contexts.insert(handle)
    } else {
        contexts.remove(&handle)
    };
}

pub fn add_worker(handle: usize, context: usize, uid: u64, threading: Threading) -> Known {
    let mut alive = lock(&ALIVE);
    let tags_name_senders = alive.contexts_that_name_senders.contains(&context);
    let worker = Worker { ucx_worker: UcxWorker { id: new_group_id(), uid, tags_name_senders }, threading };
    alive.workers.insert(handle, worker);
    worker.define()
}

/// Its endpoints end with it.
pub fn remove_worker(handle: usize) {
    let Some(id) = lock(&ALIVE).workers.remove(&handle).map(|worker| worker.ucx_worker.id) else { return };
    let mut alive = lock(&ALIVE);
    // One that UCX made itself may be gone already, since UCX does not say when its peer fails.
    alive
        .endpoints
        .retain(|_, endpoint| (endpoint.connection.ucx_worker, &endpoint.connection.remote) != (id, &Remote::Unknown));
    let is_own = |(_, endpoint): &(&usize, &Endpoint)| endpoint.connection.ucx_worker == id;
    let endpoints: Vec<_> = alive.endpoints.iter().filter(is_own).map(|(&handle, _)| handle).collect();
    drop(alive);
    endpoints.into_iter().for_each(remove_endpoint);
    forget_handles();
}

/// UCX may hand out an endpoint that it has already made to answer on.
pub fn add_endpoint(handle: usize, worker: usize, remote: Remote) -> Option<Known> {
    let mut alive = lock(&ALIVE);
    let worker = *alive.workers.get(&worker)?;
    let is_here = |known: &Endpoint| known.connection.ucx_worker == worker.ucx_worker.id;
    match alive.endpoints.get_mut(&handle) {
        Some(known) if is_here(known) && remote == Remote::Unknown => return Some(known.define()),
        Some(known)
            if is_here(known)
                && known.connection.remote == Remote::Unknown
                && matches!(remote, Remote::UcxWorker(_)) =>
        {
            return Some(known.revise(|connection| connection.remote = remote));
        }
        Some(_) => forget_handles(),
        None => {}
    }
    let connection =
        Connection { id: new_group_id(), revision: 0, ucx_worker: worker.ucx_worker.id, remote, tables: 0 };
    let mut endpoint = Endpoint { connection, worker, is_defined: false, sends: BTreeMap::new() };
    let known = endpoint.define();
    alive.endpoints.insert(handle, endpoint);
    Some(known)
}

/// Before UCX closes it.
pub fn remove_endpoint(handle: usize) {
    let may_have_new_tables = |endpoint: &Endpoint| {
        let settled = endpoint.sends_until_settled();
        endpoint.sends.values().any(|&sends| sends < settled)
    };
    if lock(&ALIVE).endpoints.get(&handle).is_some_and(may_have_new_tables) {
        read_tables(handle);
    }
    if lock(&ALIVE).endpoints.remove(&handle).is_some() {
        forget_handles();
    }
}

/// Unless a callback has closed the endpoint meanwhile.
#[cold]
pub fn read_tables(handle: usize) {
    guarded(|| {
        lock(&ALIVE).endpoints.get(&handle)?;
        let tables = tables::define(handle)?;
        let mut alive = lock(&ALIVE);
        let endpoint = alive.endpoints.get_mut(&handle).filter(|endpoint| endpoint.connection.tables != tables)?;
        Some(endpoint.revise(|connection| connection.tables = tables))
    });
}

impl ThreadState {
    #[inline(always)]
    pub(super) fn worker(&mut self, handle: usize) -> Known {
        *self.workers.get(handle, move || Some(lock(&ALIVE).workers.get(&handle)?.define()))
    }

    #[inline(always)]
    pub(super) fn endpoint(&mut self, handle: usize) -> Known {
        *self.endpoints.get(handle, move || Some(lock(&ALIVE).endpoints.get_mut(&handle)?.define()))
    }

    /// For an endpoint that UCX hands to the program.
    #[inline(always)]
    pub(super) fn adopt(&mut self, handle: usize, worker: usize) {
        self.adopted.get(handle, move || add_endpoint(handle, worker, Remote::Unknown).map(drop));
    }

    /// For a tagged send.
    #[inline(always)]
    pub(super) fn endpoint_for_send(&mut self, handle: usize, mode: Mode) -> (Known, Tables) {
        // Addresses leave the top bits clear, and the lowest tells this key from a plain handle.
        let key = handle ^ ((mode.0 as usize) << 48 | 1);
        match self.endpoints.cached(key) {
            Some(known) => (known, Tables::Settled),
            None => self.count_send(key, handle, mode),
        }
    }

    #[cold]
    fn count_send(&mut self, key: usize, handle: usize, mode: Mode) -> (Known, Tables) {
        let mut unsettled = None;
        let settled = *self.endpoints.get(key, || {
            let mut alive = lock(&ALIVE);
            let endpoint = alive.endpoints.get_mut(&handle)?;
            let (known, limit) = (endpoint.define(), endpoint.sends_until_settled());
            let sends = endpoint.sends.entry(mode).or_default();
            if *sends == limit {
                return Some(known);
            }
            *sends += 1;
            unsettled = Some((known, *sends));
            None
        });
        let Some((known, sends)) = unsettled else {
            return (settled, if settled.word() == 0 { Tables::Unsettled } else { Tables::Settled });
        };
        let reads_after = sends == 1 && known.threading != Threading::Multi;
        if sends.is_power_of_two() && !reads_after {
            read_tables(handle);
        }
        (known, if reads_after { Tables::ReadAfter } else { Tables::Unsettled })
    }
}
