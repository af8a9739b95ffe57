//! LAMMPS, against Open MPI's own count of its messages.

use super::monitoring::{monitor, monitored_pairs};
use crate::{
    harness::{Mpi, Recording, Report, Trace, commtrace, otf2, run, runtimes_with, scratch},
    waiting::prediction::predict,
};

fn lammps(mpi: Mpi, ranks: usize, example: &str) -> Recording {
    let job = Recording::of_job(format!("{example} with {ranks} ranks on {mpi:?}"), |dir| {
        // Later steps of in.balance are chaotic, and now and then an atom leaves the box, which is an error.
        let input = std::fs::read_to_string(format!("/usr/share/lammps/examples/{example}")).unwrap();
        std::fs::write(dir.join("input"), input.replace("run\t\t10000", "run 1000")).unwrap();
        let mut job = mpi.launch_packaged(ranks, "lmp");
        job.arg("-in").arg(dir.join("input")).env("OMP_NUM_THREADS", "1");
        monitor(&mut job);
        job
    });
    job.assert_pairs(&monitored_pairs(&job));
    assert_steps(&job.stdout, &job.report);
    job
}

#[track_caller]
fn assert_steps(stdout: &str, report: &Report) {
    // "Loop time of 0.4 on 2 procs for 250 steps with 4000 atoms"
    let loops = stdout.lines().filter(|line| line.starts_with("Loop time of"));
    let steps: u64 = loops.map(|line| line.split(' ').nth(8).unwrap().parse::<u64>().unwrap()).sum();
    let found = &report.0["steps"];
    assert!(found["count"].as_u64().is_some_and(|it| it.abs_diff(steps) <= steps / 100), "{steps}: {found}");
}

/// Their steps lack some messages, or rebuild lists at irregular times. The last is too long to be read whole for its loop.
#[test]
fn irregular_steps_are_counted() {
    let mpi = runtimes_with(Mpi::is_open_mpi)[0];
    for example in ["granregion/in.granregion.box", "deposit/in.deposit.atom", "nemd/in.nemd"] {
        let (dir, mut job) = (scratch(), mpi.launch_packaged(2, "lmp"));
        job.args(["-in", &format!("/usr/share/lammps/examples/{example}")]).env("OMP_NUM_THREADS", "1");
        let trace = Trace::at(dir.path().join("trace"));
        assert_steps(&trace.record(job.current_dir(dir.path())).succeeded().stdout, &trace.report());
    }
}

#[test]
fn melt_on_two_ranks_has_an_arrow_for_each_of_its_2112_messages() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = lammps(mpi, 2, "melt/in.melt");
        let sent = [30_074_996, 30_072_412];
        job.assert_pairs(&[[0, 1, 1056, sent[0]], [1, 0, 1056, sent[1]]]);

        let archive = otf2::read(&job.trace, &[]);
        assert_eq!(archive["pairs"], serde_json::json!([[0, 1, 1056, sent[0]], [1, 0, 1056, sent[1]]]));
        // Each of these steps has two exchanges forwards and two backwards.
        let part = otf2::read(&job.trace, &["--steps", "101-110"]);
        assert_eq!([&part["pairs"][0][2], &part["pairs"][1][2]], [40; 2]);

        let replay = predict(&job.trace.dir, &[]);
        let [measured_ns, replayed_ns] = ["measured_ns", "replayed_ns"].map(|it| replay[it].as_u64().unwrap());
        assert!(measured_ns.abs_diff(replayed_ns) < measured_ns / 30, "{replay}");

        // Compressing each chunk as it is gives over 6 bytes for each call.
        let pack = Trace::at(job.trace.dir.with_extension("ctpack"));
        run(commtrace().arg("pack").arg(&job.trace.dir).arg("-o").arg(&pack.dir)).succeeded();
        assert!(
            pack.dir.metadata().unwrap().len() < 11 * job.report.number("/calls") / 2
                && pack.report().0 == job.report.0
        );

        let timeline = job.timeline();
        assert_eq!(timeline.arrows.len(), 2112);
        assert_eq!(timeline.category("mpi").count() as u64, job.report.number("/calls"));
        for (rank, peer) in [(0, 1), (1, 0)] {
            let arrows: Vec<_> = timeline.arrows.iter().filter(|arrow| arrow.send.rank == rank).collect();
            for arrow in &arrows {
                assert_eq!(arrow.receive.rank, peer);
                assert!(["MPI_Send", "MPI_Sendrecv"].contains(&arrow.send.name.as_str()), "{arrow:?}");
                assert!(["MPI_Wait", "MPI_Sendrecv"].contains(&arrow.receive.name.as_str()), "{arrow:?}");
            }
            let bytes = sent[rank as usize];
            assert_eq!(arrows.iter().map(|arrow| arrow.send.number("bytes")).sum::<u64>(), bytes);
            for (rank, counter) in [(rank, "MPI Comm Send"), (peer, "MPI Comm Recv")] {
                let values = &timeline.counters[&(rank, counter.to_owned())];
                assert!(values.is_sorted(), "{counter} of rank {rank} falls");
                assert_eq!(values.last(), Some(&bytes), "{counter} of rank {rank}");
            }
        }
    }
}

#[test]
fn other_inputs_and_rank_counts() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        // The last one balances its load, and so has irregular messages and wildcard receives.
        for (ranks, example) in [(3, "melt/in.melt"), (4, "min/in.min"), (4, "balance/in.balance")] {
            lammps(mpi, ranks, example);
        }
    }
}

#[test]
fn twelve_ranks_are_in_numeric_order() {
    let order = "
        SELECT rank.name, EXTRACT_ARG(parent.source_arg_set_id, 'child_ordering') AS ordering
        FROM track AS rank JOIN track AS parent ON parent.id = rank.parent_id WHERE parent.name = 'Ranks'
        ORDER BY EXTRACT_ARG(rank.source_arg_set_id, 'sibling_order_rank'), rank.name";
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = lammps(mpi, 12, "melt/in.melt");
        let host = job.report.0["hosts"][0].as_str().unwrap();
        let expected =
            (0..12).map(|rank| serde_json::json!({"name": format!("Rank {rank} ({host})"), "ordering": "explicit"}));
        assert_eq!(job.trace.sql(&[], &[order])[0], expected.collect::<Vec<_>>());
    }
}
