//! The UCX layer, which is its UCP interface, and the `uct` layer beneath it.
//!
//! `ucp_worker_progress` leaves no record. What it completes is seen through callbacks.

mod abi;
mod active;
mod contexts;
mod library;
mod lifecycle;
mod one_sided;
mod options;
mod peers;
mod posting;
mod progress;
mod relay;
mod requests;
mod settings;
mod streams;
mod tables;
mod tagged;
mod uct;

#[cfg(test)]
mod header_test;

use commtrace_format::{Action, Layer};
use rustc_hash::FxHashMap;

use super::Recording;
use crate::{
    link::{Entry, Spec},
    sys::HandleCache,
};

const fn spec(action: Action, args: &'static str, results: &'static str) -> Spec {
    Spec::new(Layer::Ucx, action, args, results)
}

const POSTED: &str = "error request bytes";
const RECEIVED: &str = "error request actual_tag actual_bytes outcome";

#[derive(Default)]
pub struct ThreadState {
    workers: HandleCache<peers::Known>,
    /// By handle and the mode of use.
    endpoints: HandleCache<peers::Known>,
    /// Endpoints that UCX has handed to the program, and that need no registering again.
    adopted: HandleCache<()>,
    /// The open call whose callback may run before it returns.
    posting: Option<posting::Open>,
    /// The length of the first data that the program packed during that call.
    packed_bytes: Option<u64>,
    /// Requests that got no callback of ours, and so are seen to complete when the program asks.
    watched: FxHashMap<usize, relay::Kind>,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.workers.clear();
        self.endpoints.clear();
        self.adopted.clear();
    }
}

/// `None` also for UCX's calls to itself while it makes progress.
#[inline(always)]
fn begin(entry: Entry) -> Option<Recording> {
    if library::contains(entry.return_address) { None } else { Recording::begin_in(Layer::Ucx, entry) }
}
