//! Sums up the calls that repeat, which are nearly all calls of a job that makes millions a second.
//!
//! What such a call does is worked out once. After that it is only counted, and its requests pass through queues that need
//! no hash. The counts go into the sums at the end of the chunk.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{MAX_CROSSING, Sums, request_of};
use crate::{Call, Completion, Effect, FunctionTable, Layer, OpenRequest, RepeatedCall, Status, Ticks, Total};

/// Of different requests that one call is counted as completing, before those counts go into the sums.
const MAX_COMPLETED: usize = 8;

/// What a call does with the arguments and the results that its slot has.
struct Plan {
    results_id: u64,
    count: u64,
    busy: Ticks,
    steps: Box<[Step]>,
    /// Its effects but for holding and completing requests.
    effects: Vec<Effect>,
    request: OpenRequest,
    layer: Layer,
    bytes: u64,
    /// `None` for a call that is in no total.
    errors: Option<u64>,
}

enum Step {
    Hold {
        queue: usize,
        request: usize,
    },
    /// With how often it has completed each request.
    Complete {
        queue: usize,
        status: Status,
        counts: Vec<(usize, u64)>,
    },
}

/// The requests with one handle that the sums do not know of yet, each with its place among all and its time. Those that the
/// sums hold are older.
struct Queue {
    handle: u64,
    is_shared: bool,
    is_listed: bool,
    held: VecDeque<(usize, u64, Ticks)>,
}

#[derive(Default)]
struct Requests {
    /// All but their times.
    kinds: Vec<OpenRequest>,
    queues: Vec<Queue>,
    by_handle: FxHashMap<u64, usize>,
    /// The queues that may not be empty.
    listed: Vec<usize>,
    held: usize,
}

/// For one chunk.
#[derive(Default)]
pub(super) struct Repeats {
    /// By slot.
    plans: Vec<Option<Plan>>,
    requests: Requests,
    /// The slot of a call that was refused for want of a plan.
    wanted: Option<(u32, u64)>,
}

impl Requests {
    fn queue_of(&mut self, handle: u64) -> usize {
        *self.by_handle.entry(handle).or_insert_with(|| {
            let is_shared = Layer::of_handle(handle) == Layer::Mpi;
            self.queues.push(Queue { handle, is_shared, is_listed: false, held: VecDeque::new() });
            self.queues.len() - 1
        })
    }

    #[inline(always)]
    fn hold(&mut self, sums: &mut Sums, index: usize, request: usize, begin: Ticks) {
        let queue = &mut self.queues[index];
        let may_replace = !queue.is_shared && (!queue.held.is_empty() || sums.holds(queue.handle));
        if may_replace || sums.open_count + self.held >= MAX_CROSSING {
            return self.hold_in_sums(sums, request, begin);
        }
        if !std::mem::replace(&mut queue.is_listed, true) {
            self.listed.push(index);
        }
        (sums.posted, self.held) = (sums.posted + 1, self.held + 1);
        queue.held.push_back((request, sums.posted, begin));
    }

    #[cold]
    fn hold_in_sums(&mut self, sums: &mut Sums, request: usize, begin: Ticks) {
        self.hand_over(sums);
        sums.hold(OpenRequest { begin, ..self.kinds[request] });
    }

    #[inline(always)]
    fn complete(&mut self, sums: &mut Sums, index: usize, status: &Status, counts: &mut Vec<(usize, u64)>) {
        let queue = &mut self.queues[index];
        let oldest = if sums.holds(queue.handle) { None } else { queue.held.pop_front() };
        let Some((request, ..)) = oldest else { return sums.complete(queue.handle, *status) };
        self.held -= 1;
        match counts.iter_mut().find(|(known, _)| *known == request) {
            Some((_, count)) => *count += 1,
            None => self.count_another(sums, request, status, counts),
        }
    }

    #[cold]
    fn count_another(&self, sums: &mut Sums, request: usize, status: &Status, counts: &mut Vec<(usize, u64)>) {
        if counts.len() == MAX_COMPLETED {
            self.add_completed(sums, status, counts);
        }
        counts.push((request, 1));
    }

    fn add_completed(&self, sums: &mut Sums, status: &Status, counts: &mut Vec<(usize, u64)>) {
        counts.drain(..).for_each(|(request, count)| sums.finish(self.kinds[request], *status, count));
    }

    fn hand_over(&mut self, sums: &mut Sums) {
        for index in self.listed.drain(..) {
            let queue = &mut self.queues[index];
            queue.is_listed = false;
            for (request, order, begin) in queue.held.drain(..) {
                sums.open.push(queue.handle, (order, OpenRequest { begin, ..self.kinds[request] }));
            }
        }
        sums.open_count += std::mem::take(&mut self.held);
    }
}

impl Plan {
    fn add_to(self, sums: &mut Sums, requests: &Requests) {
        let Self { count, busy, steps, effects, request, layer, bytes, errors, .. } = self;
        for step in steps {
            if let Step::Complete { status, mut counts, .. } = step {
                requests.add_completed(sums, &status, &mut counts);
            }
        }
        if count > 0 {
            effects.into_iter().for_each(|effect| sums.add_effect(effect, layer, &request, count));
            if let Some(errors) = errors {
                sums.site(request.function, request.site).add(Total::one(bytes).times(count), busy, errors * count);
            }
        }
    }
}

impl Repeats {
    /// False for a call that has to be read in full.
    #[inline(always)]
    pub(super) fn count(&mut self, sums: &mut Sums, call: RepeatedCall) -> bool {
        let plan = self.plans.get_mut(call.slot as usize).and_then(Option::as_mut);
        let Some(plan) = plan.filter(|plan| plan.results_id == call.results_id) else {
            self.wanted = Some((call.slot, call.results_id));
            return false;
        };
        (plan.count, plan.busy.0) = (plan.count + 1, plan.busy.0 + call.busy.0);
        for step in &mut plan.steps {
            match step {
                &mut Step::Hold { queue, request } => {
                    self.requests.hold(sums, queue, request, call.end.since(call.busy))
                }
                Step::Complete { queue, status, counts } => self.requests.complete(sums, *queue, status, counts),
            }
        }
        true
    }

    /// To be called with each call that is read in full, before it goes into the sums.
    #[inline]
    pub(super) fn prepare_for(&mut self, sums: &mut Sums, call: &Call, paused: bool, functions: &FunctionTable) {
        if self.requests.held > 0 {
            self.requests.hand_over(sums);
        }
        if let Some((slot, results_id)) = self.wanted.take() {
            let plan = self.plan(call, results_id, paused, functions);
            self.plans.resize_with(self.plans.len().max(slot as usize + 1), || None);
            let old = std::mem::replace(&mut self.plans[slot as usize], plan);
            old.into_iter().for_each(|old| old.add_to(sums, &self.requests));
        }
    }

    fn plan(&mut self, call: &Call, results_id: u64, paused: bool, functions: &FunctionTable) -> Option<Plan> {
        let layout = functions.get(call.function)?;
        let request = request_of(call, layout, paused);
        let (mut steps, mut effects, mut bytes, mut is_plain) = (Vec::new(), Vec::new(), 0u64, true);
        layout.effects(call, |effect| match effect {
            Effect::Post(mut posting) => {
                bytes = bytes.saturating_add(posting.bytes);
                if let Completion::Later(handle) = posting.completion {
                    let (receive, assumed_bytes) = (posting.receive, posting.assumed_bytes);
                    steps
                        .push(Step::Hold { queue: self.requests.queue_of(handle), request: self.requests.kinds.len() });
                    self.requests.kinds.push(OpenRequest { handle, receive, assumed_bytes, ..request });
                    posting.completion = Completion::Never;
                }
                effects.push(Effect::Post(posting));
            }
            Effect::Complete { handle, status } => {
                steps.push(Step::Complete { queue: self.requests.queue_of(handle), status, counts: Vec::new() })
            }
            Effect::Access { .. } => effects.push(effect),
            _ => is_plain = false,
        });
        let errors = (!paused && !layout.action.is_mark()).then(|| (layout.error(call) != 0).into());
        let (steps, layer) = (steps.into(), layout.layer);
        is_plain.then_some(Plan { results_id, count: 0, busy: Ticks(0), steps, effects, request, layer, bytes, errors })
    }

    pub(super) fn add_to(mut self, sums: &mut Sums) {
        self.requests.hand_over(sums);
        self.plans.into_iter().flatten().for_each(|plan| plan.add_to(sums, &self.requests));
    }
}
