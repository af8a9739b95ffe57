//! Real PyTorch on the CPU. Each job has a network of its own, so that fixed ports do not collide.

mod beneath;
mod calls;
mod cases;
mod launches;
mod unknown;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::{
    conda_root,
    namespace::{words, wrap},
    repository,
    standin::tools,
};

/// The Python that has the usual version of PyTorch, and transformers.
fn python() -> PathBuf {
    tools().join("torch/bin/python")
}

fn newest_python() -> PathBuf {
    tools().join("torch-newest/bin/python")
}

/// In the extended suite, those with the oldest and the newest version that are supported.
fn pythons() -> Vec<PathBuf> {
    conda_root().map_or_else(|| vec![python()], |root| vec![root.join("torch-oldest/bin/python"), newest_python()])
}

fn program(name: &str) -> PathBuf {
    repository().join("tests/programs/torch").join(name)
}

const ENVIRONMENT: [(&str, &str); 3] =
    [("GLOO_SOCKET_IFNAME", "lo"), ("OMP_NUM_THREADS", "1"), ("PYTHONDONTWRITEBYTECODE", "1")];

/// Arguments that are added to it go to `command`.
fn isolated(command: &Command) -> Command {
    let mut outer = words(&["timeout", "--kill-after=10", "200", "unshare", "--map-root-user", "--net"]);
    outer.args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).envs(ENVIRONMENT);
    wrap(outer, command)
}

fn torchrun(python: &Path, name: &str) -> Command {
    let options = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1";
    isolated(Command::new(python).args(options.split(' ')).arg(program(name)))
}
