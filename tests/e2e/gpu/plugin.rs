//! The profiler plugin: its detail, what it must survive, and sharing NCCL with the user's own.

use std::{fs, process::Command};

use super::{FORCED, collectives, memberships, steps};
use crate::harness::{
    Recording, Timeline, Trace, commtrace, compile_without_mpi,
    evidence::{library, notes_mention},
    repository, run, scratch,
    standin::{Library, includes, launch, sources},
};

#[test]
fn proxy_and_network_events_are_recorded_only_when_asked_for() {
    let usual = steps("plain 2 3", &[]);
    assert_eq!(Timeline::export(&usual.trace, &[]).category("proxy").count(), 0);
    for version in ["4", "5"] {
        let recording = steps("plain 2 3", &[("COMMTRACE_GPU_DETAIL", "proxy"), ("STANDIN_PROFILER_VERSION", version)]);
        let timeline = Timeline::export(&recording.trace, &["--ranks", "0"]);
        let named = |name: &str| timeline.category("proxy").filter(|it| it.name == name).collect::<Vec<_>>();
        let [operations, steps, transfers, controls] = ["ProxyOp", "ProxyStep", "NetPlugin", "ProxyCtrl"].map(named);
        assert_eq!([operations.len(), steps.len(), transfers.len(), controls.len()], [3; 4]);
        for ((operation, step), transfer) in operations.iter().zip(steps).zip(transfers) {
            operation.assert_args("channel=1 dest=1 steps=1 size=4096");
            transfer.assert_args("transport=socket bytes=4096");
            assert_eq!([step.arg("parent"), transfer.arg("parent")], [operation.arg("event"), step.arg("event")]);
        }
        let states: Vec<_> = timeline
            .category("proxy_state")
            .filter(|it| it.track == "ProxyStep")
            .map(|it| (&*it.name, it.arg("bytes")))
            .collect();
        assert_eq!(states, [("send: waiting for the GPU", None), ("send: on the network", Some("4096"))].repeat(3));
    }
}

#[test]
fn other_threads_late_updates_and_foreign_handles_change_nothing() {
    for version in ["4", "5"] {
        let recording = steps(
            "plain 2 70",
            &[("STANDIN_HOSTILE", "1"), ("COMMTRACE_GPU_DETAIL", "proxy"), ("STANDIN_PROFILER_VERSION", version)],
        );
        assert_eq!(collectives(&recording.report, "count timing channels"), ["70 device 2"]);
        let timeline = Timeline::export(&recording.trace, &["--ranks", "0"]);
        let pid = recording.report.number("/per_rank/0/pid");
        let truth = fs::read_to_string(recording.dir.path().join(format!("kernels.{pid}"))).unwrap();
        assert!(timeline.category("device").map(|it| (it.end - it.begin).to_string()).eq(truth.lines()));
        let (own, foreign): (Vec<_>, Vec<_>) =
            timeline.category("proxy").filter(|it| it.name == "ProxyOp").partition(|it| it.number("pid") == pid);
        assert_eq!([own.len(), foreign.len()], [70, 140]);
        assert!(own.iter().all(|it| it.arg("parent").is_some()) && foreign.iter().all(|it| it.arg("parent").is_none()));
    }
}

#[test]
fn the_users_own_plugin_hears_what_it_would_hear_alone() {
    // Each version, and each way of naming a plugin.
    for (version, way) in
        [(4, "variable"), (5, "variable"), (6, "variable"), (4, "default name"), (6, "default name"), (5, "file")]
    {
        println!("version {version} by {way}");
        let dir = scratch();
        let flags = [&includes()[2], "-shared", "-fPIC", &format!("-DVERSION={version}")];
        let plugin = dir.path().join(if way == "default name" { "libnccl-profiler.so" } else { "own.so" });
        fs::rename(compile_without_mpi("gpu/plugin.c", &flags, dir.path()), &plugin).unwrap();
        fs::write(dir.path().join("nccl.conf"), format!("# Ours\r\nNCCL_PROFILER_PLUGIN={}\r\n", plugin.display()))
            .unwrap();
        let mut job = launch(&Library::Nccl.compile("steps.c", dir.path()), 0..2);
        job.args(["plain", "2", "5"]);
        match way {
            "variable" => job.env("NCCL_PROFILER_PLUGIN", &plugin),
            "file" => job.env("NCCL_CONF_FILE", dir.path().join("nccl.conf")),
            _ => job.env("LD_LIBRARY_PATH", dir.path()),
        };
        let alone = run(&mut job).succeeded().stdout;
        assert!(alone.starts_with("started 5 5 0 0 0 0 6 0 "), "{alone}");
        let trace = Trace::at(dir.path().join("trace"));
        assert_eq!(trace.record(job.env("ROUND", "1")).succeeded().stdout, alone);
        assert_eq!(collectives(&trace.report(), "count timing algorithm"), ["5 device Ring"]);
    }
}

#[test]
fn of_a_list_of_plugins_only_one_is_chained() {
    let dir = scratch();
    let flags = [&includes()[2], "-shared", "-fPIC", "-DVERSION=5"];
    let (plugin, copy) = (compile_without_mpi("gpu/plugin.c", &flags, dir.path()), dir.path().join("copy.so"));
    fs::copy(&plugin, &copy).unwrap();
    let (program, ours) = (compile_without_mpi("gpu/plugin_list.c", &[], dir.path()), "libcommtrace.so".into());
    for (list, names) in [
        ([&plugin, &copy], ["commtrace, chained", "user"]),
        ([&ours, &plugin], ["commtrace", "user"]),
        ([&plugin, &ours], ["commtrace, chained", "none"]),
    ] {
        let ran =
            run(commtrace().args(["exec", "-o"]).arg(dir.path().join("trace")).arg("--").arg(&program).args(list));
        assert_eq!(Vec::from_iter(ran.succeeded().stdout.lines()), names);
    }
}

#[test]
fn a_program_with_nccl_linked_in_has_its_kernels_recorded() {
    let built = scratch();
    let (source, program) = (repository().join("tests/programs/gpu/steps.c"), built.path().join("steps"));
    let mut gcc = Command::new("gcc");
    gcc.args(["-fvisibility=hidden", "-pthread"]).args(includes()).arg(source).args(sources("nccl.c"));
    run(gcc.arg("-o").arg(&program)).succeeded();
    let trace = |arguments: &[&str], variables: &[(&str, &str)]| {
        let recording = Recording::of_job(format!("static {variables:?}"), |_| {
            let mut job = launch(&program, 0..2);
            job.args(arguments).env("NCCL_PROFILER_PLUGIN", library()).envs(variables.iter().copied());
            job
        });
        recording.report
    };
    let report = trace(&["plain", "2", "5"], &[FORCED]);
    assert_eq!((report.number("/calls"), memberships(&report)), (0, vec![vec![0, 1]]));
    assert_eq!(collectives(&report, "collective max_bytes count timing"), ["allreduce 4096 5 device"]);
    assert_eq!(report.number("/communicators/0/ranks/0/last_finished/sequence"), 5);

    // Its version cannot be found out, so it may be one that timers would end, or that gives wrong ones.
    let report = trace(&["script", "2"], &[("STANDIN_VERSION", "22705"), ("SCRIPT", "ama")]);
    assert!(notes_mention(&report, "not known to be safe in NCCL of an unknown version"));
    assert!(collectives(&report, "collective count timing").contains(&"allreduce 1 enqueue".into()));
    assert!(report.0["communicators"][0]["ranks"][0]["running"].is_null());
    for (version, letters, timed) in [("22809", "ataa", 1), ("23102", "abaa", 0), ("22809", "acara", 0)] {
        let report = trace(&["script", "2"], &[("STANDIN_VERSION", version), ("SCRIPT", letters), FORCED]);
        assert_eq!(collectives(&report, "timing").iter().filter(|it| *it == "device").count(), timed, "{letters}");
    }
}
