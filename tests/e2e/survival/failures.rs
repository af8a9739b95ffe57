//! When the recorder panics or has no memory, it stops, and the job is none the worse.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::harmless::sorted_lines;
use crate::harness::{
    Mpi, Ran, Report, Trace,
    cache::cached_for_this_run,
    evidence::{column, library, notes_mention, try_report, warnings},
    findings::Findings,
    repository, run, runtimes, scratch, standin, ucx,
};

/// A debug build, which panics where `PANIC_AT` says.
fn library_that_panics() -> PathBuf {
    let build = |dir: &Path| {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debug-library");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--locked", "--package", "commtrace-interposer", "--target-dir"]).arg(&target);
        let quick = [("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")];
        assert!(cargo.envs(quick).current_dir(repository()).status().unwrap().success());
        std::fs::copy(target.join("debug/libcommtrace.so"), dir.join("libcommtrace.so")).unwrap();
    };
    cached_for_this_run("library-that-panics", build).join("libcommtrace.so")
}

/// MPICH needs no launcher for one rank, and starts at once.
fn stages(dir: &Path) -> PathBuf {
    Mpi::Mpich4.compile("survival/stages.c", &[&format!("-I{}", repository().join("include").display())], dir)
}

fn run_preloaded(job: &mut Command, library: &Path, trace: &Path, setting: (&str, &str)) -> Ran {
    run(job.env("LD_PRELOAD", library).env("COMMTRACE_DIR", trace).env(setting.0, setting.1))
}

#[track_caller]
fn assert_unharmed(traced: &Ran, plain: &Ran, cause: &str, label: &str) {
    assert_eq!(
        (traced.code, sorted_lines(&traced.stdout)),
        (plain.code, sorted_lines(&plain.stdout)),
        "{label}: {traced:#?}"
    );
    let said = warnings(traced);
    assert!(!said.is_empty() && said.iter().all(|line| line.contains(cause)), "{label}: {traced:#?}");
    assert_eq!(traced.stderr.lines().count(), plain.stderr.lines().count() + said.len(), "{label}: {traced:#?}");
}

/// What was recorded can be read, says why it ends, and makes no fault of the job's out of that.
#[track_caller]
fn assert_truthful(dir: &Path, report: &Report, cause: &str, label: &str) {
    assert_eq!(report.0["complete"], false, "{label}");
    assert!(notes_mention(report, cause), "{label}: {}", report.0["notes"]);
    for untrue in ["never called", "file is gone", "full disk"] {
        assert!(!notes_mention(report, untrue), "{label}: {}", report.0["notes"]);
    }
    assert!(column(report, "per_rank", "open_calls").as_array().unwrap().iter().all(|it| *it == json!([])), "{label}");
    assert_eq!(Findings::of(dir).kinds(), [""; 0], "{label}");
}

#[test]
fn a_panic_at_any_stage_stops_the_recording_and_not_the_job() {
    let (dir, library) = (scratch(), library_that_panics());
    let program = stages(dir.path());
    let plain = run(&mut Command::new(&program));
    assert!(plain.code == 7 && plain.stdout.ends_with(" calls, 0 failed, 0 left over\n"), "{plain:#?}");
    // The passes of each stage, up to the start of the program's last loop.
    let stages = [("slow_path", 1..130, 5), ("function", 1..30, 4), ("handle", 1..60, 7), ("site", 1..24, 3)];
    let stages = stages.into_iter().chain([("chunk", 1..4, 1), ("exit", 1..30, 3), ("clock", 20..140, 3)]);
    let mut read = 0;
    for label in
        stages.flat_map(|(stage, passes, step)| passes.step_by(step).map(move |pass| format!("{stage}:{pass}")))
    {
        let trace = dir.path().join(&label);
        let traced = run_preloaded(&mut Command::new(&program), &library, &trace, ("PANIC_AT", &label));
        assert_unharmed(&traced, &plain, "a bug in commtrace", &label);
        read +=
            try_report(&trace).inspect(|it| assert_truthful(&trace, it, "a bug in commtrace", &label)).iter().count();
    }
    assert!(read > 70, "{read}");
}

#[test]
fn a_panic_in_another_layer_does_not_stop_the_job() {
    let (dir, library) = (scratch(), library_that_panics());
    let tags = ucx::compile("tags.c", &[], dir.path());
    let nccl = standin::Library::Nccl.compile("steps.c", dir.path());
    let nccl_job = || {
        let mut job = standin::launch(&nccl, 0..2);
        job.args(["plain", "2", "20"]);
        job
    };
    let jobs: [&dyn Fn() -> Command; 2] = [&|| ucx::job(&tags), &nccl_job];
    for (job, pass) in jobs.iter().flat_map(|job| (24..60).step_by(5).map(move |pass| (job, pass))) {
        let (plain, label) = (run(job().current_dir(scratch().path())).succeeded(), format!("clock:{pass}"));
        let traced = run_preloaded(
            job().current_dir(scratch().path()),
            &library,
            &dir.path().join(&label),
            ("PANIC_AT", &label),
        );
        assert_unharmed(&traced, &plain, "a bug in commtrace", &label);
    }
}

#[test]
fn a_failed_allocation_at_any_stage_stops_the_recording_and_not_the_job() {
    let (dir, library) = (scratch(), PathBuf::from(library()));
    let program = stages(dir.path());
    let plain = run(&mut Command::new(&program));
    let counted = run_preloaded(&mut Command::new(&program), &library, &dir.path().join("whole"), ("COUNT", "1"));
    let allocations: usize = counted.stdout.lines().last().unwrap().parse().unwrap();
    assert!(allocations > 100 && warnings(&counted).is_empty(), "{counted:#?}");
    let mut read = 0;
    // A few may depend on timing.
    for first in (1..allocations * 9 / 10).step_by(allocations / 60).map(|first| first.to_string()) {
        let trace = dir.path().join(&first);
        let traced = run_preloaded(&mut Command::new(&program), &library, &trace, ("FAIL_FROM", &first));
        assert_unharmed(&traced, &plain, "no memory", &first);
        read += try_report(&trace).inspect(|it| assert_truthful(&trace, it, "no memory", &first)).iter().count();
    }
    assert!(read > 30, "{read}");
}

#[test]
fn a_job_that_has_used_up_its_address_space_finishes() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/memory.c", &[], dir.path());
        for name in ["full_heap", "many_requests", "more_requests"] {
            let (trace, label) = (Trace::at(dir.path().join(name)), format!("{name} on {mpi:?}"));
            let mut job = mpi.launch(2, &program);
            // An arena of another thread's would have room that no limit takes away.
            job.arg(name).current_dir(&dir).env("MALLOC_ARENA_MAX", "1");
            let (plain, traced) = (run(&mut job).succeeded(), trace.record(&job).succeeded());
            assert_eq!(sorted_lines(&traced.stdout), sorted_lines(&plain.stdout), "{label}");
            let report = trace.report();
            assert_truthful(&trace.dir, &report, "no memory", &label);
            assert_eq!(column(&report, "per_rank", "ending"), json!(["finished", "finished"]), "{label}");
        }
    }
}
