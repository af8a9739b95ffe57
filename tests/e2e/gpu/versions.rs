//! The faults of some versions of NCCL and RCCL, which must neither harm the job nor falsify its trace.

use std::path::Path;

use serde_json::json;

use super::{FORCED, collectives, steps};
use crate::harness::{
    Trace,
    evidence::notes_mention,
    findings::Findings,
    namespace::{Namespace, words, wrap},
    run, scratch,
    standin::{Library, launch, torchrun},
};

#[test]
fn the_plugin_is_found_by_the_version_that_takes_no_path() {
    let report = steps("plain 2 3", &[("STANDIN_VERSION", "22703"), FORCED]).report;
    assert_eq!(collectives(&report, "count timing"), ["3 device"]);
}

#[test]
fn the_timers_of_other_kernels_are_not_shown() {
    // The first is known to have the fault. In the second it shows only in the timers.
    for version in ["23007", "23207"] {
        let report = steps("lagging 2", &[("STANDIN_VERSION", version), ("STANDIN_LAGS", "1"), FORCED]).report;
        let expected = ["allreduce 32 1 device", "allreduce 4096 3 enqueue", "alltoall 128 1 enqueue"];
        assert_eq!(collectives(&report, "collective max_bytes count timing"), expected, "{version}");
        assert!(notes_mention(&report, "8 operations: the library gave them the times of other kernels"));
        assert!(report.0["healthy"] == false && report.0["communicators"][0]["ranks"][0]["last_finished"].is_null());
    }
}

#[test]
fn a_hang_is_found_without_timers_and_though_its_kernel_is_said_to_have_ended() {
    for setting in [None, Some(FORCED)] {
        let dir = scratch();
        let (trace, mut job) =
            (Trace::at(dir.path().join("trace")), launch(&Library::Nccl.compile("steps.c", dir.path()), 0..2));
        job.args(["lagging", "2", "1"]).envs(torchrun(2, 0)).env("STANDIN_VERSION", "23007").envs(setting);
        assert_eq!(
            run(&mut trace.command(&["--no-export", "--hang-timeout", "1300ms", "--kill-on-hang"], &job)).code,
            124
        );
        let findings = Findings::of(&trace.dir);
        assert_eq!((findings.kinds(), &findings.all()[0]["culprits"]), (vec!["missing_rank"], &json!([1])));
    }
}

#[test]
fn kernels_are_not_asked_for_where_shared_memory_is_short() {
    for (version, size, timing) in [("23007", "64m", "enqueue"), ("23007", "96m", "device"), ("23207", "64m", "device")]
    {
        let (dir, namespace) = (scratch(), Namespace::new());
        namespace.mount_tmpfs(Path::new("/dev/shm"), &format!("size={size}"));
        let (trace, mut job) =
            (Trace::at(dir.path().join("trace")), launch(&Library::Nccl.compile("steps.c", dir.path()), 0..2));
        job.args(["plain", "2", "3"]).envs([("STANDIN_VERSION", version), FORCED]);
        // Entering the namespace changes the working directory.
        let mut in_dir = words(&["env", "--chdir"]);
        in_dir.arg(dir.path());
        let traced = wrap(in_dir, &trace.command(&["--no-export"], &job));
        run(&mut namespace.enter(&traced)).succeeded();
        let report = trace.report();
        assert_eq!(collectives(&report, "timing"), [timing], "{version} with {size}");
        assert_eq!(notes_mention(&report, "/dev/shm"), timing == "enqueue");
    }
}

#[test]
fn the_rccl_that_may_crash_with_a_plugin_gets_it_only_when_asked() {
    for (plugin, timing) in [(None, "enqueue"), (Some(("NCCL_PROFILER_PLUGIN", "libcommtrace.so")), "observed")] {
        let dir = scratch();
        let (trace, mut job) =
            (Trace::at(dir.path().join("trace")), launch(&Library::Rccl.compile("steps.c", dir.path()), 0..2));
        trace
            .record(job.args(["plain", "2", "3"]).envs([("STANDIN_VERSION", "22707"), FORCED]).envs(plugin))
            .succeeded();
        assert_eq!(collectives(&trace.report(), "timing"), [timing]);
    }
}
