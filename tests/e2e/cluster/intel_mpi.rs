//! Intel MPI, from Intel's wheels.

use std::process::Command;

use crate::harness::{Recording, cache::compile_into, namespace::words, repository, standin::tools};

fn launch(ranks: &str) -> Command {
    let (root, mut job) = (tools().join("intel-mpi"), words(&["timeout", "--kill-after=5", "120"]));
    job.arg(root.join("bin/mpiexec.hydra")).args(["-hosts", "127.0.0.1", "-bootstrap", "fork", "-n", ranks]);
    job.envs([("I_MPI_FABRICS", "shm"), ("I_MPI_HYDRA_IFACE", "lo")]).env("I_MPI_ROOT", &root);
    job.env("LD_LIBRARY_PATH", root.join("lib")).env("PATH", format!("{}/bin:/usr/bin:/bin", root.display()));
    job
}

#[test]
#[ignore = "it needs Intel MPI; scripts/test-extended runs it"]
fn a_ring_and_intels_own_benchmark_are_recorded() {
    let root = tools().join("intel-mpi");
    let ring = Recording::of_job("ring".into(), |dir| {
        let (source, mut gcc) = (repository().join("tests/programs/launch/ring.c"), Command::new("gcc"));
        gcc.arg("-g").arg(&source).arg("-I").arg(root.join("include")).arg(root.join("lib/libmpi.so.12"));
        let mut job = launch("3");
        job.arg(compile_into(&mut gcc, &source, dir));
        job
    });
    assert!(ring.report.0["runtime"].as_str().unwrap().contains("Intel"), "{}", ring.report.0["runtime"]);
    ring.assert_functions(&[("MPI_Sendrecv", 3, 24)]);
    ring.assert_pairs(&[[0, 1, 1, 4], [1, 2, 1, 4], [2, 0, 1, 4]]);

    let benchmark = Recording::of_job("IMB".into(), |_| {
        let mut job = launch("2");
        job.arg(root.join("bin/IMB-MPI1")).args(["-msglog", "3:4", "-iter", "100", "PingPong", "Allreduce"]);
        job
    });
    // A hundred round trips for each of three sizes, besides those that warm up.
    let [matched, left @ ..] = benchmark.report.matching();
    assert!(matched >= 600 && left == [0; 3], "{matched} {left:?}");
}
