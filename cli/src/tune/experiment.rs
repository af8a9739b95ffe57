//! Starts the two processes of a ping-pong, and collects their times.

use std::{
    ffi::OsString,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::worker::{Case, Line, MARK, Measured, Plan, Settings, Setup};

pub struct Bench {
    pub library: PathBuf,
    pub setup: Setup,
    /// What comes before a worker's command. It may be empty.
    pub launcher: Vec<OsString>,
    pub rounds: usize,
}

struct Started {
    child: Child,
    /// What it prints for us. A thread reads on whether or not we wait, so that it never blocks on its output.
    lines: Receiver<String>,
}

impl Started {
    fn next_line(&mut self) -> Result<Line> {
        let Ok(json) = self.lines.recv() else { bail!("the ping-pong ended with no result ({})", self.child.wait()?) };
        match serde_json::from_str(&json)? {
            Line::Failed(reason) => bail!(reason),
            line => Ok(line),
        }
    }
}

impl Drop for Started {
    /// A launcher that is asked to end takes its processes with it.
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ =
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), nix::sys::signal::SIGTERM);
            let _ = self.child.wait();
        }
    }
}

impl Bench {
    /// Returns the responder's host with the times.
    pub fn measure(&self, variants: Vec<Settings>, cases: Vec<Case>) -> Result<(String, Measured)> {
        let plan =
            Plan { library: self.library.clone(), setup: self.setup.clone(), variants, cases, rounds: self.rounds };
        let plan = hex::encode(serde_json::to_vec(&plan)?);
        let mut first = start(&self.launcher, if self.launcher.is_empty() { "responder" } else { "launched" }, &plan)?;
        let Line::Ready { addresses, host, has_driver } = first.next_line()? else {
            bail!("the responder gave no address")
        };
        let mut second = (!has_driver).then(|| start(&[], "driver", &plan)).transpose()?;
        let driver = second.as_mut().unwrap_or(&mut first);
        // A driver that has failed says why.
        let _ = writeln!(driver.child.stdin.take().context("the driver has no input")?, "{}", addresses.join(" "));
        let Line::Measured(measured) = driver.next_line()? else { bail!("the launcher started two responders") };
        drop(first.child.stdin.take());
        // Its output ends when it does.
        let _ = first.lines.recv_timeout(Duration::from_secs(10));
        Ok((host, measured))
    }
}

fn start(launcher: &[OsString], role: &str, plan: &str) -> Result<Started> {
    let words = [launcher, &[std::env::current_exe()?.into()]].concat();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["tune-worker", role, plan]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {}", words[0].display()))?;
    let (printed, (sender, lines)) = (BufReader::new(child.stdout.take().context("no output")?), channel());
    std::thread::spawn(move || {
        for line in printed.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            match line.split_once(MARK) {
                Some((_, json)) => _ = sender.send(json.to_owned()),
                None => eprintln!("{line}"),
            }
        }
    });
    Ok(Started { child, lines })
}
