//! Each finding, on a made-up job that has its fault and no other.

use commtrace_synthetic::Host;

use super::{kinds, simulator::Simulator, verdict};
use crate::harness::{Report, Trace, scratch};

const MS: u64 = 1_000_000;

fn report_of(size: usize, steps: usize, mut step: impl FnMut(&mut Simulator, usize)) -> Report {
    let dir = scratch();
    let mut job = Simulator::on_hosts(dir.path(), size, |rank| Host { number: rank / 2, ..Host::default() });
    job.barrier();
    (0..steps).for_each(|number| step(&mut job, number));
    job.finish();
    Trace::at(dir.path()).report()
}

#[test]
fn a_healthy_job_is_told_so() {
    let mut random = fastrand::Rng::with_seed(1);
    let report = report_of(8, 200, |job, _| {
        job.compute(0x100, |_| 10 * MS + random.u64(..MS / 4));
        job.halo(|_| 0);
        job.allreduce();
    });
    assert!(kinds(&report).is_empty() && report.0["healthy"] == true);
    assert!(
        verdict(&report).starts_with("The job is healthy: its ranks spend 99% of the run computing"),
        "{}",
        verdict(&report)
    );
}

#[test]
fn delays_that_move_from_rank_to_rank_are_noise() {
    for size in [2, 4, 32] {
        let mut random = fastrand::Rng::with_seed(2);
        let report = report_of(size, 400, |job, _| {
            let unlucky = random.usize(..size);
            job.compute(0x100, |rank| if rank == unlucky { 15 * MS } else { 10 * MS });
            job.allreduce();
        });
        assert_eq!(kinds(&report), ["noise"], "{}", verdict(&report));
    }
}

#[test]
fn one_hiccup_is_no_straggler() {
    let report = report_of(4, 100, |job, step| {
        job.compute(0x100, |rank| if (rank, step) == (2, 40) { 510 * MS } else { 10 * MS });
        job.allreduce();
    });
    assert_eq!(kinds(&report), ["passing_delay"]);
    assert!(verdict(&report).starts_with("Rank 2 was late once, by 500 ms, but not steadily."), "{}", verdict(&report));
}

#[test]
fn a_straggler_shows_through_noise() {
    let mut random = fastrand::Rng::with_seed(3);
    let report = report_of(16, 400, |job, _| {
        job.compute(0x100, |rank| 10 * MS + random.u64(..4 * MS) + if rank == 11 { 4 * MS } else { 0 });
        job.allreduce();
    });
    assert_eq!((kinds(&report), report.number("/findings/0/ranks/0")), (vec!["straggler"], 11));
}

#[test]
fn many_overloaded_ranks_are_an_imbalance() {
    let mut random = fastrand::Rng::with_seed(4);
    let report = report_of(64, 100, |job, _| {
        job.compute(0x100, |rank| random.u64(..MS) + if rank < 24 { 20 * MS } else { 10 * MS });
        job.allreduce();
    });
    assert_eq!(kinds(&report), ["imbalance"]);
    assert!(verdict(&report).contains("highest on ranks 0-23,"), "{}", verdict(&report));
}

#[test]
fn a_few_overloaded_ranks_that_take_turns_at_being_last_are_an_imbalance() {
    let mut random = fastrand::Rng::with_seed(5);
    let report = report_of(8, 30, |job, _| {
        job.compute(0x100, |rank| random.u64(..MS / 10) + if (1..4).contains(&rank) { 50 * MS } else { 10 * MS });
        job.allreduce();
    });
    assert_eq!(kinds(&report), ["imbalance"]);
    assert!(
        verdict(&report).contains("ranks 1-3,")
            && verdict(&report).ends_with("50% of the run. With an even load, the run would be 50% shorter."),
        "{}",
        verdict(&report)
    );
}

#[test]
fn ranks_that_are_through_early_count_as_idle() {
    let report = report_of(4, 1, |job, _| {
        job.compute(0x100, |rank| if rank == 2 { 800 * MS } else { 0 });
        job.bcast(0);
    });
    assert!(verdict(&report).contains("That costs 75% of the run."), "{}", verdict(&report));
}

#[test]
fn each_finding_has_the_cost_and_the_pace_of_its_own_delays() {
    let late = |job: &mut Simulator, site, delay| {
        job.compute(site, |rank| 10 * MS + if rank == 1 { delay } else { 0 });
        job.allreduce();
    };
    // Of 1,110 ms, 480 go to the steps' delays and 500 to the first.
    let report =
        report_of(4, 13, |job, step| if step == 0 { late(job, 0x100, 500 * MS) } else { late(job, 0x200, 40 * MS) });
    assert_eq!(kinds(&report), ["passing_delay", "straggler"]);
    for (finding, part) in [(0, "45%"), (1, "43%")] {
        assert!(report.0["findings"][finding]["message"].as_str().unwrap().contains(part), "{}", report.0["findings"]);
    }
    let report = report_of(4, 30, |job, step| late(job, 0x100 * (1 + step as u64 % 3), 40 * MS));
    assert!(verdict(&report).contains(", and also at 2 other sites."), "{}", verdict(&report));
    let report = report_of(4, 30, |job, step| late(job, 0x100, if step % 10 == 9 { 300 * MS } else { 0 }));
    assert!(
        verdict(&report).starts_with("Rank 1 is 300 ms late at intervals, 3 times in all,"),
        "{}",
        verdict(&report)
    );
}

#[test]
fn tiny_messages_count_only_where_they_could_have_been_one() {
    let stream = report_of(2, 5000, |job, _| job.message(0, 1));
    assert_eq!(kinds(&stream), ["small_messages"]);
    assert!(
        verdict(&stream).starts_with("Rank 0 sends 4,999 tiny messages of about 8 B to rank 1,"),
        "{}",
        verdict(&stream)
    );
    let ping_pong = report_of(2, 5000, |job, step| job.message(step % 2, 1 - step % 2));
    assert_eq!(kinds(&ping_pong), ["transfer"]);
}

#[test]
fn a_slow_pair_of_hosts_is_named_and_its_ranks_are_no_stragglers() {
    let slow: fn(usize, usize) -> u64 = |from, to| if [(3, 4), (4, 3)].contains(&(from, to)) { 2 * MS } else { 0 };
    for (slowness, expected) in [(slow, &["slow_hosts"][..]), (|_, _| 0, &[])] {
        let report = report_of(8, 100, |job, _| {
            (job.slowness, job.bytes) = (slowness, 1 << 16);
            job.compute(0x100, |_| 4 * MS);
            job.halo(|_| 0);
            job.allreduce();
        });
        assert_eq!(kinds(&report), expected);
        let named = verdict(&report)
            .starts_with("Messages between host1 and host2 are slow: at 64.0 KiB the fastest took 2.00 ms");
        assert_eq!(named, !expected.is_empty(), "{}", verdict(&report));
    }
}

#[test]
fn sends_that_block_are_found_though_no_rank_is_slower() {
    let report = report_of(4, 100, |job, _| {
        job.bytes = 1 << 20;
        for pair in [0, 2] {
            job.ranks[pair + 1].time += 10 * MS;
            job.message(pair, pair + 1);
            job.ranks[pair].time += 10 * MS;
        }
        job.allreduce();
    });
    // The receivers then wait as long for the senders, which is the same loss.
    assert_eq!(kinds(&report), ["blocked_sends"], "{:#}", report.0["findings"]);
    let finding = &report.0["findings"][0];
    assert_eq!((super::number(finding, "time_ns").div_ceil(MS), &finding["ranks"]), (4000, &serde_json::json!([0, 2])));
    assert!(finding["message"].as_str().unwrap().contains("by rendezvous; these have up to 1.00 MiB"), "{finding}");
}

#[test]
fn a_receiver_that_is_slow_anyway_gets_no_advice_to_post_earlier() {
    let report = report_of(2, 100, |job, _| {
        job.bytes = 1 << 20;
        job.compute(0x100, |rank| if rank == 1 { 4 * MS } else { MS });
        job.message(0, 1);
    });
    assert_eq!((kinds(&report), report.number("/findings/0/ranks/0")), (vec!["straggler"], 1));
    assert_eq!(report.number("/findings/0/time_ns"), report.number("/waiting_ns"));
}
