//! Names the functions in which a late rank spent its extra time, from the stacks in which it was sampled.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    reasons::Excess,
    rows::{CodeRow, TaskRow},
    samples::{StackIndex, Stacks},
};
use crate::job::StackFrame;

const MAX_ROWS: usize = 8;
/// An inlined function is named in place of the one that holds it, if it has this much of that one's extra time.
const MOST: f64 = 0.8;
/// A function is a helper if callers other than that of its extra time have this much of its time in the whole job.
const SHARED: f64 = 0.1;

/// A stack from its innermost frame that is the program's, the frame that stands for it, its extra time, and its task.
type Choice<'a> = (&'a [&'a StackFrame], usize, Excess, Option<&'a TaskRow>);

pub(crate) struct CodeNames<'a> {
    /// Each stack's frames that can be named.
    stacks: Vec<Vec<&'a StackFrame>>,
    tasks: Vec<Option<TaskRow>>,
    /// Each function's time in the whole job, by its caller.
    callers: FxHashMap<&'a str, FxHashMap<&'a str, f64>>,
}

fn name(frame: &StackFrame) -> &str {
    if frame.frame.function.is_empty() { &frame.module } else { &frame.frame.function }
}

/// The program's own frames, of which those with a name say more.
fn nameable(frames: &[StackFrame]) -> Vec<&StackFrame> {
    let own = || frames.iter().filter(|it| !it.is_system);
    let named = Vec::from_iter(own().filter(|it| !it.frame.function.is_empty()));
    if named.is_empty() { own().take(1).collect() } else { named }
}

/// The innermost, with the line of the program that is next outside it.
fn task(frames: &[StackFrame]) -> Option<TaskRow> {
    let mut outwards = frames.iter();
    let task = outwards.find_map(|it| it.task)?;
    Some(TaskRow {
        name: task.into(),
        site: outwards.find(|it| !it.is_system)?.frame.site.clone(),
        words: task.words(),
    })
}

fn excess_ns<'c>(choices: impl IntoIterator<Item = &'c Choice<'c>>) -> f64 {
    choices.into_iter().map(|(.., excess, _)| excess.time_ns).sum()
}

/// The name of the frame at `depth` of the stacks that have most of the extra time, if they have [`MOST`] of it.
fn leading_name<'c>(choices: &[Choice<'c>], depth: impl Fn(usize) -> Option<usize>) -> Option<&'c str> {
    let mut by_name = BTreeMap::<_, f64>::new();
    for (frames, own, excess, _) in choices {
        *by_name.entry(depth(*own).and_then(|it| frames.get(it)).map(|it| name(it))).or_default() += excess.time_ns;
    }
    let (name, time_ns) = by_name.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))?;
    name.filter(|_| time_ns > 0.0 && time_ns >= MOST * excess_ns(choices))
}

/// Moves the stacks that have this name at `depth` there, and returns the others.
fn move_to<'c>(choices: &mut Vec<Choice<'c>>, wanted: &str, depth: impl Fn(usize) -> Option<usize>) -> Vec<Choice<'c>> {
    let move_it = |(frames, own, ..): &mut Choice| {
        let new = depth(*own).filter(|&it| frames.get(it).is_some_and(|frame| name(frame) == wanted));
        new.map(|new| *own = new).is_some()
    };
    let moved = choices.extract_if(.., move_it).collect();
    std::mem::replace(choices, moved)
}

fn by_function<'c>(choices: impl Iterator<Item = Choice<'c>>) -> impl Iterator<Item = Vec<Choice<'c>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    choices.for_each(|it @ (frames, own, ..)| groups.entry(name(frames[own])).or_default().push(it));
    groups.into_values()
}

impl<'a> CodeNames<'a> {
    pub(crate) fn new(stacks: &'a Stacks) -> Self {
        let (mut callers, own) =
            (FxHashMap::<_, FxHashMap<_, f64>>::default(), stacks.all.iter().map(|it| nameable(&it.0)));
        let own = Vec::from_iter(own);
        for (frames, &(_, time_ns)) in own.iter().zip(&stacks.all) {
            for (callee, caller) in frames.iter().map(|it| name(it)).dedup().tuple_windows() {
                *callers.entry(callee).or_default().entry(caller).or_default() += time_ns as f64;
            }
        }
        Self { stacks: own, tasks: stacks.all.iter().map(|it| task(&it.0)).collect(), callers }
    }

    /// Costliest first. Their times are scaled down to at most `delay_ns` in all.
    pub(crate) fn rows(&self, by_stack: &BTreeMap<StackIndex, Excess>, delay_ns: f64) -> Vec<CodeRow> {
        // As in other profilers, a sample starts out under the function that the compiler made.
        let start = |(&index, &excess): (&StackIndex, &Excess)| {
            let frames = &self.stacks[index][..];
            let own = frames.iter().position(|it| !it.is_inlined).or(frames.len().checked_sub(1))?;
            Some((frames, own, excess, self.tasks[index].as_ref()))
        };
        let chosen = by_function(by_stack.iter().filter_map(start)).flat_map(|it| self.choose_frames(it));
        let rows = by_function(chosen).filter_map(|it| row(&it));
        let mut rows = Vec::from_iter(rows.sorted_by_key(|row| std::cmp::Reverse(row.time_ns)).take(MAX_ROWS));
        let scale = (delay_ns / rows.iter().map(|row| row.time_ns as f64).sum::<f64>()).min(1.0);
        rows.iter_mut().for_each(|row| row.time_ns = (row.time_ns as f64 * scale) as u64);
        rows
    }

    /// Goes inwards to an inlined function that has the extra time, and then outwards past helpers that others use too.
    fn choose_frames<'c>(&self, mut choices: Vec<Choice<'c>>) -> Vec<Choice<'c>> {
        let (mut others, inwards, outwards) =
            (Vec::new(), |depth: usize| depth.checked_sub(1), |depth| Some(depth + 1));
        while let Some(inlined) = leading_name(&choices, inwards) {
            others.extend(move_to(&mut choices, inlined, inwards));
        }
        while let Some(caller) = leading_name(&choices, outwards)
            && self.has_other_callers(name(choices[0].0[choices[0].1]), caller)
        {
            others.extend(move_to(&mut choices, caller, outwards));
        }
        choices.into_iter().chain(others).collect()
    }

    fn has_other_callers(&self, function: &str, caller: &str) -> bool {
        let Some(callers) = self.callers.get(function) else { return false };
        // Whole numbers add up alike in any order.
        callers.get(caller).copied().unwrap_or(0.0) <= (1.0 - SHARED) * callers.values().sum::<f64>()
    }
}

/// Of one function, with the line that has most of its extra time.
fn row(choices: &[Choice]) -> Option<CodeRow> {
    let (mut whole, mut by_line) = (Excess::default(), BTreeMap::<_, f64>::new());
    let mut by_task = BTreeMap::<_, (f64, f64, _)>::new();
    for &(frames, own, excess, task) in choices {
        whole.add(excess);
        let (sum, most, row) = by_task.entry(task.map(|it| it.name)).or_insert((0.0, excess.time_ns, task));
        *sum += excess.time_ns;
        if excess.time_ns > *most {
            (*most, *row) = (excess.time_ns, task);
        }
        *by_line.entry((&frames[own].frame, frames.get(own + 1).map(|it| &it.frame))).or_default() += excess.time_ns;
    }
    let ((frame, caller), _) = by_line.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))?;
    whole.is_significant().then(|| CodeRow {
        frame: frame.clone(),
        time_ns: whole.time_ns as u64,
        caller: caller.cloned(),
        task: by_task.into_values().find(|(sum, ..)| 2.0 * sum > whole.time_ns).and_then(|(.., row)| row.cloned()),
    })
}
