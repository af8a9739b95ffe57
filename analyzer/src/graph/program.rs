//! A thread's calls as a program of loops, from which the calls can be had again in their order.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Begins a loop of so many iterations, or of at most so many.
    Open(u32),
    Close,
    Item,
}

/// How often a call or a loop's body runs in each iteration of the loop around it. Each pair is such a number, and for how many
/// iterations in a row it holds.
pub type PerIteration = Vec<[u32; 2]>;

#[derive(Default)]
pub(crate) struct Program {
    pub steps: Vec<Step>,
    /// By their places, of the steps that do not run alike in every iteration.
    pub varying: FxHashMap<usize, PerIteration>,
    /// The first runs of the calls that are reached from several lines, each with all of those.
    pub callers: Vec<(u32, String)>,
}

/// Each has the place of its step.
pub(crate) enum Event {
    Item(usize),
    Iteration(usize),
    /// A loop has been through its iterations.
    Exit(usize),
}

impl Program {
    /// For each step that begins a loop, the place of the one that ends it.
    pub(crate) fn ends(&self) -> Vec<usize> {
        let (mut ends, mut open) = (Vec::from_iter(0..self.steps.len()), Vec::new());
        for (at, step) in self.steps.iter().enumerate() {
            match step {
                Step::Open(_) => open.push(at),
                Step::Close => open.pop().into_iter().for_each(|start| ends[start] = at),
                Step::Item => {}
            }
        }
        ends
    }

    pub(crate) fn run(&self, mut show: impl FnMut(Event)) {
        let mut counts = Vec::from_iter((0..self.steps.len()).map(|at| {
            let each = self.varying.get(&at)?.iter();
            Some(each.flat_map(|&[count, times]| std::iter::repeat_n(count, times as usize)))
        }));
        // Each open loop's first step, and how many of its iterations are left.
        let (ends, mut open, mut at) = (self.ends(), Vec::<(usize, u32)>::new(), 0);
        while let Some(&step) = self.steps.get(at) {
            match (step, counts[at].as_mut().and_then(Iterator::next), open.last_mut()) {
                (_, Some(0), _) => at = ends[at],
                (Step::Item, ..) => show(Event::Item(at)),
                (Step::Open(usual), count, _) => {
                    open.push((at, count.unwrap_or(usual)));
                    show(Event::Iteration(at));
                }
                (Step::Close, _, Some((first, left @ 2..))) => {
                    (at, *left) = (*first, *left - 1);
                    show(Event::Iteration(at));
                }
                (Step::Close, ..) => open.pop().into_iter().for_each(|(first, _)| show(Event::Exit(first))),
            }
            at += 1;
        }
    }

    /// For each step that begins a loop, how often its body runs in all.
    pub(crate) fn iterations(&self) -> Vec<u64> {
        let (mut totals, mut around) = (vec![0; self.steps.len()], vec![1]);
        for (at, step) in self.steps.iter().enumerate() {
            match *step {
                Step::Open(count) => {
                    let sum = |counts: &PerIteration| {
                        counts.iter().map(|&[count, times]| u64::from(count) * u64::from(times)).sum()
                    };
                    totals[at] = self.varying.get(&at).map_or(around[around.len() - 1] * u64::from(count), sum);
                    around.push(totals[at]);
                }
                Step::Close => _ = around.pop(),
                Step::Item => {}
            }
        }
        totals
    }
}

/// The iteration of the loop around it in which something had this run, counted over all.
pub(crate) fn iteration_of(counts: &PerIteration, mut run: u64) -> u64 {
    let mut iteration = 0;
    for &[count, times] in counts {
        let runs = u64::from(count) * u64::from(times);
        if run < runs {
            return iteration + run / u64::from(count);
        }
        (run, iteration) = (run - runs, iteration + u64::from(times));
    }
    iteration
}
