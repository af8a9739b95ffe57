//! `commtrace predict`, against made-up jobs that are played again with the change made. `bench/` does that with real ones.

use std::path::Path;

use commtrace_synthetic::{ANY, Host, Message, WORLD};
use serde_json::Value;

use super::{number, simulator::Simulator, verdict};
use crate::harness::{Trace, assert_refused, commtrace, repository, run, scratch};

const MS: u64 = 1_000_000;

pub fn predict(dir: &Path, options: &[&str]) -> Value {
    serde_json::from_str(&run(commtrace().args(["predict", "--json"]).args(options).arg(dir)).succeeded().stdout)
        .unwrap()
}

fn play(dir: &Path, name: &str, size: usize, steps: usize, step: impl Fn(&mut Simulator, usize)) -> (Trace, u64) {
    let trace = Trace::at(dir.join(name));
    std::fs::create_dir(&trace.dir).unwrap();
    let mut job = Simulator::on_hosts(&trace.dir, size, |_| Host::default());
    (0..steps).for_each(|number| step(&mut job, number));
    (trace, job.finish().last().unwrap().2)
}

#[test]
fn behind_the_slowest_rank_stands_the_second_slowest() {
    type Exchange = fn(&mut Simulator);
    let pipeline = |job: &mut Simulator| (1..4).for_each(|rank| job.message(rank - 1, rank));
    let exchanges: [Exchange; 4] = [Simulator::allreduce, |job| job.halo(|_| MS), |job| job.bcast(1), pipeline];
    for (case, exchange) in exchanges.into_iter().enumerate() {
        let dir = scratch();
        let with = |name, work_ms: [u64; 4]| {
            play(dir.path(), name, 4, 20, |job, step| {
                // The trace begins with the first call.
                job.compute(0x100, |rank| if step == 0 { 0 } else { work_ms[rank] * MS });
                exchange(job);
            })
        };
        let (trace, took_ns) = with("run", [10, 40, 20, 10]);
        for (option, changed) in [("--fix-rank=1", [10, 10, 20, 10]), ("--balance", [20; 4])] {
            let found = predict(&trace.dir, &[option]);
            let gain_ns = took_ns - with(option, changed).1;
            assert_eq!(found["replayed_ns"], found["measured_ns"], "case {case}");
            assert_eq!(number(&found, "replayed_ns") - number(&found, "predicted_ns"), gain_ns, "case {case} {option}");
        }
    }
}

#[test]
fn the_table_and_the_verdict_give_the_gain() {
    let dir = scratch();
    let (trace, _) = play(dir.path(), "run", 4, 21, |job, step| {
        job.compute(0x100, |rank| if step == 0 { 0 } else { [10, 40, 30, 10][rank] * MS });
        job.allreduce();
    });
    // The first command leaves the report in the index.
    let (table, report) = (predict(&trace.dir, &[]), trace.report());
    assert_eq!(report.number("/gain_ns"), 200 * MS);
    assert!(verdict(&report).contains("25%"), "{}", verdict(&report));
    let gain_ms =
        |it: &Value| (it["kind"].to_string(), (number(&table, "replayed_ns") - number(it, "predicted_ns")) / MS);
    let gains =
        Vec::from_iter(table["gains"].as_array().unwrap().iter().map(gain_ms).map(|(kind, ms)| format!("{kind} {ms}")));
    assert_eq!(
        [&gains[0], &gains[gains.len() - 2], &gains[gains.len() - 1]],
        [r#""root_cause" 200"#, r#""balance" 350"#, r#""ideal_network" 0"#]
    );
    let [communication, serialisation, transfer] =
        ["communication", "serialisation", "transfer"].map(|it| report.0["efficiency"][it].as_f64().unwrap());
    assert!((communication - serialisation * transfer).abs() < 1e-6 && transfer < 1.0);
}

#[test]
fn latency_costs_once_for_each_message_that_nothing_hides() {
    let dir = scratch();
    let ping_pong = |name, bytes| {
        play(dir.path(), name, 2, 50, |job, step| {
            job.bytes = bytes;
            for rank in 0..2 {
                job.compute(0x100 << rank, |it| if it == rank && step + rank > 0 { MS } else { 0 });
                job.message(rank, 1 - rank);
            }
        })
    };
    let overlapped = play(dir.path(), "overlapped", 4, 50, |job, _| job.halo(|_| MS)).0;
    let (eager, rendezvous) = (ping_pong("eager", 8).0, ping_pong("rendezvous", 1 << 20).0);
    let added_ns = |trace: &Trace| {
        let found = predict(&trace.dir, &["--latency", "+10us"]);
        number(&found, "predicted_ns") - number(&found, "replayed_ns")
    };
    // A rendezvous has a request and an answer before its data.
    assert_eq!([&eager, &rendezvous, &overlapped].map(added_ns), [MS, 3 * MS, 0]);

    let text = run(commtrace().args(["predict", "--latency", "+2 ms"]).arg(&eager.dir)).succeeded().stdout;
    assert!(text.contains("would take 299 ms, which is 202.0% longer"), "{text}");

    let table = predict(&eager.dir, &[]);
    for (row, percent) in table["latency_tolerance"].as_array().unwrap().iter().zip([1, 2, 5]) {
        let expected_ns = number(&table, "replayed_ns") * percent / 100 / 100;
        assert!(number(row, "added_ns").abs_diff(expected_ns) <= expected_ns / 100, "{row}");
    }
}

#[test]
fn a_function_is_sped_up_by_its_samples() {
    // In each of 70 steps rank 0 waits 10 ms for the other's stiff_sources.
    let trace = repository().join("tests/fixtures/version-2-samples");
    let dir = scratch();
    run(std::process::Command::new("cp").arg("-r").arg(trace).arg(dir.path().join("trace"))).succeeded();
    let found = predict(&dir.path().join("trace"), &["--speed-up", "stiff_sources=2x"]);
    let gain_ms = (number(&found, "replayed_ns") - number(&found, "predicted_ns")) / MS;
    assert!((315..=385).contains(&gain_ms), "{found}");
}

#[test]
fn a_work_queue_is_doubted_and_bad_options_are_refused() {
    let dir = scratch();
    let (trace, _) = play(dir.path(), "queue", 3, 60, |job, step| {
        let (worker, end) = (1 + step % 2, |peer| Message { comm: WORLD, peer, tag: 0, bytes: 8 });
        job.compute(0x100, |rank| if rank == worker { MS } else { 0 });
        job.ranks[0].call_ns = job.ranks[worker].time.saturating_sub(job.ranks[0].time) + 300;
        job.ranks[worker].send(end(0));
        job.ranks[0].recv(end(ANY), end(worker as i64));
        job.compute(0x200, |_| 0);
        job.message(0, worker);
    });
    assert!(predict(&trace.dir, &[])["doubts"].to_string().contains("queue of work"), "{}", predict(&trace.dir, &[]));
    for (option, reason) in [
        ("--fix-rank=3", "ranks 0 to 2"),
        ("--latency=soon", "soon"),
        ("--bandwidth=0x", "0x"),
        ("--speed-up=nothing=2x", "nothing"),
    ] {
        assert_refused(commtrace().args(["predict", option]).arg(&trace.dir), reason);
    }
}
