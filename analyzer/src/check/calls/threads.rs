//! The call that each thread is inside at the end of its trace, and the polls that it has made in vain.

use std::sync::Arc;

use commtrace_format::RequestList;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Nanos, Span},
    ops::{CallView, Origin},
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
    /// Since its last call that did something.
    pub polls: Vec<Inside>,
    pub last: Option<(Origin, Nanos)>,
}

impl Thread {
    /// `inside` is given for a failed poll, and for a call that is still open.
    #[inline]
    pub(super) fn observe(&mut self, view: &CallView, inside: Option<Inside>) {
        if !view.is_last {
            self.last = Some((*view.origin, view.span.end));
        }
        let Some(inside) = inside else { return self.polls = Vec::new() };
        let is_same = |it: &&mut Inside| (it.origin.number, &it.args) == (inside.origin.number, &inside.args);
        if view.is_last {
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
