//! The layers of NCCL, RCCL and HCCL, and what they share: communicators, and calls that enqueue work on a stream.

mod communicators;
mod construction;
mod hccl;
pub mod nccl;
mod operations;
mod tickets;

use commtrace_format::{Action, Datatype, Definition, GroupId, Layer, Reduction};

use super::Recording;
use crate::{
    link::{Entry, Spec, table::Real},
    record::define_once,
    sys::{HandleCache, hash},
};

/// How one library differs from the others.
pub struct Api {
    pub layer: Layer,
    /// Describes the library in the trace, and says which it is.
    pub introduce: fn() -> Layer,
    /// Asks about a communicator that the library has handed out. `None` unless it is ready.
    pub ask: unsafe fn(usize) -> Option<communicators::Place>,
    /// The result of a call that goes on in the background, which is no error.
    pub in_progress: u32,
    /// Names and sizes, by value.
    pub datatypes: &'static [(&'static str, u64)],
    pub reductions: &'static [Reduction],
}

/// A type's id and size.
type TypeInfo = (u64, u64);

#[derive(Default)]
pub struct ThreadState {
    communicators: HandleCache<Option<&'static communicators::Ready>>,
    datatypes: HandleCache<TypeInfo>,
    /// The call that is being forwarded.
    pub enqueuing: tickets::Ticket,
    /// The profiler has said that this call goes into a graph.
    pub is_captured: bool,
    /// The communicator of the thread's last work.
    pub enqueued_on: Option<GroupId>,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.communicators.clear();
    }

    #[inline(always)]
    pub fn communicator(&mut self, api: &Api, handle: usize) -> Option<&'static communicators::Ready> {
        *self.communicators.get(handle, || communicators::in_use(api, handle).map(Some))
    }

    pub fn group_word(&mut self, api: &Api, handle: usize) -> u64 {
        self.communicator(api, handle).map_or(0, |comm| comm.id.0.into())
    }

    /// Zeros for a type that is not known.
    #[inline(always)]
    pub fn datatype(&mut self, api: &Api, value: usize) -> TypeInfo {
        let value = value as u32 as usize;
        *self.datatypes.get(value | (api.layer as usize) << 32, || {
            let &(name, size) = api.datatypes.get(value).filter(|(_, size)| *size > 0)?;
            let (id, extent) = (hash(name), size as i64);
            define_once(id, || {
                Definition::Datatype(Datatype { id, name: name.into(), size, extent, ..Datatype::default() })
            });
            Some((id, size))
        })
    }
}

impl Api {
    /// The `error` word for a result.
    #[inline(always)]
    pub fn error(&self, returned: usize) -> u64 {
        if returned as u32 == self.in_progress { 0 } else { (returned as u32).into() }
    }

    #[inline(always)]
    pub fn begin(&self, entry: Entry) -> Option<Recording> {
        let recording = Recording::begin_in(self.layer, entry)?;
        (self.introduce)();
        Some(recording)
    }

    pub const fn spec(&self, action: Action, args: &'static str) -> Spec {
        Spec::new(self.layer, action, args, "error")
    }
}

/// Records a call that has one result. `describe` gives its arguments.
pub fn plain<A: AsRef<[u64]>>(
    entry: Entry,
    real: impl Real<0>,
    api: &Api,
    describe: impl FnOnce(&mut ThreadState) -> A,
) -> usize {
    let Some(mut recording) = api.begin(entry) else { return real([]) };
    let args = describe(&mut recording.layers().gpu);
    recording.record(args.as_ref(), || real([]), |returned| Some([api.error(returned)]))
}
