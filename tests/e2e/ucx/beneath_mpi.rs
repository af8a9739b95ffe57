//! MPI calls open up into the UCX messages that they become.

use super::{fates, findings};
use crate::harness::{Mpi, Recording, runtimes, ucx};

fn record(
    mpi: Mpi,
    ranks: u64,
    prepare: impl FnOnce(&mut std::process::Command) -> &mut std::process::Command,
) -> Recording {
    Recording::of_job(format!("collectives.c on {mpi:?}"), |dir| {
        let mut job = mpi.launch(ranks as usize, mpi.compile("ucx/collectives.c", &[], dir));
        prepare(&mut job);
        job
    })
}

#[test]
fn every_pattern_is_nested_and_all_that_is_sent_arrives() {
    for mpi in runtimes().into_iter().filter(|&mpi| mpi != Mpi::Mpich5Abi) {
        for transports in ["tcp,self", "sm,self"] {
            // See `Mpi::launcher`.
            let ranks = if (mpi, transports) == (Mpi::Mpich4, "tcp,self") { 2 } else { 3 };
            let (others, pairs_of_ranks) = (ranks - 1, ranks * (ranks - 1));
            let job = record(mpi, ranks, |job| ucx::use_ucx(job).env("UCX_TLS", transports));
            let (report, timeline, label) = (&job.report, job.timeline(), format!("{} over {transports}", job.label));
            let pairs = report.pairs_of("ucx");
            let [messages, bytes] = [2, 3].map(|field| pairs.iter().map(|pair| pair[field]).sum::<u64>());
            assert_eq!(fates(report), [messages, 0, 0, 0, 0], "{label}");
            assert_eq!(timeline.ucx_arrows.len() as u64, messages, "{label}");
            for counter in ["UCX Comm Send", "UCX Comm Recv"] {
                let totals = (0..ranks).map(|rank| timeline.counters[&(rank, counter.into())].last().unwrap());
                assert_eq!(totals.sum::<u64>(), bytes, "{label}: {counter}");
            }
            // Each call of each rank is the program's own, and what it moves is beneath it.
            assert_eq!(report.number("/calls"), ranks * 10 + 2, "{label}");
            assert!(timeline.category("ucx").all(|call| call.depth > 0), "{label}");
            let sent_within = |name: &str, nth: usize| -> u64 {
                let calls = (0..ranks).filter_map(|rank| {
                    timeline.category("mpi").filter(|call| call.rank == rank && call.name == name).nth(nth)
                });
                let is_within = |call: &crate::harness::Slice, send: &crate::harness::Slice| {
                    send.rank == call.rank && (call.begin..call.end).contains(&send.begin)
                };
                let arrows =
                    calls.flat_map(|call| timeline.ucx_arrows.iter().filter(move |(send, _)| is_within(call, send)));
                arrows.filter(|(send, message)| send.rank != message.rank).map(|(send, _)| send.number("bytes")).sum()
            };
            assert_eq!(
                [sent_within("MPI_Alltoall", 0), sent_within("MPI_Send", 0)],
                [pairs_of_ranks * 1000, 60_000],
                "{label}"
            );
            // No algorithm moves less than what each rank lacks.
            let least = [
                ("MPI_Allgather", 0, pairs_of_ranks * 2000),
                ("MPI_Allreduce", 0, 2 * others * 3000),
                ("MPI_Scatter", 0, others * 4000),
            ];
            let broadcasts =
                [("MPI_Gather", 0, others * 5000), ("MPI_Bcast", 0, others * 1024), ("MPI_Bcast", 1, others * 4096)];
            for (name, nth, least) in least.into_iter().chain(broadcasts).chain([("MPI_Bcast", 2, others * 16384)]) {
                assert!(
                    (least..=2 * least).contains(&sent_within(name, nth)),
                    "{label}: {name} {}",
                    sent_within(name, nth)
                );
            }
            assert_eq!(
                findings(report),
                if transports == "tcp,self" { &["tcp_within_host"][..] } else { &[] },
                "{label}"
            );
        }
    }
}

#[test]
fn ucx_that_carries_nothing_is_pointed_out_with_the_setting_that_changes_it() {
    for mpi in runtimes() {
        let report = record(mpi, 3, |job| job).report;
        let setting = match mpi {
            // Debian's Open MPI does not start UCX, and its MPICH always uses it.
            Mpi::OpenMpi4 | Mpi::Mpich4 => None,
            Mpi::OpenMpi5 => Some("OMPI_MCA_pml=ucx"),
            Mpi::Mpich5 | Mpi::Mpich5Abi => Some("MPIR_CVAR_NOLOCAL=1"),
        };
        assert_eq!(findings(&report), Vec::from_iter(setting.map(|_| "ucx_idle")), "{mpi:?}");
        assert!(setting.is_none_or(|setting| report.0["findings"].to_string().contains(setting)), "{mpi:?}");
    }
}

#[test]
fn layers_can_be_chosen() {
    let mpi = ucx::open_mpi();
    let layers = |list: &'static str| {
        let report = record(mpi, 3, |job| ucx::use_ucx(job).env("COMMTRACE_LAYERS", list)).report;
        let rows =
            report.0["functions"].as_array().unwrap().iter().map(|row| row["layer"].as_str().unwrap().to_owned());
        assert_eq!(report.number("/ranks"), 3);
        rows.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(",")
    };
    for list in ["mpi", "ucx", "mpi,uct"] {
        assert_eq!(layers(list), list);
    }
}
