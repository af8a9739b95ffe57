//! Real programs of two ranks with planted delays, against their own clocks.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::Value;

use super::{number, total};
use crate::harness::{
    Mpi, Recording, Timeline,
    evidence::{notes_mention, rows},
    runtimes, runtimes_with, ucx,
};

const DELAY_NS: u64 = 25_000_000;

/// Each scenario's line and its times of arrival.
fn arrivals(job: &Recording, role: &str) -> BTreeMap<String, (String, Vec<u64>)> {
    let mut scenarios = BTreeMap::<String, (String, Vec<u64>)>::new();
    for line in fs::read_to_string(job.dir.path().join(role)).unwrap().lines() {
        let [name, line, nanos] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        scenarios.entry(name.into()).or_insert((format!("delays.c:{line}"), Vec::new())).1.push(nanos.parse().unwrap());
    }
    scenarios
}

/// A rank that loses its core between reading its clock and making its call spoils a run, so there may be a few.
#[track_caller]
fn record_with_the_planted_waits(scenarios: usize, record: impl Fn() -> Recording) -> Recording {
    let is_right = |job: &Recording| {
        assert_eq!(arrivals(job, "late").len(), scenarios);
        let wrong = wrong_waits(job);
        println!("{}", wrong.join("\n"));
        wrong.is_empty()
    };
    (0..3).map(|_| record()).find(is_right).expect("the waits differ from the program's own account")
}

fn wrong_waits(job: &Recording) -> Vec<String> {
    let (report, late) = (&job.report, arrivals(job, "late"));
    let mut wrong = Vec::new();
    for (name, (site, came)) in arrivals(job, "waiter") {
        let ((late_site, came_late), kind) = (&late[&name], name.split_once("__").unwrap().1);
        let is_here = |row: &Value| row["rank"] == 0 && row["site"] == site;
        let all = total(report, "waits", "time_ns", is_here);
        let is_right = if kind == "nothing" {
            all < DELAY_NS / 20
        } else {
            let expected: u64 = came.iter().zip(came_late).map(|(own, other)| other.saturating_sub(*own)).sum();
            let named =
                total(report, "waits", "time_ns", |row| is_here(row) && row["kind"] == kind && row["caused_by"] == 1);
            let charged = total(report, "root_causes", "cost_ns", |row| row["rank"] == 1 && row["site"] == *late_site);
            // A scenario's delay may come in two parts.
            [all, named].iter().all(|found| found.abs_diff(expected) <= expected / 20) && charged > expected / 3
        };
        let found: Vec<_> = rows(report, "waits").iter().filter(|row| is_here(row)).collect();
        wrong.extend((!is_right).then(|| format!("{name}: came at {came:?} and {came_late:?}, found {found:?}")));
    }
    wrong
}

/// These tests run alone, so each rank has a core, and no poll need take longer than the others.
fn launch_spinning(mpi: Mpi, program: PathBuf) -> Command {
    let mut job = mpi.launch(2, program);
    job.env("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "0");
    job
}

fn delays(mpi: Mpi, prepare: fn(&mut Command) -> &mut Command) -> Recording {
    record_with_the_planted_waits(23 + usize::from(mpi.has_mpi_4()), || {
        Recording::of_job(format!("delays.c on {mpi:?}"), |dir| {
            let flags: &[_] = if mpi.has_mpi_4() { &["-DHAS_MPI_4"] } else { &[] };
            let mut job = launch_spinning(mpi, mpi.compile("waiting/delays.c", flags, dir));
            prepare(&mut job);
            job
        })
    })
}

/// Each wait lies within a call or a loop of polls of its rank, and together they are what the report says.
#[track_caller]
fn assert_timeline_shows_the_waits(job: &Recording) {
    let timeline = Timeline::export(&job.trace, &[]);
    let waits: Vec<_> = timeline.category("wait").filter(|wait| wait.end - wait.begin > 1_000_000).collect();
    for wait in &waits {
        let is_around =
            |time| timeline.category("mpi").any(|it| it.rank == wait.rank && (it.begin..it.end).contains(&time));
        assert!(is_around(wait.begin) && wait.track == "Thread 0" && wait.number("caused_by") != wait.rank, "{wait:?}");
    }
    let (shown, reported) =
        (waits.iter().map(|wait| (wait.end - wait.begin) as u64).sum::<u64>(), job.report.number("/waiting_ns"));
    assert!(shown <= reported && shown > reported / 10 * 9, "{shown} of {reported}");
    let broadcast = waits.iter().find(|wait| wait.name == "late_broadcast").unwrap();
    broadcast.assert_args(&format!("caused_by=1 caused_at={}", arrivals(job, "late")["bcast__late_broadcast"].0));
}

#[test]
fn every_kind_has_its_rank_its_line_and_its_amount() {
    for mpi in runtimes() {
        let job = delays(mpi, |job| job);
        assert_timeline_shows_the_waits(&job);
        // One rank of two works, so the balance is a half.
        let region = &job.report.0["regions"][0]["efficiency"];
        assert!((0.5..0.6).contains(&region["load_balance"].as_f64().unwrap()), "{region}");
        let polls = rows(&job.report, "functions").iter().find(|row| row["name"] == "MPI_Improbe").unwrap();
        assert!(number(polls, "waiting_ns") > DELAY_NS, "{polls}");
    }
}

#[test]
fn a_loop_of_polls_at_two_sites_waits_at_both_and_at_neither_for_longer_than_it_is_there() {
    for (mpi, ending) in runtimes().into_iter().flat_map(|mpi| [(mpi, "-DENDING=0"), (mpi, "-DENDING=1")]) {
        let job = Recording::of_job(format!("two_polls.c {ending} on {mpi:?}"), |dir| {
            launch_spinning(mpi, mpi.compile("waiting/two_polls.c", &[ending], dir))
        });
        let polls: Vec<_> = rows(&job.report, "sites").iter().filter(|row| row["function"] == "MPI_Test").collect();
        assert_eq!(polls.len(), 2);
        assert!(polls.iter().all(|row| (1..=number(row, "time_ns")).contains(&number(row, "waiting_ns"))), "{polls:?}");
        let waiting_in = |table, field| total(&job.report, table, field, |row| row["function"] == "MPI_Test");
        let waits_ns = waiting_in("waits", "time_ns");
        assert!(waiting_in("sites", "waiting_ns").abs_diff(waits_ns) <= waits_ns / 20, "{waits_ns} in {polls:?}");
    }
}

#[test]
fn ucx_beneath_mpi_adds_no_waiting() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = delays(mpi, |job| ucx::use_ucx(job).env("OMPI_MCA_osc", "^ucx"));
        assert!(job.report.number("/messages/ucx/matched") > 40);
        assert_timeline_shows_the_waits(&job);
        assert_eq!(
            total(&job.report, "waits", "time_ns", |row| !row["function"].as_str().unwrap().starts_with("MPI_")),
            0
        );
    }
}

#[test]
fn openshmem() {
    let mpi = ucx::open_mpi();
    record_with_the_planted_waits(2, || {
        Recording::of_job("delays.c".into(), |dir| mpi.launch_shmem(2, mpi.compile("shmem/delays.c", &[], dir)))
    });
}

#[test]
fn ucx_on_its_own() {
    let job = record_with_the_planted_waits(3, || {
        Recording::of_job("delays.c".into(), |dir| ucx::job(&ucx::compile("delays.c", &[], dir)))
    });
    assert!(notes_mention(&job.report, "Progress calls are not recorded"));
}
