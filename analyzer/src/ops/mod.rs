//! What a call means: its requests, its collective's number, its epochs, its GPU stream and its UCX protocol. Each is
//! decided here, once, and shown to every analysis through an [`Observer`].

pub(crate) mod basic_types;
mod collectives;
mod completion;
mod epochs;
mod events;
mod files;
mod gpu;
mod layers;
mod mpi_names;
mod observer;
mod ordering;
mod regions;
mod router;
mod tracker;
mod ucx;

pub(crate) use collectives::{CollectiveId, CollectivePart, own_root};
pub(crate) use epochs::{Epoch, Epochs, Window, window_and_target};
pub(crate) use events::{Arrival, Channel, Contents, End, Item, MatchEvent, Outgoing, Rendezvous, UcxEvent};
pub(crate) use files::{FileSeries, Files};
pub use gpu::Timing;
pub(crate) use gpu::{Doubt, Enqueue, Execution, Kind, Pending, Series, Step, Streams, Variety, Work, whole_size};
pub use layers::{LAYERS_FROM_TOP, Rules};
pub(crate) use layers::{is_predefined, operation_name, short_name, started_name};
pub(crate) use mpi_names::{argument_of, null_name, reduction_name};
pub(crate) use observer::{
    Access, CallState, CallView, Finished, Notes, Observer, Origin, Poster, Region, tell_both, tell_some,
};
use ordering::Released;
pub(crate) use tracker::Tracker;
pub(crate) use ucx::{Choice, Chosen, Protocols};
pub use ucx::{Protocol, transport_in_line};
