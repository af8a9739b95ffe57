//! Offsets and drifts that are planted in a trace are found again.

use std::path::Path;

use commtrace_analyzer::{Job, Report, Trace};
use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use proptest::{collection::vec, prelude::*};

const FASTEST_NS: u64 = 2_000;
const STEP_NS: u64 = 500_000_000;
const STEPS: u64 = 200;

fn hosts() -> impl Strategy<Value = Vec<Host>> {
    let clock = (-1_000_000_000..=1_000_000_000i64, -100e-6..=100e-6);
    vec(clock, 2..7).prop_map(|clocks| {
        (0..).zip(clocks).map(|(number, (offset_ns, drift))| Host { number, offset_ns, drift }).collect()
    })
}

/// One rank per host. At each step every listed pair passes a message, which takes `FASTEST_NS` or more.
fn report_of(hosts: &[Host], seed: u64, pairs: &[(usize, usize)]) -> Report {
    let mut random = fastrand::Rng::with_seed(seed);
    with_ranks(hosts, |writers| {
        for step in 0..STEPS {
            for (turn, &(from, to)) in (0..).zip(pairs) {
                let (sent, message) = (step * STEP_NS + turn * 1_000_000, |peer: usize| Message {
                    comm: WORLD,
                    peer: peer as i64,
                    tag: 0,
                    bytes: 8,
                });
                let delay = if random.u32(..3) == 0 { random.u64(..100) } else { random.u64(..500_000) };
                (writers[from].time, writers[from].call_ns) = (sent, 100);
                writers[from].send(message(to));
                (writers[to].time, writers[to].call_ns) = (sent, FASTEST_NS + delay);
                writers[to].recv(message(from), message(from));
            }
        }
    })
}

fn with_ranks(hosts: &[Host], write: impl FnOnce(&mut [RankWriter])) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let mut writers: Vec<_> =
        hosts.iter().map(|&host| RankWriter::create(dir.path(), host.number, hosts.len() as u32, host)).collect();
    write(&mut writers);
    writers.into_iter().for_each(RankWriter::finish);
    read(dir.path())
}

fn read(dir: &Path) -> Report {
    Report::of(&Job::load(Trace::open(&[dir.into()]).unwrap(), None, &|_, _| {}).unwrap(), &|_, _| {})
}

/// The most by which any corrected clock differs from the first, at the start or the end of the run.
fn worst_error_ns(hosts: &[Host], report: &Report) -> f64 {
    // The job's time starts at the earliest reading of any clock, which the corrections are counted from.
    let first_reading = report.attempts[0].start_unix_ns as i128 - 1_800_000_000_000_000_000 - (1 << 40) + 1000;
    let corrected = |index: usize, time: f64| {
        let (host, correction) = (hosts[index], &report.clock.corrections[index]);
        let reading = time + host.offset_ns as f64 + host.drift * time - first_reading as f64;
        reading + correction.offset_ns as f64 + correction.drift_ppm * 1e-6 * reading
    };
    let errors = (0..hosts.len()).flat_map(|index| {
        [0.0, (STEPS * STEP_NS) as f64].map(|time| (corrected(index, time) - corrected(0, time)).abs())
    });
    errors.fold(0.0, f64::max)
}

#[test]
fn drifts_along_a_chain_of_hosts_compound() {
    let hosts = Vec::from_iter((0..).zip([-100e-6, 100e-6, -100e-6]).map(|(number, drift)| Host {
        number,
        offset_ns: 0,
        drift,
    }));
    let report = report_of(&hosts, 1, &[(0, 1), (1, 0), (1, 2), (2, 1)]);
    // The fastest messages of the two directions differ by less than 100 ns.
    assert!(worst_error_ns(&hosts, &report) <= 200.0, "{}", worst_error_ns(&hosts, &report));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn two_way_traffic_gives_offsets_within_the_fastest_latency(hosts in hosts(), seed: u64) {
        let pairs: Vec<_> = (1..hosts.len()).flat_map(|host| [(host / 2, host), (host, host / 2)]).collect();
        let report = report_of(&hosts, seed, &pairs);
        prop_assert_eq!((report.messages["mpi"].matched, report.clock.early_messages), (STEPS * pairs.len() as u64, 0));
        prop_assert!(worst_error_ns(&hosts, &report) <= FASTEST_NS as f64, "{}", worst_error_ns(&hosts, &report));
        prop_assert!((FASTEST_NS / 2..4 * FASTEST_NS).contains(&report.clock.uncertainty_ns.unwrap()));
    }

    #[test]
    fn nothing_arrives_early_in_a_one_way_ring(hosts in hosts(), seed: u64) {
        let pairs: Vec<_> = (0..hosts.len()).map(|host| (host, (host + 1) % hosts.len())).collect();
        prop_assert_eq!(report_of(&hosts, seed, &pairs).clock.early_messages, 0);
    }

    #[test]
    fn nothing_arrives_early_in_any_pattern(hosts in hosts(), seed: u64, pairs in vec((0..6usize, 0..6usize), 1..12)) {
        let pairs: Vec<_> = pairs.into_iter().map(|(from, to)| (from % hosts.len(), to % hosts.len())).filter(|(from, to)| from != to).collect();
        prop_assert_eq!(report_of(&hosts, seed, &pairs).clock.early_messages, 0);
    }

    #[test]
    fn a_pipeline_admits_that_it_cannot_bound_its_clocks(hosts in hosts(), seed: u64) {
        let report = report_of(&hosts, seed, &(1..hosts.len()).map(|host| (host - 1, host)).collect::<Vec<_>>());
        prop_assert_eq!((report.clock.early_messages, report.clock.uncertainty_ns), (0, None));
    }

    /// A broadcast's root, and every member of an empty allreduce, leave long before the others enter.
    #[test]
    fn only_collectives_that_wait_for_all_align_clocks(hosts in hosts()) {
        let report = with_ranks(&hosts, |writers| {
            for step in 0..STEPS {
                for (rank, writer) in (0..).zip(writers.iter_mut()) {
                    (writer.time, writer.call_ns) = (step * STEP_NS, FASTEST_NS);
                    writer.allreduce(WORLD, 8);
                    writer.time += rank * 1_000_000;
                    writer.bcast(WORLD, 8, 0);
                    writer.allreduce(WORLD, 0);
                }
            }
        });
        prop_assert!(worst_error_ns(&hosts, &report) <= FASTEST_NS as f64, "{}", worst_error_ns(&hosts, &report));
    }
}
