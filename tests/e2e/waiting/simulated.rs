//! Made-up jobs, whose amounts are known to the nanosecond.

use std::path::Path;

use commtrace_synthetic::Host;
use serde_json::{Value, json};

use super::{number, simulator::Simulator, total, verdict};
use crate::harness::{
    Report, Trace,
    evidence::{notes_mention, read_report, report_command, rows},
    scratch,
};

const MS: u64 = 1_000_000;

fn random_job(dir: &Path, seed: u64, steps: usize) -> Simulator {
    let mut random = fastrand::Rng::with_seed(seed);
    let size = random.usize(3..9);
    let (mut job, scale) = (Simulator::new(dir, size), 1 << random.u32(9..24));
    for _ in 0..steps {
        job.compute(0x100 * random.u64(1..6), |_| random.u64(0..scale));
        let rank = random.usize(..size);
        match random.u32(..10) {
            0 => job.barrier(),
            1 => job.allreduce(),
            2 => job.bcast(rank),
            3 => job.reduce(rank),
            4 | 5 => job.halo(|_| random.u64(0..scale / 2)),
            _ => {
                job.bytes = if random.bool() { 8 } else { 1 << 20 };
                job.message(rank, (rank + random.usize(1..size)) % size);
                job.bytes = 8;
            }
        }
    }
    job.barrier();
    job
}

#[track_caller]
fn assert_waits_are_exact(report: &Report, job: &Simulator, label: &str) {
    for (&(kind, rank, cause), &time_ns) in &job.waits {
        let is_it = |row: &Value| row["kind"] == kind && row["rank"] == rank && row["caused_by"] == cause;
        assert_eq!(total(report, "waits", "time_ns", is_it), time_ns, "{label}: {kind} of {rank} for {cause}");
    }
    assert_eq!(report.number("/waiting_ns"), job.waits.values().sum::<u64>(), "{label}");
    report.assert_waits_add_up(label);
}

#[test]
fn random_jobs_have_exact_waits_and_an_exact_critical_path() {
    for seed in 0..300 {
        let dir = scratch();
        let mut job = random_job(dir.path(), seed, 1 + seed as usize % 60);
        let (path, report) = (job.finish(), Trace::at(dir.path()).report());
        assert_waits_are_exact(&report, &job, &format!("seed {seed}"));
        let mut by_rank = vec![0; report.number("/ranks") as usize];
        path.iter().for_each(|&(rank, begin, end)| by_rank[rank] += end - begin);
        assert_eq!(report.0["critical_path"]["by_rank_ns"], json!(by_rank), "seed {seed}");
    }
}

#[test]
fn perfetto_has_the_path_in_one_piece_and_each_wait_inside_its_call() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    std::fs::create_dir(&trace.dir).unwrap();
    let mut job = random_job(&trace.dir, 7, 150);
    let path = job.finish();
    let legs = "SELECT EXTRACT_ARG(arg_set_id, 'debug.rank') AS rank, ts, ts + dur AS end, depth
        FROM slice JOIN track ON track.id = track_id WHERE track.name = 'Critical path' ORDER BY ts";
    let waits = "SELECT wait.name, SUM(wait.dur + 1) AS time, MIN(call.category = 'mpi') AS is_inside
        FROM slice wait LEFT JOIN slice call ON call.id = wait.parent_id WHERE wait.category = 'wait' GROUP BY 1";
    let [legs, waits] = trace.sql(&[], &[legs, waits]).try_into().unwrap();
    let expected = path.iter().map(|&(rank, ts, end)| json!({"rank": rank, "ts": ts, "end": end, "depth": 0}));
    assert!(path.len() > 20);
    assert_eq!(legs, expected.collect::<Vec<_>>());
    assert_eq!(waits.len(), 5);
    for row in waits {
        let time: u64 = job.waits.iter().filter(|((kind, ..), _)| row["name"] == *kind).map(|(_, time)| time).sum();
        assert_eq!([number(&row, "time"), number(&row, "is_inside")], [time, 1], "{row}");
    }
}

#[test]
fn a_job_far_longer_than_what_is_held_in_memory_is_as_exact_on_any_number_of_threads() {
    let dir = scratch();
    let mut job = random_job(dir.path(), 3, 200_000);
    job.finish();
    let [one, five] = ["1", "5"].map(|threads| {
        read_report(report_command(&[dir.path()]).envs([("RAYON_NUM_THREADS", threads), ("COMMTRACE_INDEX", "off")]))
    });
    assert!(one.number("/calls") > 1_500_000 && one.0 == five.0);
    assert_waits_are_exact(&one, &job, "long");
}

#[test]
fn a_delay_is_followed_round_a_ring_to_the_code_that_began_it() {
    let dir = scratch();
    let mut job = Simulator::new(dir.path(), 8);
    for _ in 0..50 {
        // The longer phase is even, and must not get the blame.
        job.compute(0x100, |_| 30 * MS);
        job.bcast(5);
        job.compute(0x200, |rank| if rank == 3 { 14 * MS } else { 2 * MS });
        (0..3).for_each(|_| job.halo(|_| 0));
        job.allreduce();
    }
    job.finish();
    let report = Trace::at(dir.path()).report();
    let site =
        rows(&report, "sites").iter().find(|row| row["function"] == "MPI_Irecv").unwrap()["site"].as_str().unwrap();
    let cause = &report.0["root_causes"][0];
    assert_eq!(
        ["rank", "site", "delays", "delay_ns"].map(|it| cause[it].clone()),
        [json!(3), json!(site), json!(50), json!(12 * MS)]
    );
    assert!(number(cause, "cost_ns").abs_diff(7 * 50 * 12 * MS) < MS, "{cause}");
    assert_eq!(
        verdict(&report),
        format!(
            "Rank 3 is 12.0 ms late in each step, which costs the other ranks 27% of the run. The delay is in the code before {site}. \
             If it computed as the others do, the run would be 27% shorter."
        )
    );
    let path = &report.0["critical_path"]["by_site"];
    assert_eq!(
        [&path[1]["rank"], &path[1]["site"], &path[1]["before_ns"]],
        [&json!(3), &json!(site), &json!(50 * 14 * MS)]
    );
    let efficiency =
        ["parallel", "load_balance", "communication"].map(|it| report.0["efficiency"][it].as_f64().unwrap());
    let expected = [33.5 / 44.0, 33.5 / 44.0, 1.0];
    assert!(efficiency.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-3), "{efficiency:?}");
}

#[test]
fn what_both_ranks_waited_for_does_not_excuse_the_slower() {
    let dir = scratch();
    let mut job = Simulator::new(dir.path(), 3);
    job.compute(0x100, |rank| if rank == 2 { 100 * MS } else { 0 });
    job.bcast(2);
    job.compute(0x200, |rank| if rank == 1 { 5 * MS } else { 0 });
    job.message(1, 0);
    job.finish();
    let report = Trace::at(dir.path()).report();
    assert_eq!(
        [0, 1, 2].map(|rank| total(&report, "root_causes", "cost_ns", |row| row["rank"] == rank)),
        [0, 5 * MS, 200 * MS]
    );
}

#[test]
fn waits_within_the_uncertainty_of_the_clocks_are_blamed_on_nobody() {
    let dir = scratch();
    let mut job = Simulator::on_hosts(dir.path(), 3, |number| Host {
        number,
        offset_ns: 7_000_000 * i64::from(number),
        drift: 0.0,
    });
    job.slowness = |_, _| 200_000;
    for step in 0..100 {
        job.compute(0x100, |rank| [0, 20_000, if step == 50 { 5 * MS } else { 0 }][rank]);
        job.halo(|_| 0);
    }
    job.finish();
    let report = Trace::at(dir.path()).report();
    assert!(
        report.number("/clock/uncertainty_ns") > 100_000 && report.number("/unblamed_ns") > 100 * 10_000,
        "{}",
        report.0
    );
    assert!(
        rows(&report, "waits").iter().all(|row| row["caused_by"] == 2 && row["count"] == 1),
        "{}",
        report.0["waits"]
    );
    assert!(
        report.number("/waiting_ns").abs_diff(10 * MS) < MS && notes_mention(&report, "within the clocks' uncertainty")
    );
}

#[test]
fn a_collective_with_a_member_that_left_no_trace_blames_no_other() {
    let dir = scratch();
    let mut job = Simulator::new(dir.path(), 3);
    for _ in 0..10 {
        job.compute(0x100, |rank| [1, 2, 9][rank] * MS);
        job.allreduce();
    }
    job.finish();
    std::fs::remove_file(dir.path().join("2.ctrace")).unwrap();
    let report = Trace::at(dir.path()).report();
    assert!(rows(&report, "root_causes").is_empty() && report.0["healthy"] == false);
    assert!(verdict(&report).contains("waits that the trace cannot show"), "{}", verdict(&report));
}

#[test]
fn waits_are_found_again_after_one_rank_has_paused() {
    let dir = scratch();
    let mut job = Simulator::new(dir.path(), 3);
    for step in 0..30 {
        job.ranks[0].set_paused((10..20).contains(&step));
        job.compute(0x100, |rank| [1, 2, 9][rank] * MS);
        job.allreduce();
    }
    job.finish();
    let report = Trace::at(dir.path()).report();
    assert_eq!(total(&report, "root_causes", "cost_ns", |row| row["rank"] == 2), 20 * 15 * MS);
    assert_eq!(report.number("/waiting_ns"), 20 * 15 * MS);
}
