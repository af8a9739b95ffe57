//! Two hosts: network namespaces joined by a private link, each with its own name and its own disk.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    Mpi,
    background::wait_for,
    namespace::{Namespace, words},
    run,
};

pub const NAMES: [&str; 2] = ["alpha", "beta"];
const ADDRESSES: [&str; 2] = ["192.168.77.1", "192.168.77.2"];

pub struct Cluster {
    pub hosts: [Namespace; 2],
    /// What each host sees as `scratch`.
    pub disks: [PathBuf; 2],
    pub scratch: PathBuf,
    /// Stands in for ssh.
    agent: PathBuf,
}

impl Cluster {
    pub fn new(dir: &Path) -> Self {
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
    pub fn launcher(&self, mpi: Mpi) -> Command {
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
}
