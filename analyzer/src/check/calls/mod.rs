//! The checks that need only one pass over the calls.

mod arguments;
mod blocks;
mod collectives;
pub(crate) mod datatypes;
mod inspector;
mod messages;
mod operations;
mod progress;
mod threads;
mod uneven_calls;

pub(crate) use arguments::conclude as conclude_arguments;
pub(crate) use collectives::CollectiveChecker;
pub(crate) use inspector::{Inspector, Inspectors};
pub(crate) use messages::Messages;
pub(crate) use operations::{OpenCollective, OpenEnd, Operation};
pub(crate) use progress::LastProgress;
pub(crate) use threads::{Inside, Thread};
