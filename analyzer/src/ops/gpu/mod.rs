//! Work that NCCL, RCCL and HCCL enqueue on a device.

mod clock;
mod kernels;
mod steps;
mod streams;
mod timers;
mod work;

pub(crate) use kernels::{Devices, Out};
pub(crate) use steps::{Step, Steps};
pub(crate) use streams::{Pending, Series, StreamGroups, Streams};
pub use work::Timing;
pub(crate) use work::{Doubt, Enqueue, Execution, Kind, Variety, Work, whole_size};
