//! The report's call paths as one tree, from `main` down to the calls. Its size does not grow with the job's.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde::Serialize;

use crate::{report::PathRow, units::short_name};

/// Past this many rows, a path counts for the deepest of its frames that has one.
const MAX_ROWS: usize = 2000;
const OTHERS: &str = "other calls";

/// A function as it is called from one line. The figures are those of all calls beneath it, over all ranks.
#[derive(Default, Serialize)]
pub(super) struct TreeRow {
    depth: usize,
    name: String,
    full_name: String,
    called_at: Option<String>,
    calls: u64,
    time_ns: u64,
    waiting_ns: u64,
    cost_ns: u64,
}

#[derive(Default)]
struct Node<'a> {
    row: TreeRow,
    /// By function and calling line.
    children: BTreeMap<(&'a str, Option<&'a str>), usize>,
}

impl TreeRow {
    fn add(&mut self, path: &PathRow) {
        let sums = [&mut self.calls, &mut self.time_ns, &mut self.waiting_ns, &mut self.cost_ns];
        let parts = [path.cost.calls, path.cost.time_ns, path.cost.waiting_ns, path.cost_ns];
        sums.into_iter().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(part));
    }
}

/// From the outermost, each function of a path with the line that calls it.
fn steps(path: &PathRow) -> impl Iterator<Item = (&str, Option<&str>)> {
    let frames = || path.path.iter().rev();
    let functions = frames().map(|it| if it.function.is_empty() { &*it.site } else { &*it.function });
    functions.chain([&*path.function]).zip([None].into_iter().chain(frames().map(|it| Some(&*it.site))))
}

/// Each row stands before those beneath it.
pub(super) fn call_tree(paths: &[PathRow]) -> Vec<TreeRow> {
    let mut nodes = vec![Node::default()];
    let weight = |time_ns: u64, cost_ns: u64| Reverse(time_ns.max(cost_ns));
    for path in paths.iter().filter(|it| !it.is_lifecycle).sorted_by_key(|it| weight(it.cost.time_ns, it.cost_ns)) {
        let (has_room, mut at) = (nodes.len() < MAX_ROWS, 0);
        for (depth, step) in steps(path).enumerate() {
            let is_shown = has_room || nodes[at].children.contains_key(&step);
            let (step @ (function, called_at), next) = (if is_shown { step } else { (OTHERS, None) }, nodes.len());
            at = *nodes[at].children.entry(step).or_insert(next);
            if at == next {
                // A frame without a name is shown by its address and its binary.
                let name = if function.starts_with("0x") || !is_shown { function.into() } else { short_name(function) };
                let (full_name, called_at) = (function.into(), called_at.map(String::from));
                let row = TreeRow { depth, name, full_name, called_at, ..TreeRow::default() };
                nodes.push(Node { row, ..Node::default() });
            }
            nodes[at].row.add(path);
            if !is_shown {
                break;
            }
        }
    }
    let (mut rows, mut pending) = (Vec::new(), vec![0]);
    while let Some(index) = pending.pop() {
        let Node { row, children } = std::mem::take(&mut nodes[index]);
        rows.extend((index > 0).then_some(row));
        pending.extend(
            children.into_values().sorted_by_key(|&it| weight(nodes[it].row.time_ns, nodes[it].row.cost_ns)).rev(),
        );
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{job::Frame, report::Cost};

    #[test]
    fn a_job_with_many_paths_has_few_rows_that_add_up() {
        let path = |number: u64| {
            let frame = |function: String| Frame { site: format!("{function}.c:1"), function };
            PathRow {
                site: String::new(),
                function: "MPI_Barrier".into(),
                path: [format!("phase{number}"), "main".into()].map(frame).into(),
                caller: None,
                cost: Cost { calls: 1, time_ns: number, ..Cost::default() },
                cost_ns: 0,
                is_lifecycle: false,
            }
        };
        let rows = call_tree(&Vec::from_iter((1..=10_000).map(path)));
        let phases = || rows.iter().filter(|row| row.depth == 1);
        assert!(rows.len() <= MAX_ROWS + 2, "{} rows", rows.len());
        assert_eq!((rows[0].calls, phases().map(|row| row.calls).sum()), (10_000, 10_000));
        assert_eq!(Vec::from_iter(phases().take(2).map(|row| &*row.name)), [OTHERS, "phase10000"]);
    }
}
