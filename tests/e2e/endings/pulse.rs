//! The pulse costs an idle job no room, and no program notices its thread.

use super::{ENDINGS, Watched, with_exec};
use crate::harness::{Trace, evidence::files, run, runtimes, scratch};

#[test]
fn programs_that_fork_wait_for_signals_or_end_their_first_thread_behave_as_untraced() {
    for (mpi, storage) in runtimes().into_iter().zip(["local", "network"]) {
        let dir = scratch();
        let program = mpi.compile("endings/threads.c", &[], dir.path());
        for (name, output) in [("fork", "forked\n"), ("sigwait", "signal 1\n"), ("pthread_exit", "last thread\n")] {
            let (trace, mut job) = (Trace::at(dir.path().join(name)), mpi.launch(1, &program));
            job.arg(name).env("COMMTRACE_STORAGE", storage);
            let [untraced, traced] = [run(&mut job), trace.record(&job)].map(|ran| (ran.code, ran.stdout));
            assert_eq!([&untraced, &traced], [&(0, output.into()); 2], "{name} on {mpi:?}");
            assert_eq!(trace.report().0["outcome"], "finished", "{name} on {mpi:?}");
        }
    }
}

#[test]
fn an_idle_jobs_trace_hardly_grows() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let program = mpi.compile(ENDINGS, &[], dir.path());
    for storage in ["local", "network"] {
        let trace = dir.path().join(storage);
        let mut job = with_exec(mpi.launcher(), 1, &trace);
        let mut job = Watched::start(job.arg(&program).arg("asleep").env("COMMTRACE_STORAGE", storage), &trace);
        let sizes = [2, 5].map(|seconds| {
            job.wait_until("its sleep", |it| {
                it["ranks"][0]["call"] == "MPI_Barrier"
                    && it["ranks"][0]["for_ns"].as_u64() > Some(seconds * super::SECOND)
            });
            files(&trace, &["ctrace", "cbuf"]).iter().map(|it| it.metadata().unwrap().len()).sum::<u64>()
        });
        // The sample of its sleep is written each time that the sleep has doubled, which is at most twice here.
        assert!(sizes[1] - sizes[0] < 400, "{storage}: {sizes:?}");
        job.kill();
    }
}
