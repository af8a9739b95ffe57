//! NVIDIA's own library, as far as it goes without a GPU.

use std::{fs, path::Path, process::Command};

use super::text_report;
use crate::harness::{
    Timeline, Trace, commtrace, compile_without_mpi,
    evidence::{files, rows},
    run, scratch,
    standin::{includes, real_nccl},
};

fn job(dir: &Path) -> Command {
    let (lib, [header, cuda, _]) = (real_nccl().join("lib"), includes());
    let flags =
        [&*header, &cuda, "-g", &format!("{}/libnccl.so.2", lib.display()), &format!("-Wl,-rpath,{}", lib.display())];
    let mut job = Command::new("timeout");
    job.arg("120").arg(compile_without_mpi("gpu/no_device.c", &flags, dir));
    job.envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_RAS_ENABLE", "0"), ("CUDA_VISIBLE_DEVICES", "")]);
    job
}

#[test]
fn calls_are_forwarded_unchanged() {
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), job(dir.path()));
    let plain = run(&mut job).succeeded().stdout;
    assert_eq!(trace.record(&job).succeeded().stdout, plain);
    let report = trace.report();
    let recorded = plain.lines().filter_map(|line| Some((line.split_once('(')?.0, line.ends_with(": 0"))));
    let recorded: Vec<_> = recorded.filter(|(name, _)| name.starts_with("nccl") && !name.contains("Get")).collect();
    assert_eq!((report.number("/calls"), recorded.len()), (12, 12));
    for row in rows(&report, "functions") {
        let calls = || recorded.iter().filter(|(name, _)| row["name"] == *name);
        assert_eq!(
            [&row["calls"], &row["errors"]],
            [calls().count(), calls().filter(|(_, succeeded)| !succeeded).count()],
            "{row}"
        );
    }
    assert_eq!((report.0["runtime"].as_str(), rows(&report, "runtime_log").len()), (Some("NCCL 2.32.7"), 0));
}

#[test]
fn its_warnings_reach_the_report_the_timeline_and_the_pack() {
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("100%h trace")), job(dir.path()));
    let untraced = run(job.env("NCCL_DEBUG", "WARN")).succeeded().stdout;
    let expected = untraced.lines().filter_map(|line| Some(line.split_once(" NCCL WARN ")?.1));
    let expected: Vec<_> = expected
        .skip_while(|message| !message.contains("comm argument is NULL") && !message.contains("not in a group"))
        .collect();
    assert!(expected.len() > 5, "{untraced}");

    job.env_remove("NCCL_DEBUG");
    assert!(!run(&mut trace.command(&["--nccl-log"], &job)).succeeded().stdout.contains("WARN"));
    let timeline = Timeline::export(&trace, &[]);
    let warnings: Vec<_> = timeline.category("log").collect();
    assert_eq!(warnings.iter().map(|it| &it.name).collect::<Vec<_>>(), expected);
    let call = timeline.category("nccl").find(|call| call.name == "ncclSend").unwrap();
    let warning = warnings.iter().find(|it| it.name.starts_with("Send")).unwrap();
    warning.assert_args("level=WARN subsystem=CALL");
    // The log has microseconds.
    assert!((call.begin - 5000..call.end + 5000).contains(&warning.begin), "{warning:?} {call:?}");
    assert!(text_report(&trace.dir).contains(expected[0]));

    let packed = Trace::at(dir.path().join("packed"));
    run(commtrace().arg("pack").arg(&trace.dir).arg("-o").arg(&packed.dir)).succeeded();
    assert_eq!(packed.report().0["runtime_log"], trace.report().0["runtime_log"]);

    let own = dir.path().join("own.log");
    run(&mut trace.command(&["--nccl-log", "--overwrite"], job.env("NCCL_DEBUG", "WARN").env("NCCL_DEBUG_FILE", &own)))
        .succeeded();
    assert!(fs::read_to_string(own).unwrap().contains(expected[0]) && files(&trace.dir, &["log"]).is_empty());
}
