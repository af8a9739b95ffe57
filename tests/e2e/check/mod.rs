//! `check`, `status` and `run --hang-timeout`. Beside these tests, every `Recording` must pass `check`.

mod datasets;
mod faults;
mod generator;
mod hangs;
mod legal;
mod misuse;
mod scale;

use crate::harness::evidence::site_of;

const FAULTS: &str = "check/faults.c";

/// The line that a scenario of `faults.c` marks.
fn site(scenario: &str) -> String {
    site_of(FAULTS, &format!("/* {scenario} */"))
}
