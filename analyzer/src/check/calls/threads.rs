//! The call that each thread is inside at the end of its trace, and the polls that it has made in vain.

use std::sync::Arc;

use commtrace_format::{Action, RequestList};
use serde::{Deserialize, Serialize};

use crate::{
    job::{Nanos, Span},
    ops::{CallView, Origin, Rules},
};

/// A loop polls at most so many different things.
const MAX_POLLS: usize = 256;

/// A call that has not returned, or a poll that has found nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inside {
    pub origin: Origin,
    pub span: Span,
    pub count: u64,
    /// Without the time between polls.
    pub busy_ns: u64,
    pub args: Vec<u64>,
    pub(super) operations: Vec<u64>,
    /// The requests of a call that has a long list, unless the trace lacks them.
    pub list: Option<Arc<RequestList>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub call: Option<Inside>,
    /// That call has thrown, and its process has failed.
    pub has_thrown: bool,
    /// Since its last call that did something.
    pub polls: Vec<Inside>,
    pub last: Option<(Origin, Nanos)>,
}

impl Thread {
    /// `inside` is given for a failed poll, and for a final call. `has_completed` says that an operation has.
    #[inline]
    pub(super) fn observe(&mut self, view: &CallView, inside: Option<Inside>, is_final: bool, has_completed: bool) {
        if self.has_thrown && has_completed && !is_final {
            (self.call, self.has_thrown) = (None, false);
        }
        // A blocking function of PyTorch's posts an operation and waits for it, and is known by the former.
        let is_same_function = |(origin, _): &(Origin, Nanos)| {
            view.layout.action == Action::Complete
                && origin.site == view.origin.site
                && Rules::of(view.layout.layer).has_process_groups
        };
        if !is_final {
            self.last =
                Some((self.last.filter(is_same_function).map_or(*view.origin, |(origin, _)| origin), view.span.end));
        }
        self.has_thrown |= is_final && !view.is_last;
        let Some(inside) = inside else { return self.polls = Vec::new() };
        let is_same = |it: &&mut Inside| (it.origin.number, &it.args) == (inside.origin.number, &inside.args);
        if is_final {
            // The innermost comes first.
            self.call.get_or_insert(inside);
        } else if let Some(known) = self.polls.iter_mut().find(is_same) {
            (known.span.end, known.count) = (inside.span.end, known.count.saturating_add(inside.count));
            (known.busy_ns, known.list) = (known.busy_ns.saturating_add(inside.busy_ns), inside.list);
        } else if self.polls.len() < MAX_POLLS {
            self.polls.push(inside);
        }
    }
}
