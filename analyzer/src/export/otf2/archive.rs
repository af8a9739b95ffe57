//! An archive that is being written, and the events that go into it.

use std::{ffi::CString, io, os::unix::ffi::OsStrExt, path::Path, ptr::null_mut};

use commtrace_format::Direction;
use rustc_hash::FxHashMap;

use super::library::{FlushCallbacks, Handle, Otf2, UNDEFINED};

const CHUNK_BYTES: (u64, u64) = (256 << 10, 16 << 20);
/// `OTF2_TYPE_UINT64`.
pub(super) const UINT64: u8 = 4;

extern "C" fn always_flush(_: Handle, _: u8, _: u64, _: Handle, _: bool) -> u8 {
    1
}

/// Without the second, flushes leave no event.
static FLUSH: FlushCallbacks = FlushCallbacks { before: always_flush, after: None };

/// One end of a message. The peer is a rank in the communicator.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub peer: u32,
    pub communicator: u32,
    pub tag: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Collective {
    pub operation: u8,
    pub communicator: u32,
    pub root: u32,
    pub sent: u64,
    pub received: u64,
}

/// A request's id is the number of its operation.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Enter(u32),
    Leave(u32),
    Send(Message, Option<u64>),
    SendComplete(u64),
    ReceiveRequest(u64),
    Receive(Message, Option<u64>),
    CollectiveBegin(Option<u64>),
    CollectiveEnd(Collective, Option<u64>),
    Access {
        direction: Direction,
        window: u32,
        target: u32,
        bytes: u64,
        fetches: bool,
        id: u64,
    },
    AccessComplete {
        window: u32,
        id: u64,
        is_blocking: bool,
    },
    FenceBegin,
    FenceEnd(u32),
    Lock {
        window: u32,
        target: u32,
        is_exclusive: bool,
    },
    Unlock {
        window: u32,
        target: u32,
    },
    /// Sent and received so far.
    Bytes([u64; 2]),
    Measurement {
        is_on: bool,
    },
}

pub(super) struct Archive {
    pub otf2: Otf2,
    /// Null once it is closed.
    handle: Handle,
    writers: FxHashMap<u64, Handle>,
}

// Safety: libotf2 keeps nothing by thread, and `&mut self` keeps calls from overlapping.
unsafe impl Send for Archive {}

fn given(handle: Handle) -> io::Result<Handle> {
    if handle.is_null() { Err(io::Error::other("libotf2 has failed")) } else { Ok(handle) }
}

impl Archive {
    pub(super) fn create(otf2: Otf2, dir: &Path, ranks: u32) -> io::Result<Self> {
        let (path, (least, most)) = (CString::new(dir.as_os_str().as_bytes())?, CHUNK_BYTES);
        // A chunk must hold a group of all ranks.
        let definition_bytes = (16 * u64::from(ranks)).clamp(least, most);
        let (writes, posix, uncompressed) = (0, 1, 1);
        // Safety: the strings outlive the calls, the callbacks are static, and the handle is open.
        unsafe {
            let handle =
                (otf2.open)(path.as_ptr(), c"traces".as_ptr(), writes, least, definition_bytes, posix, uncompressed);
            let archive = Self { otf2, handle: given(handle)?, writers: FxHashMap::default() };
            let otf2 = &archive.otf2;
            otf2.check((otf2.set_flush_callbacks)(handle, &FLUSH, null_mut()))?;
            otf2.check((otf2.set_serial)(handle))?;
            otf2.check((otf2.set_creator)(handle, c"commtrace".as_ptr()))?;
            otf2.check((otf2.open_event_files)(handle))?;
            Ok(archive)
        }
    }

    /// The events must be in the order of their times.
    pub(super) fn write(&mut self, location: u64, events: &[(u64, Event)]) -> io::Result<()> {
        let (otf2, none) = (&self.otf2, null_mut());
        // Safety: the archive and its event files are open.
        let new_writer = || unsafe { (otf2.event_writer)(self.handle, location) };
        let out = given(*self.writers.entry(location).or_insert_with(new_writer))?;
        // Safety: the writer is open, and the arrays have the lengths that are given with them.
        let write = |&(time, event): &(u64, Event)| unsafe {
            match event {
                Event::Enter(region) => (otf2.enter)(out, none, time, region),
                Event::Leave(region) => (otf2.leave)(out, none, time, region),
                Event::Send(Message { peer, communicator, tag, bytes }, request) => match request {
                    Some(id) => (otf2.isend)(out, none, time, peer, communicator, tag, bytes, id),
                    None => (otf2.send)(out, none, time, peer, communicator, tag, bytes),
                },
                Event::SendComplete(id) => (otf2.isend_complete)(out, none, time, id),
                Event::ReceiveRequest(id) => (otf2.irecv_request)(out, none, time, id),
                Event::Receive(Message { peer, communicator, tag, bytes }, request) => match request {
                    Some(id) => (otf2.irecv)(out, none, time, peer, communicator, tag, bytes, id),
                    None => (otf2.recv)(out, none, time, peer, communicator, tag, bytes),
                },
                Event::CollectiveBegin(Some(id)) => (otf2.collective_request)(out, none, time, id),
                Event::CollectiveBegin(None) => (otf2.collective_begin)(out, none, time),
                Event::CollectiveEnd(Collective { operation, communicator, root, sent, received }, request) => {
                    match request {
                        Some(id) => (otf2.collective_complete)(
                            out,
                            none,
                            time,
                            operation,
                            communicator,
                            root,
                            sent,
                            received,
                            id,
                        ),
                        None => (otf2.collective_end)(out, none, time, operation, communicator, root, sent, received),
                    }
                }
                Event::Access { direction, window, target, bytes, fetches, id } => match direction {
                    Direction::Put => (otf2.put)(out, none, time, window, target, bytes, id),
                    Direction::Get => (otf2.get)(out, none, time, window, target, bytes, id),
                    _ => {
                        // `FETCH_AND_ACCUMULATE` or `ACCUMULATE`.
                        let (kind, fetched) = if fetches { (7, bytes) } else { (0, 0) };
                        (otf2.atomic)(out, none, time, window, target, kind, bytes, fetched, id)
                    }
                },
                Event::AccessComplete { window, id, is_blocking } => {
                    (if is_blocking { otf2.blocking_access_complete } else { otf2.access_complete })(
                        out, none, time, window, id,
                    )
                }
                Event::FenceBegin => (otf2.fence_begin)(out, none, time),
                Event::FenceEnd(window) => {
                    let (barrier, processes_and_memory) = (0, 3);
                    (otf2.fence_end)(out, none, time, barrier, processes_and_memory, window, UNDEFINED, 0, 0)
                }
                Event::Lock { window, target, is_exclusive } => {
                    (otf2.lock)(out, none, time, window, target, 0, (!is_exclusive).into())
                }
                Event::Unlock { window, target } => (otf2.unlock)(out, none, time, window, target, 0),
                Event::Bytes(totals) => (otf2.metric)(out, none, time, 0, 2, [UINT64; 2].as_ptr(), totals.as_ptr()),
                Event::Measurement { is_on } => (otf2.measurement)(out, none, time, if is_on { 1 } else { 2 }),
            }
        };
        events.iter().try_for_each(|event| otf2.check(write(event)))
    }

    /// Frees its memory. A location with no events gets its file too.
    pub(super) fn close_location(&mut self, location: u64) -> io::Result<()> {
        self.write(location, &[])?;
        let writer = self.writers.remove(&location).unwrap_or(null_mut());
        // Safety: the writer is open, and no longer kept.
        self.otf2.check(unsafe { (self.otf2.close_event_writer)(self.handle, writer) })
    }

    /// Ends the events, and returns the writer of the global definitions. Readers expect a file of local ones too.
    pub(super) fn end_events(&mut self, locations: impl Iterator<Item = u64>) -> io::Result<Handle> {
        let (otf2, handle) = (&self.otf2, self.handle);
        // Safety: the archive is open, and each writer is used once.
        unsafe {
            otf2.check((otf2.close_event_files)(handle))?;
            otf2.check((otf2.open_definition_files)(handle))?;
            for location in locations {
                otf2.check((otf2.close_definition_writer)(handle, given((otf2.definition_writer)(handle, location))?))?;
            }
            otf2.check((otf2.close_definition_files)(handle))?;
            given((otf2.global_writer)(handle))
        }
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.handle, null_mut()) {
            handle if handle.is_null() => Ok(()),
            // Safety: it is open, and no longer kept.
            handle => self.otf2.check(unsafe { (self.otf2.close)(handle) }),
        }
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
