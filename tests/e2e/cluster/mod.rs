//! Jobs under a batch system, site mode, and the view of many jobs.

mod identity;
mod intel_mpi;
mod jobs;
mod network;
mod prometheus;
mod site;
mod slurm;

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{commtrace, run};

const STEPS: &str = "cluster/steps.c";

/// The JSON of `commtrace WORDS --json DIR`.
#[track_caller]
fn ask(words: &str, dir: &Path) -> Value {
    let ran = run(commtrace().args(words.split(' ')).arg("--json").arg(dir));
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

/// Some fields of each row.
fn fields(rows: &Value, names: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| json!(Vec::from_iter(names.split(' ').map(|it| &row[it])))).collect()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().unwrap().contains(words), "{text}");
}
