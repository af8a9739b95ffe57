//! A real Slurm cluster of two nodes, `n1` and `n2`, in namespaces of its own.
//!
//! Both nodes share this kernel and a host name. Open MPI needs `srun --mpi=pmix`, and MPICH `--mpi=pmi2`.

use std::{fs, process::Command};

use tempfile::TempDir;

use super::{
    background::Background,
    namespace::{Namespace, words, wrap},
    repository, scratch,
};

/// As root, the daemons would change their groups, which a user namespace forbids. Every system has a user 1.
const AS_USER: [&str; 3] = ["unshare", "--map-user=1", "--map-group=1"];

/// Its daemons and jobs end when it is dropped.
pub struct Slurm {
    daemons: Background,
    namespace: Namespace,
    dir: TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        let (namespace, dir) = (Namespace::new(), scratch());
        // Without an address besides 127.0.0.1, the resolver gives Slurm none.
        namespace.run(&["ip", "address", "add", "127.0.0.2/8", "dev", "lo"]);
        // Open MPI 5's daemons need an interface besides loopback. This one leads nowhere.
        let link = "ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near";
        namespace.run(&["sh", "-ec", &format!("{link}; ip link set near up; ip link set far up")]);
        namespace.run(&["hostname", "localhost"]);
        let mut cluster = words(&["unshare", "--pid", "--kill-child", "--mount-proc"]);
        cluster.args(AS_USER).arg(repository().join("tests/programs/launch/slurm")).arg(dir.path());
        let mut daemons = Background::start(&mut namespace.enter(&cluster));
        daemons.wait_for("Slurm's nodes", || fs::metadata(dir.path().join("ready")).ok());
        Self { daemons, namespace, dir }
    }

    /// `command` on the login node, under a timeout, and with what keeps MPI on loopback.
    pub fn login(&self, command: &Command) -> Command {
        let mut login = words(&AS_USER);
        // Entering a mount namespace leaves the working directory.
        login.args(["env", "--chdir"]).arg(command.get_current_dir().unwrap_or(self.dir.path()));
        login.args(["timeout", "--kill-after=5", "120"]).env("SLURM_CONF", self.dir.path().join("slurm.conf"));
        login.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,tcp"), ("UCX_NET_DEVICES", "lo")]);
        login.envs([("OMPI_MCA_btl_tcp_if_include", "lo")]);
        self.namespace.enter(&wrap(login, command))
    }
}

impl Drop for Slurm {
    /// The cluster ends with its input. `unshare` would not pass a signal on.
    fn drop(&mut self) {
        self.daemons.finish();
    }
}
