//! The checks that need only one pass over the calls.

mod arguments;
mod blocks;
mod collectives;
mod concurrency;
pub(crate) mod datatypes;
mod epochs;
mod error_codes;
mod faults;
mod inspector;
mod leaks;
mod messages;
mod operations;
mod progress;
mod signatures;
mod threads;
mod uneven_calls;
mod windows;

pub(crate) use collectives::CollectiveChecker;
pub(crate) use error_codes::FailedCall;
use faults::Faults;
pub(crate) use faults::conclude as conclude_faults;
pub(crate) use inspector::{Inspector, Inspectors};
pub(crate) use leaks::conclude as conclude_leaks;
pub(crate) use messages::Messages;
pub(crate) use operations::{OpenCollective, OpenEnd, Operation};
pub(crate) use progress::LastProgress;
pub(crate) use threads::{Inside, Thread};
