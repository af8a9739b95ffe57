//! Call paths and samples: that they are right, that taking them is safe, and that they reach each output.

mod backtraces;
mod outputs;
mod safety;
mod stacks;
mod symbols;

use serde_json::Value;

use crate::harness::{Report, evidence::rows};

const SOLVER: &str = "slow/solver.c";

fn functions(frames: &Value) -> Vec<&str> {
    frames.as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

/// The functions of each path of a call, in order.
fn paths_of<'a>(report: &'a Report, call: &str) -> Vec<Vec<&'a str>> {
    let mut paths = Vec::from_iter(
        rows(report, "paths").iter().filter(|row| row["function"] == call).map(|row| functions(&row["path"])),
    );
    paths.sort();
    paths
}

/// Those of the solver's sums, by its design.
const SOLVER_PATHS: [[&str; 3]; 2] = [["sum_over_ranks", "chemistry", "main"], ["sum_over_ranks", "transport", "main"]];
