//! One job on two hosts: network namespaces joined by a private link, each with its own name and its own disk.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::harness::{
    Mpi, Report, Trace,
    background::wait_for,
    evidence::{column, files, preloaded, read_report, report_command},
    namespace::{Namespace, words},
    run, runtimes, scratch,
};

const NAMES: [&str; 2] = ["alpha", "beta"];
const ADDRESSES: [&str; 2] = ["192.168.77.1", "192.168.77.2"];

struct Cluster {
    hosts: [Namespace; 2],
    /// What each host sees as `scratch`.
    disks: [PathBuf; 2],
    scratch: PathBuf,
    /// Stands in for ssh.
    agent: PathBuf,
}

impl Cluster {
    fn new(dir: &Path) -> Self {
        let first = Namespace::new();
        let second = first.neighbour();
        first.run(&["ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", &second.pid()]);
        let (hosts, disks, scratch) = ([first, second], NAMES.map(|name| dir.join(name)), dir.join("scratch"));
        fs::create_dir(&scratch).unwrap();
        for (index, host) in hosts.iter().enumerate() {
            fs::create_dir(&disks[index]).unwrap();
            host.run(&["mount", "--bind", disks[index].to_str().unwrap(), scratch.to_str().unwrap()]);
            // UCX finds interfaces there.
            host.run(&["mount", "-t", "sysfs", "sysfs", "/sys"]);
            host.run(&["hostname", NAMES[index]]);
            host.run(&["ip", "address", "add", &format!("{}/24", ADDRESSES[index]), "dev", "wire"]);
            host.run(&["ip", "link", "set", "wire", "up"]);
        }
        for host in &hosts {
            let state = || run(&mut host.enter(&words(&["cat", "/sys/class/net/wire/operstate"]))).stdout;
            wait_for("the link", || (state() == "up\n").then_some(()));
        }
        let agent = dir.join("agent");
        let script = format!(
            r#"#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
if [ "$1" = {} ]; then host={}; else host={}; fi
shift
exec nsenter -m -n -u -t "$host" env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" sh -c "$*"
"#,
            ADDRESSES[1],
            hosts[1].pid(),
            hosts[0].pid()
        );
        fs::write(&agent, script).unwrap();
        fs::set_permissions(&agent, Permissions::from_mode(0o755)).unwrap();
        Self { hosts, disks, scratch, agent }
    }

    /// `mpirun`, for one rank on each host. Arguments added to it name the program.
    fn launcher(&self, mpi: Mpi) -> Command {
        let mut command = words(&["timeout", "--kill-after=5", "120"]);
        command.arg(mpi.tool("mpirun")).env("TMPDIR", &self.scratch);
        if mpi.is_open_mpi() {
            command.args(["--allow-run-as-root", "--bind-to", "none", "--host", &ADDRESSES.join(",")]);
            command.args(["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]);
            command.env("OMPI_MCA_plm_rsh_agent", &self.agent).env("PRTE_MCA_plm_ssh_agent", &self.agent);
        } else {
            command.args(["-iface", "wire", "-hosts", &ADDRESSES.join(","), "-launcher", "rsh", "-launcher-exec"]);
            command.arg(&self.agent).env("UCX_TLS", "tcp,self").env("UCX_NET_DEVICES", "wire");
        }
        command.args(["-n", "2"]);
        command
    }

    /// Runs `numbered.c` with 100 messages through `job`, and reads both hosts' directories as one.
    #[track_caller]
    fn run(&self, job: &mut Command) -> Report {
        assert_eq!(run(&mut self.hosts[0].enter(job.arg("100"))).succeeded().stdout, "5050 bytes\n");
        let dirs = self.disks.each_ref().map(|disk| disk.join("trace"));
        assert_eq!(dirs.each_ref().map(|dir| files(dir, &["ctrace", "cbuf"]).len()), [1, 1]);
        let report = read_report(&mut report_command(&[&dirs[0], &dirs[1]]));
        println!("{}", report.0);
        assert_eq!(column(&report, "attempts", "ranks"), json!([2]));
        assert_eq!((report.matching(), &report.0["complete"]), ([100, 0, 0, 0], &json!(true)));
        // One kernel, so one clock, whatever the hosts are called.
        assert_eq!((report.number("/clock/domains"), report.number("/clock/early_messages")), (1, 0));
        report
    }
}

#[test]
fn a_job_on_two_hosts_reads_as_one() {
    for mpi in runtimes() {
        let dir = scratch();
        let (cluster, program) = (Cluster::new(dir.path()), mpi.compile("survival/numbered.c", &[], dir.path()));
        let trace = Trace::at(cluster.scratch.join("trace"));
        let report = cluster.run(&mut trace.command(&["--no-export"], cluster.launcher(mpi).arg(program)));
        assert_eq!(report.0["hosts"], json!(NAMES), "{mpi:?}");
        assert_eq!(column(&report, "per_rank", "host"), json!(NAMES), "{mpi:?}");
    }
}

/// With only `LD_PRELOAD`, so that nothing but the launcher's own id ties the two together.
#[test]
fn containers_may_share_a_pid_and_a_host_name() {
    for mpi in runtimes() {
        let dir = scratch();
        let (cluster, program) = (Cluster::new(dir.path()), mpi.compile("survival/numbered.c", &[], dir.path()));
        let container = dir.path().join("container.sh");
        let script = r#"exec unshare --uts --pid --fork --mount-proc sh -c 'hostname box && exec "$@"' sh "$@""#;
        fs::write(&container, script).unwrap();
        let mut job = cluster.launcher(mpi);
        let report =
            cluster.run(job.arg("sh").arg(container).args(preloaded(&cluster.scratch.join("trace"), &program)));
        assert_eq!(column(&report, "per_rank", "pid"), json!([1, 1]), "{mpi:?}");
        assert_eq!(report.0["hosts"], json!(["box", "box"]), "{mpi:?}");
    }
}
