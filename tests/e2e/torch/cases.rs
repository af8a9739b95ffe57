//! The cases of `tests/training`, which `tests/gpu/run` repeats on NCCL.

use std::{path::Path, process::Command};

use super::{isolated, newest_python, python, pythons};
use crate::harness::{commtrace, conda_root, repository, run};

fn assert_holds(python: &Path, case: &str) {
    let mut driver = Command::new(python);
    driver.arg(repository().join("tests/training/cases.py")).arg(commtrace().get_program()).arg(case);
    run(&mut isolated(&driver)).succeeded();
}

#[test]
fn parallelism_on_two_ranks() {
    for python in pythons() {
        // The oldest has no FSDP2 for the CPU.
        let has_fsdp = conda_root().is_none() || python == newest_python();
        assert_holds(&python, &format!("parallel:ddp,{}pipeline,compiled", if has_fsdp { "fsdp," } else { "" }));
    }
}

#[test]
fn parallelism_on_a_mesh() {
    pythons().iter().for_each(|python| assert_holds(python, "parallel:tensor,hooked"));
}

#[test]
#[ignore = "compiling takes long; scripts/test-extended runs it"]
fn inductor() {
    assert_holds(&newest_python(), "inductor");
}

macro_rules! cases {
    ($($name:ident $case:literal)*) => {$(
        #[test]
        fn $name() {
            assert_holds(&python(), $case);
        }
    )*};
}

cases! {
    slow_loader "slow:loader"
    slow_loader_with_workers "slow:workers"
    slow_layer "slow:layer"
    slow_explicit_collection "slow:collect"
    slow_automatic_collection "slow:garbage"
    transformers_under_torchrun "transformers:torchrun"
    transformers_under_accelerate "transformers:accelerate"
    hang_by_a_skipped_collective "hang:skip"
    hang_by_reordered_collectives "hang:reorder"
    hang_by_uneven_batches "hang:uneven"
    hang_by_an_early_exit "hang:uneven_exit"
    hang_by_shapes_that_differ "hang:shape"
    hang_by_an_exception "hang:raise"
    hang_by_a_kill "hang:kill"
    hang_by_a_stopped_rank "hang:stop"
    hang_by_a_sleeping_rank "hang:sleep"
    hang_in_a_future "hang:future"
    hang_until_the_timeout "hang:timeout"
    hang_in_new_group "hang:new_group"
    hang_in_the_rendezvous "hang:rendezvous"
    hang_by_an_exception_before_the_rendezvous "hang:early"
    restart_is_an_attempt "restart"
}
