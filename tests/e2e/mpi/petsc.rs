//! PETSc's linear solvers, which count their own iterations.

use crate::harness::{Mpi, Trace, findings::Findings, scratch};

#[test]
fn a_solvers_iterations_are_the_steps_and_it_gets_no_error() {
    // Debian built PETSc with this one.
    let (mpi, dir) = (Mpi::OpenMpi4, scratch());
    let program = mpi.compile("mpi/petsc.c", &["-I/usr/include/petsc", "-lpetsc_real"], dir.path());
    for (method, ranks) in [("cg", 2), ("gmres", 2), ("bcgs", 3)] {
        let (trace, mut job) = (Trace::at(dir.path().join(method)), mpi.launch(ranks, &program));
        job.args(["-ksp_type", method, "-pc_type", "jacobi", "-ksp_rtol", "1e-8"]).env("OMP_NUM_THREADS", "1");
        let iterations: u64 = trace.record(&job).succeeded().stdout.trim().parse().unwrap();
        let steps = trace.report().number("/steps/count");
        assert!(
            iterations >= 100 && 100 * steps.abs_diff(iterations) <= iterations,
            "{method}: {steps} of {iterations}"
        );
        let findings = Findings::of(&trace.dir);
        assert_eq!(findings.errors().count(), 0, "{method}: {}", findings.0);
    }
}
