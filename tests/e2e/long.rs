//! Traces that are large enough for checkpoints, for an estimate of their slices, or to strain Perfetto.

use std::{fs, path::Path};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};

use crate::harness::{
    Trace,
    churn::{Churn, Churning},
    commtrace,
    evidence::files,
    perfetto_sql, run, runtimes, scratch,
};

const STEPS: u64 = 600_000;
const STEP_NS: u64 = 10_000;

/// In each step, rank 0 sends 8 bytes 4 µs late, and rank 1 answers. The last tenth of the steps have slower sends.
fn write_job(dir: &Path) {
    fs::create_dir(dir).unwrap();
    for rank in 0..2 {
        let mut out = RankWriter::create(dir, rank, 2, Host::default());
        let message = |tag| Message { comm: WORLD, peer: (rank ^ 1).into(), tag, bytes: 8 };
        out.irecv(message(1), 1);
        for step in 0..STEPS {
            let (start, send_ns) = ((step + 1) * STEP_NS, if step < STEPS / 10 * 9 { 100 } else { 300 });
            for (is_send, begin, length) in
                [[(true, 5000, send_ns), (false, 7000, 100)], [(false, 1000, 4500), (true, 6000, 100)]][rank as usize]
            {
                (out.time, out.call_ns) = (start + begin, length);
                if is_send { out.send(message(0)) } else { out.recv(message(0), message(0)) }
            }
        }
        out.send(message(1));
        out.waitall(&[(1, Some(message(1)))]);
        out.finish();
    }
}

#[test]
fn a_window_is_the_same_from_the_index_and_a_budget_holds() {
    let dir = scratch();
    let (trace, timeline) = (dir.path().join("trace"), dir.path().join("timeline"));
    write_job(&trace);
    let export = |options: &str| {
        let mut command = commtrace();
        command.arg("export").args(options.split(' ')).arg(&trace).arg("-o").arg(&timeline);
        run(command.env("XDG_CACHE_HOME", dir.path().join("cache"))).succeeded().stderr
    };
    let count = |query: &str| perfetto_sql(&timeline, &[query])[0][0]["n"].as_u64().unwrap();
    export("--max-slices 50000");
    assert!((2000..=50_000).contains(&count("SELECT COUNT(*) AS n FROM slice")));
    let checkpoints = files(&trace, &["cindex"]).into_iter().find(|it| it.ends_with("checkpoints-1.cindex")).unwrap();

    // 100 steps, from the one that has 450,000 before it.
    let window = "--from 4500010us --to 4501010us";
    let whole = fs::read(&checkpoints).unwrap();
    for is_damaged in [false, true] {
        if is_damaged {
            let end = whole.len() - 100;
            fs::write(&checkpoints, [&whole[..end], &[0; 100]].concat()).unwrap();
        }
        export(window);
        let found = [
            "SELECT COUNT(*) AS n FROM slice WHERE category = 'mpi'",
            "SELECT COUNT(*) AS n FROM flow",
            "SELECT COUNT(*) AS n FROM slice WHERE category = 'wait' AND name = 'late_sender' AND dur = 3999",
            "SELECT COUNT(*) AS n FROM slice WHERE category = 'request' AND dur > 5e9",
            "SELECT CAST(MAX(value) AS INTEGER) AS n FROM counter JOIN track ON track.id = track_id WHERE name LIKE '% Comm %'",
            "SELECT SUM(dur) AS n FROM slice WHERE category = 'critical_path' AND name = 'Rank 0'",
        ];
        assert_eq!(found.map(count), [400, 200, 100, 2, 8 * 450_100, 100 * STEP_NS], "damaged: {is_damaged}");
        assert!(fs::read(&checkpoints).unwrap().ends_with(&whole[whole.len() - 8..]));
    }
}

#[test]
fn a_timeline_of_many_ranks_opens() {
    const RANKS: u32 = 1000;
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir(&trace.dir).unwrap();
    for rank in 0..RANKS {
        let mut out = RankWriter::create(&trace.dir, rank, RANKS, Host::default());
        let message = |peer: u32| Message { comm: WORLD, peer: (peer % RANKS).into(), tag: 0, bytes: 8 };
        out.send(message(rank + 1));
        out.recv(message(rank + RANKS - 1), message(rank + RANKS - 1));
        out.finish();
    }
    let found = trace.sql(&[], &["SELECT COUNT(*) AS n FROM slice WHERE category = 'mpi'"]);
    assert_eq!(found[0][0]["n"], 2 * RANKS);
}

#[test]
fn a_running_job_is_the_same_when_it_is_read_on_from_the_index() {
    let (churn, dir) = (Churn::build(runtimes()[0]), scratch());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = Churning::start(&churn.command(dir.path(), &trace, 2), dir.path(), 2);
    // The rest of a report grows with the time for which the job has been idle.
    let totals = |index: &str| {
        let ran = run(commtrace().args(["report", "--json"]).arg(&trace.dir).env("COMMTRACE_INDEX", index)).succeeded();
        let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        ["outcome", "calls", "messages", "waits"].map(|field| report[field].clone())
    };
    for rounds in [150_000, 5000, 5000, 5000] {
        job.advance(rounds);
        assert_eq!(totals("on"), totals("off"));
        job.ledger().assert_all_in(&trace.report(), "while it runs");
    }
    let index = files(&trace.dir, &["cindex"]);
    assert!(
        ["report-so-far-1.cindex", "check-so-far-1.cindex"]
            .iter()
            .all(|name| index.iter().any(|it| it.ends_with(name)))
    );
    job.finish();
    assert_eq!(totals("on"), totals("off"));
}
