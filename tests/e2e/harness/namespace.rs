//! Private mounts, networks and host names, made without being root.

use std::{fs, path::Path, process::Command};

use super::{background::Background, run};

/// `outer`, with `inner` as its last arguments, and with `inner`'s environment and working directory.
pub fn wrap(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(dir) = inner.get_current_dir() {
        outer.current_dir(dir);
    }
    outer
}

pub fn words(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command
}

/// Mount, network and UTS namespaces, in which the test's user is root. They last until this is dropped.
pub struct Namespace {
    holder: Background,
}

impl Namespace {
    pub fn new() -> Self {
        Self::hold(words(&["unshare", "--map-root-user"]))
    }

    /// Another set with the same root, so that a link can join the two networks.
    pub fn neighbour(&self) -> Self {
        Self::hold(self.enter(&words(&["unshare"])))
    }

    fn hold(mut unshare: Command) -> Self {
        let mut holder = Background::start(unshare.args(["--mount", "--net", "--uts", "cat"]));
        let name = format!("/proc/{}/comm", holder.pid());
        holder.wait_for("new namespaces", || (fs::read_to_string(&name).ok()? == "cat\n").then_some(()));
        let namespace = Self { holder };
        namespace.run(&["ip", "link", "set", "lo", "up"]);
        namespace
    }

    /// The process by which `nsenter` and `ip` name these namespaces.
    pub fn pid(&self) -> String {
        self.holder.pid().to_string()
    }

    pub fn enter(&self, command: &Command) -> Command {
        let pid = self.pid();
        wrap(words(&["nsenter", "--preserve-credentials", "-U", "-m", "-n", "-u", "-t", &pid, "--"]), command)
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        run(&mut self.enter(&words(command))).succeeded();
    }

    /// Creates `dir`, and mounts on it a file system that cannot be seen from outside.
    pub fn mount_tmpfs(&self, dir: &Path, options: &str) {
        fs::create_dir_all(dir).unwrap();
        self.run(&["mount", "-t", "tmpfs", "-o", options, "tmpfs", dir.to_str().unwrap()]);
    }
}
