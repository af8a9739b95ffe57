//! Pairs the begin and end records of a GPU library's internal steps, such as those of NCCL's proxy thread.

use std::collections::BTreeMap;

use commtrace_format::{Action, Call, Field, FunctionId, Layout};
use serde::{Deserialize, Serialize};

use crate::{
    job::{Nanos, Span},
    ops::Observer,
};

/// Beyond these, the oldest step is taken for one whose end was lost, and further updates are left out.
const MAX_OPEN: usize = 1 << 16;
const MAX_UPDATES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    pub function: FunctionId,
    pub span: Span,
    pub is_finished: bool,
    pub words: Vec<(Field, u64)>,
    /// Each with the id of its state's text, and its bytes.
    pub updates: Vec<(Nanos, u64, u64)>,
}

/// By their events.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Steps(BTreeMap<u64, Step>);

impl Steps {
    pub(crate) fn mark(&mut self, layout: &Layout, call: &Call, time: Nanos, observer: &mut impl Observer) {
        let (arg, event) = (|field| layout.args.get(call.args, field), layout.results.get(call.results, Field::Event));
        match (layout.action, self.0.get_mut(&event)) {
            (Action::EventBegin, _) => {
                let words =
                    layout.args.fixed.iter().zip(call.args).chain(layout.results.fixed.iter().zip(call.results));
                let words = words.filter_map(|(field, &word)| Some(((*field)?, word))).collect();
                let (function, span) = (call.function, Span { begin: time, end: time });
                self.0.insert(event, Step { function, span, is_finished: false, words, updates: Vec::new() });
                if self.0.len() > MAX_OPEN {
                    self.0.pop_first().inspect(|(_, step)| observer.step(step));
                }
            }
            (Action::EventUpdate, Some(step)) if step.updates.len() < MAX_UPDATES => {
                step.span.end = step.span.end.max(time);
                step.updates.push((step.span.end, arg(Field::State), arg(Field::Bytes)));
            }
            (Action::EventEnd, Some(step)) => {
                (step.span.end, step.is_finished) = (step.span.end.max(time), true);
                self.0.remove(&event).inspect(|step| observer.step(step));
            }
            _ => {}
        }
    }

    pub(crate) fn end(&mut self, observer: &mut impl Observer) {
        std::mem::take(&mut self.0).values().for_each(|step| observer.step(step));
    }
}
