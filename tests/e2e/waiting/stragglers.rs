//! Real jobs with one slow rank.

use serde_json::Value;

use super::{kinds, number, total, verdict};
use crate::harness::{
    Mpi, Recording, Report, Timeline, commtrace,
    evidence::{rows, site_of},
    repository, run, runtimes_with,
    standin::{Library, launch},
};

/// The first root cause is rank 1 at the site, and no other rank has a tenth of the blame.
#[track_caller]
fn assert_only_rank_1_is_blamed(report: &Report, site: &str) {
    let (causes, waiting) = (&report.0["root_causes"], report.number("/waiting_ns"));
    assert!(causes[0]["rank"] == 1 && causes[0]["site"] == site && causes[0]["inside_call"] == false, "{causes}");
    for rank in (0..report.number("/ranks")).filter(|&rank| rank != 1) {
        assert!(total(report, "root_causes", "cost_ns", |row| row["rank"] == rank) < waiting / 10, "{causes}");
    }
    assert!(verdict(report).starts_with("Rank 1 is ") && kinds(report)[0] == "straggler", "{}", verdict(report));
    assert!(
        report.number("/critical_path/by_rank_ns/1") > report.number("/active_ns") / 2,
        "{}",
        report.0["critical_path"]
    );
}

#[test]
fn a_pipeline_blames_its_slow_stage_and_not_those_that_pass_the_delay_on() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job =
            Recording::of_job(format!("{mpi:?}"), |dir| mpi.launch(6, mpi.compile("waiting/pipeline.c", &[], dir)));
        assert_only_rank_1_is_blamed(&job.report, &site_of("waiting/pipeline.c", "MPI_Ssend"));
        assert_eq!(job.report.number("/steps/count"), 30);
        for rank in 2..6 {
            let from_before =
                |row: &Value| row["rank"] == rank && row["caused_by"] == rank - 1 && row["kind"] == "late_sender";
            assert!(total(&job.report, "waits", "time_ns", from_before) > 300_000_000, "{}", job.report.0["waits"]);
        }
        let text = run(commtrace().arg("report").arg(&job.trace.dir)).succeeded().stdout;
        assert!(text.lines().nth(1).unwrap().starts_with("Rank 1 is "), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
}

fn on_devices(scenario: &str, detail: &str) -> Recording {
    Recording::of_job(scenario.into(), |dir| {
        let mut job = launch(&Library::Nccl.compile("steps.c", dir), 0..4);
        job.args([scenario, "4"]).env("COMMTRACE_GPU_DETAIL", detail);
        job
    })
}

#[test]
fn one_late_device_is_blamed_in_collectives_and_along_a_pipeline() {
    let cases = [("late", "static void reduce(", "wait_at_collective"), ("stages", "ncclSend(in, 64", "late_sender")];
    for (scenario, code, kind) in cases {
        let job = on_devices(scenario, "kernels");
        assert_only_rank_1_is_blamed(&job.report, &site_of("gpu/steps.c", code));
        assert!(rows(&job.report, "waits").iter().all(|row| row["on_device"] == true));
        assert!(
            total(&job.report, "waits", "time_ns", |row| row["rank"] == 3 && row["kind"] == kind) > 12 * 20_000_000
        );
        let timeline = Timeline::export(&job.trace, &[]);
        for wait in timeline.category("wait") {
            let mut kernels = timeline.category("device").filter(|it| it.rank == wait.rank);
            assert!(
                kernels.any(|it| it.begin < wait.begin && wait.end < it.end) && wait.track == "GPU waits",
                "{wait:?}"
            );
        }
    }
}

#[test]
fn enqueue_times_give_no_waits_and_no_clean_bill() {
    let report = on_devices("late", "calls").report;
    assert!(rows(&report, "waits").is_empty() && report.0["efficiency"].is_null() && report.0["healthy"] == false);
    assert!(verdict(&report).starts_with("Only enqueue times are known"), "{}", verdict(&report));
}

/// The least, mean and most seconds of a row of LAMMPS's timing table.
fn timing(job: &Recording, section: &str) -> Vec<f64> {
    let line = job.stdout.lines().find(|line| line.starts_with(section) && line.contains('|')).unwrap();
    line.split('|').skip(1).take(3).map(|cell| cell.trim().parse().unwrap()).collect()
}

#[test]
fn an_unbalanced_lammps_run_names_the_rank_with_the_atoms() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let [balanced, unbalanced] = ["5.5", "10"].map(|from| {
            Recording::of_job(format!("slab from {from} on {mpi:?}"), |_| {
                let mut job = mpi.launch_packaged(2, "lmp");
                job.args(["-var", "from", from, "-in"]).arg(repository().join("tests/programs/waiting/in.slab"));
                job.env("OMP_NUM_THREADS", "1");
                job
            })
        });
        let report = &unbalanced.report;
        assert!(
            verdict(report).starts_with("Rank 1 is ") && report.0["root_causes"][0]["rank"] == 1,
            "{}",
            verdict(report)
        );

        // LAMMPS's own table has most of the work under "Pair".
        let code = &report.0["root_causes"][0]["code"][0];
        assert_eq!(code["function"], "LAMMPS_NS::PairLJCut::compute", "{}", report.0["root_causes"][0]);
        let pair = timing(&unbalanced, "Pair");
        assert!(
            (number(code, "time_ns") as f64 / 1e9 / (pair[2] - pair[0]) - 1.0).abs() < 0.35,
            "{code} against\n{}",
            unbalanced.stdout
        );

        let work =
            |column: usize| ["Pair", "Neigh", "Modify"].iter().map(|it| timing(&unbalanced, it)[column]).sum::<f64>();
        let waiting = report.number("/per_rank/0/waiting_ns") as f64 / 1e9;
        assert!((waiting / (work(2) - work(0)) - 1.0).abs() < 0.15, "{waiting} s against\n{}", unbalanced.stdout);
        let balance = report.0["efficiency"]["load_balance"].as_f64().unwrap();
        assert!((balance - work(1) / work(2)).abs() < 0.07, "{balance} against\n{}", unbalanced.stdout);

        let ran =
            run(commtrace().args(["diff", "--json"]).arg(&balanced.trace.dir).arg(&unbalanced.trace.dir)).succeeded();
        let diff: Value = serde_json::from_str(&ran.stdout).unwrap();
        let (cause, site) = (&diff["root_causes"][0], &diff["sites"][0]);
        assert!(cause["rank"] == 1 && number(cause, "change") > report.number("/waiting_ns") / 3, "{diff:#}");
        assert!(number(&site["b"], "waiting_ns") > number(&site["a"], "waiting_ns"), "{diff:#}");
    }
}
