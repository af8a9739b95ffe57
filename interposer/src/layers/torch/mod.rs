//! The layer of PyTorch's c10d, which records the operations of process groups on any backend.
//!
//! It is built without torch's headers. It watches c10d's kernels being registered, reads each one's signature from the C++
//! type information, and stands in front of them only once all are as expected and the process makes a group.

mod backward;
mod futures;
mod groups;
mod kernels;
mod operations;
mod operators;
mod regions;
mod requests;
mod rtti;
mod signature;
mod start;
mod tensors;
mod works;

use commtrace_format::{Action, Layer, Property};

use crate::{link::Spec, sys::HandleCache};

#[derive(Default)]
pub struct ThreadState {
    groups: HandleCache<Option<&'static groups::ProcessGroup>>,
    tensors: tensors::Ids,
    /// The communicators of GPU libraries that have been given their process group's name.
    named: HandleCache<bool>,
}

impl ThreadState {
    pub fn forget_handles(&mut self) {
        self.groups.clear();
    }
}

const fn spec(action: Action, args: &'static str, results: &'static str) -> Spec {
    Spec::new(Layer::Torch, action, args, results).having(Property::Throws)
}
