//! The rank at fault is on another host, in a PID namespace of its own.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use super::{ENDINGS, Expected, SECOND, status, text_of};
use crate::harness::{
    Mpi,
    background::{Background, wait_for},
    cluster::Cluster,
    evidence::{files, preloaded},
    run, runtimes, scratch,
};

struct Job {
    launcher: Background,
    /// Both hosts see it.
    trace: PathBuf,
    /// Once it is there, every rank is killed.
    end: PathBuf,
}

impl Job {
    fn start(cluster: &Cluster, mpi: Mpi, dir: &std::path::Path, name: &str, storage: &str) -> Self {
        let (trace, end, container) = (dir.join(name), dir.join(format!("{name}.end")), dir.join("container.sh"));
        // Its first process is not the rank, which could not be stopped or killed from inside.
        let script = r#"exec unshare --pid --fork --kill-child --mount-proc sh -c 'end=$1; shift; "$@" &
            until [ -e "$end" ]; do sleep 0.05; done; exit 137' sh "$@""#;
        fs::write(&container, script).unwrap();
        let mut job = cluster.launcher(mpi);
        job.arg("sh").arg(container).arg(&end).args(["env", &format!("COMMTRACE_STORAGE={storage}")]);
        job.args(preloaded(&trace, &mpi.compile(ENDINGS, &[], dir))).arg(name);
        Self { launcher: Background::start(&mut cluster.hosts[0].enter(&job)), trace, end }
    }

    fn wait_until(&mut self, is_there: impl Fn(&Value) -> bool) {
        let trace = self.trace.clone();
        self.launcher.wait_for("the job", || {
            std::thread::sleep(std::time::Duration::from_millis(150));
            status(&trace)
                .filter(|it| it["ranks"][1]["call"].as_str().is_some_and(|it| !it.contains("Init")) && is_there(it))
        });
    }

    fn kill(&mut self) {
        fs::write(&self.end, "").unwrap();
        self.launcher.end_after(std::time::Duration::from_secs(3));
        let is_dead = |it: &Value| it["ranks"].as_array().unwrap().iter().all(|it| it["running"] == false);
        wait_for("the ranks' end", || status(&self.trace).filter(is_dead));
    }
}

fn on_two_hosts(mpi: Mpi, storage: &str) {
    let dir = scratch();
    let cluster = Cluster::new(dir.path());
    for (name, kind, culprits) in [
        ("asleep", "missing_rank", &[1][..]),
        ("frozen", "stalled_rank", &[1]),
        ("stopped", "stalled_rank", &[1]),
        ("heartbeat", "deadlock", &[0, 1]),
        ("slow_polls", "deadlock", &[0, 1]),
    ] {
        let (mut job, expected) = (
            Job::start(&cluster, mpi, dir.path(), name, storage),
            Expected { outcome: "hung", error: Some((kind, culprits)) },
        );
        job.wait_until(|it| it["outcome"] == "hung" && it["stalled_ns"].as_u64() > Some(5 * SECOND));
        expected.assert(&job.trace, &format!("{name}, live"));
        job.kill();
        expected.assert(&job.trace, &format!("{name}, dead"));
    }
}

#[test]
fn on_open_mpi() {
    on_two_hosts(runtimes()[0], "local");
}

#[test]
#[ignore = "the rest of the table; scripts/test-endings runs it"]
fn on_mpich_and_with_the_other_disks() {
    on_two_hosts(runtimes()[0], "network");
    on_two_hosts(runtimes()[1], "local");
    on_two_hosts(runtimes()[1], "network");
}

/// A copy that is taken early stands for what had arrived of one host when its file server was lost.
#[test]
fn a_host_whose_files_stop_arriving_is_not_blamed() {
    for storage in ["local", "network"] {
        let dir = scratch();
        let cluster = Cluster::new(dir.path());
        let (mut job, arrived) =
            (Job::start(&cluster, runtimes()[0], dir.path(), "steps", storage), dir.path().join("arrived"));
        fs::create_dir(&arrived).unwrap();
        let copy = |job: &Job, host: &str| {
            let mut own = files(&job.trace, &["ctrace", "cbuf"]);
            own.retain(|it| it.file_name().unwrap().to_string_lossy().starts_with(host));
            run(Command::new("cp").args(own).arg(&arrived)).succeeded();
        };
        let duration = |dir| crate::harness::Trace::at(dir).report().number("/duration_ns");
        let trace = job.trace.clone();
        job.wait_until(|_| duration(&trace) > 3 * SECOND);
        copy(&job, "beta");
        let then = duration(&trace);
        job.wait_until(|_| duration(&trace) > then + 6 * SECOND);
        copy(&job, "alpha");
        job.kill();
        wait_for("the last pulse to age", || status(&arrived).filter(|it| it["outcome"] != "running"));
        Expected { outcome: "killed", error: None }.assert(&arrived, storage);
        assert!(text_of("check", &arrived).contains("The trace of rank 1 ends early"), "{storage}");
    }
}
