//! Ranks on other nodes, which inherit nothing from `run`. A stand-in for ssh starts them on this machine.

use std::{collections::BTreeSet, fs, process::Command};

use tempfile::TempDir;

use super::{RING, assert_ring, library_path};
use crate::harness::{Mpi, Ran, Trace, repository, run, runtimes, scratch};

const HOSTS: [&str; 2] = ["127.0.0.2", "127.0.0.3"];

/// A directory from which `./ring` can be started on two nodes.
struct Cluster {
    mpi: Mpi,
    dir: TempDir,
}

impl Cluster {
    fn all(wanted: impl Fn(Mpi) -> bool) -> impl Iterator<Item = Self> {
        // The standard ABI has the same launcher as MPICH's own.
        runtimes().into_iter().filter(move |&mpi| wanted(mpi) && mpi != Mpi::Mpich5Abi).map(|mpi| {
            let dir = scratch();
            mpi.compile(RING, &[], dir.path());
            fs::copy(repository().join("tests/programs/launch/ssh"), dir.path().join("ssh")).unwrap();
            Self { mpi, dir }
        })
    }

    /// `mpirun` for both nodes, followed by the words of `rest`.
    fn mpirun(&self, rest: &str) -> Vec<String> {
        let (ssh, hosts) = (self.dir.path().join("ssh").display().to_string(), HOSTS.join(","));
        let options = match self.mpi.is_open_mpi() {
            true => ["--allow-run-as-root", "--mca", "plm_rsh_agent", &ssh, "--host", &hosts].to_vec(),
            false => ["-iface", "lo", "-launcher", "ssh", "-launcher-exec", &ssh, "-hosts", &hosts].to_vec(),
        };
        let mpirun = self.mpi.tool("mpirun").display().to_string();
        [mpirun.as_str()].into_iter().chain(options).chain(rest.split(' ')).map(String::from).collect()
    }

    /// The same inside a script, where `run` cannot see it.
    fn script(&self, rest: &str) -> Vec<String> {
        let words: Vec<_> = self.mpirun(rest).iter().map(|word| format!("'{word}'")).collect();
        fs::write(self.dir.path().join("job.sh"), words.join(" ")).unwrap();
        vec!["sh".into(), "job.sh".into()]
    }

    fn trace(&self) -> Trace {
        Trace::at(self.dir.path().join(r#"a "trace"; $HOME, x=1"#))
    }

    fn run(&self, words: &[String], variables: &[(&str, &str)]) -> Ran {
        let mut job = Command::new("timeout");
        job.args(["--kill-after=5", "120"]).args(words).envs(variables.iter().copied()).current_dir(&self.dir);
        let _ = fs::remove_dir_all(self.trace().dir);
        let traced = self.trace().command(&["--no-export", "--job-id", "far away"], &job);
        let mut isolated = Command::new(repository().join("tests/programs/launch/isolated"));
        isolated.current_dir(&self.dir);
        let ran = run(&mut super::wrapping(isolated, &traced)).succeeded();

        let log = self.dir.path().join("hosts");
        assert_eq!(fs::read_to_string(&log).unwrap().lines().collect::<BTreeSet<_>>(), HOSTS.into());
        fs::remove_file(log).unwrap();
        ran
    }

    /// Both ranks got the settings, and `users` followed by our library as their `LD_PRELOAD`.
    #[track_caller]
    fn assert_traced(&self, words: &[String], variables: &[(&str, &str)], users: &str) {
        let ran = self.run(words, variables);
        assert_eq!(ran.stdout, format!("LD_PRELOAD={users}{}\n", library_path()).repeat(2), "{ran:?}");
        assert_ring(&self.trace(), 2);
        assert_eq!(self.trace().report().0["attempts"][0]["job_id"], "far away");
    }
}

#[test]
fn remote_ranks_are_traced_from_a_command_a_script_and_mpmd() {
    for cluster in Cluster::all(|_| true) {
        cluster.assert_traced(&cluster.mpirun("-n 2 ./ring"), &[], "");
        cluster.assert_traced(&cluster.script("-n 1 ./ring : -n 1 ./ring"), &[], "");
        cluster.assert_traced(&cluster.mpirun("-n 2 env LD_PRELOAD=libm.so.6 ./ring"), &[], "libm.so.6:");
    }
}

#[test]
fn open_mpis_own_forwarding_works_beside_ours() {
    for cluster in Cluster::all(Mpi::is_open_mpi) {
        let users = [("LD_PRELOAD", "libm.so.6")];
        cluster.assert_traced(&cluster.script("-x A=1 -n 2 ./ring"), &[], "");
        cluster.assert_traced(&cluster.script("--mca mca_base_env_list A=1 -n 2 ./ring"), &[], "");
        for (list, expected) in [("A=1", ""), ("LD_PRELOAD=libm.so.6", "libm.so.6:")] {
            cluster.assert_traced(&cluster.script("-n 2 ./ring"), &[("OMPI_MCA_mca_base_env_list", list)], expected);
        }
        cluster.assert_traced(&cluster.script("-x LD_PRELOAD -n 2 ./ring"), &users, "libm.so.6:");
        for option in ["-x LD_PRELOAD=libm.so.6", "--mca mca_base_env_list A=1;LD_PRELOAD=libm.so.6"] {
            cluster.assert_traced(&cluster.mpirun(&format!("{option} -n 2 ./ring")), &[], "libm.so.6:");
        }
    }
}

#[test]
fn hydras_filters_let_our_variables_through_and_no_others() {
    for cluster in Cluster::all(|mpi| !mpi.is_open_mpi()) {
        let users = [("LD_PRELOAD", "libm.so.6")];
        for (options, expected) in [
            ("-genvnone", ""),
            ("-envnone", ""),
            ("-envlist PATH,HOME", ""),
            ("-genvlist LD_PRELOAD", "libm.so.6:"),
            ("-genvnone -genv LD_PRELOAD libdl.so.2", "libdl.so.2:"),
            ("-env LD_PRELOAD=libdl.so.2", "libdl.so.2:"),
        ] {
            cluster.assert_traced(&cluster.mpirun(&format!("{options} -n 2 ./ring")), &users, expected);
        }
        cluster.assert_traced(&cluster.mpirun("-n 2 ./ring"), &[("HYDRA_ENV", "none")], "");
    }
}

#[test]
fn a_script_that_drops_the_library_is_told_so() {
    for cluster in Cluster::all(|_| true) {
        fs::write(cluster.dir.path().join("rank.sh"), "LD_PRELOAD=libm.so.6 exec ./ring").unwrap();
        let ran = cluster.run(&cluster.script("-n 2 sh rank.sh"), &[]);
        assert!(ran.stderr.contains("LD_PRELOAD was not forwarded"), "{ran:?}");
    }
}
