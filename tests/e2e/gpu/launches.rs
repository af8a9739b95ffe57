//! Jobs and ranks with no MPI: torchrun's restarts and nodes, other launchers, and none.

use std::{path::Path, process::Command};

use serde_json::json;

use super::{collectives, memberships};
use crate::harness::{
    Report, Trace,
    background::Background,
    evidence::{column, notes_mention, read_report, report_command},
    run, scratch,
    standin::{Library, launch, torchrun},
};

fn attempt(dirs: &[&Path], number: usize) -> Report {
    read_report(report_command(dirs).args(["--attempt", &number.to_string()]))
}

#[test]
fn each_restart_of_torchrun_is_an_attempt() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    let mut agent = Command::new("sh");
    let script = r#""$@" crash 2 3 || TORCHELASTIC_RESTART_COUNT=1 ROUND=1 "$@" plain 2 5"#;
    let workers = launch(&program, 0..2);
    agent.args(["-c", script, "sh"]).arg(workers.get_program()).args(workers.get_args()).current_dir(&dir);
    // Inside a Slurm step of one task, as torchrun mostly is.
    agent.envs(torchrun(2, 0)).envs([
        ("SLURM_JOB_ID", "7"),
        ("SLURM_STEP_ID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_NTASKS", "1"),
    ]);
    trace.record(&agent).succeeded();
    let report = trace.report();
    assert_eq!(
        (column(&report, "attempts", "ranks"), column(&report, "attempts", "failed")),
        (json!([2, 2]), json!([true, false]))
    );
    assert_eq!(column(&report, "per_rank", "ending"), json!(["exited", "unfinished"]));
    assert!(notes_mention(&report, "Exited with an error: rank 0."));
    assert_eq!([1, 2].map(|number| collectives(&attempt(&[&trace.dir], number), "count")), [["3"], ["5"]]);
}

/// Only the node whose worker failed counts a restart, and none counts one that makes room for another node.
#[test]
fn one_run_on_each_node_makes_one_job_whatever_each_has_counted() {
    for shares_directory in [true, false] {
        let dir = scratch();
        let program = Library::Nccl.compile("steps.c", dir.path());
        let traces = ["a", if shares_directory { "a" } else { "b" }].map(|name| Trace::at(dir.path().join(name)));
        for (round, restarts) in [[0, 0], [1, 0], [1, 0]].into_iter().enumerate() {
            let nodes = [0, 1].map(|node| {
                let mut job = launch(&program, 2 * node..2 * node + 2);
                job.args(["plain", "4", &(round + 1).to_string()])
                    .envs(torchrun(4, restarts[node]))
                    .env("ROUND", round.to_string());
                Background::start(&mut traces[node].command(&["--no-export", "--job-id", "train"], &job))
            });
            nodes.into_iter().for_each(|mut node| drop(node.finish().succeeded()));
        }
        let dirs = traces.each_ref().map(|trace| &*trace.dir);
        for number in 1..=3 {
            let report = attempt(&dirs[..if shares_directory { 1 } else { 2 }], number);
            assert_eq!((column(&report, "attempts", "ranks"), &report.0["complete"]), (json!([4, 4, 4]), &json!(true)));
            assert_eq!(collectives(&report, "count"), [number.to_string()]);
        }
    }
}

#[test]
fn workers_that_one_task_starts_get_their_ranks_from_the_communicator() {
    let dir = scratch();
    let (trace, program) = (Trace::at(dir.path().join("trace")), Library::Nccl.compile("steps.c", dir.path()));
    let task = [("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", "0"), ("SLURM_PROCID", "0"), ("SLURM_NTASKS", "1")];
    trace.record(launch(&program, 0..3).args(["plain", "3", "1"]).envs(task)).succeeded();
    let report = trace.report();
    assert_eq!((column(&report, "attempts", "ranks"), memberships(&report)), (json!([3]), vec![vec![0, 1, 2]]));
}

#[test]
fn launches_with_the_same_id_stay_apart() {
    for (library, source, arguments) in
        [(Library::Nccl, "steps.c", &["plain", "2", "1"][..]), (Library::Hccl, "rank_table.c", &[])]
    {
        let dir = scratch();
        let (trace, program) = (Trace::at(dir.path().join("trace")), library.compile(source, dir.path()));
        for _ in 0..2 {
            run(&mut trace
                .command(&["--append"], launch(&program, 0..2).args(arguments).env("NCCL_COMM_ID", "localhost:1")))
            .succeeded();
        }
        for number in [1, 2] {
            let report = attempt(&[&trace.dir], number);
            assert_eq!((column(&report, "attempts", "ranks"), memberships(&report)), (json!([2, 2]), vec![vec![0, 1]]));
        }
    }
}

#[test]
fn a_subset_of_ranks_and_of_layers_is_traced() {
    let dir = scratch();
    let program = Library::Nccl.compile("steps.c", dir.path());
    for has_launcher in [true, false] {
        let (trace, mut job) = (Trace::at(dir.path().join(has_launcher.to_string())), launch(&program, 0..4));
        job.args(["plain", "4", "2"]).envs([("COMMTRACE_RANKS", "1,3"), ("ROUND", &has_launcher.to_string())]);
        trace.record(job.envs(torchrun(4, 0).into_iter().filter(|_| has_launcher))).succeeded();
        let report = trace.report();
        assert_eq!((&report.0["missing_ranks"], memberships(&report)), (&json!([0, 2]), vec![vec![1, 3]]));
        assert_eq!(collectives(&report, "count timing"), ["2 device"]);
    }
    let off = Trace::at(dir.path().join("off"))
        .record(launch(&program, 0..2).args(["plain", "2", "2"]).env("COMMTRACE_LAYERS", "mpi,rccl"));
    assert!(off.succeeded().stderr.contains("the job recorded nothing"));
}
