//! Commands that keep running while a test acts on them.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    os::unix::process::ExitStatusExt,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use super::Ran;

/// Polls until `attempt` gives something. The deadline only turns a hang into a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        sleep(start.elapsed() / 50 + Duration::from_micros(100));
    }
}

/// Signals a process that the test started. One that has ended already is left alone.
pub fn signal(pid: u32, signal: i32) {
    assert!(pid > 1);
    // Safety: `kill` takes no pointers.
    unsafe { libc::kill(pid as i32, signal) };
}

/// A running command, which is ended when dropped.
pub struct Background {
    command: String,
    child: Child,
    output: [File; 2],
}

impl Background {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::piped()).stdout(output[0].try_clone().unwrap()).stderr(output[1].try_clone().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { command: format!("{command:?}"), child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn type_line(&mut self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Like [`wait_for`], but fails with the command's output if it ends first.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        wait_for(what, || {
            assert!(self.child.try_wait().unwrap().is_none(), "ended before {what}: {:#?}", self.finish());
            attempt()
        })
    }

    /// Waits that long for it to exit, and then asks it to.
    #[track_caller]
    pub fn end_after(&mut self, patience: Duration) -> Ran {
        let start = Instant::now();
        if !wait_for("its end", || {
            self.child.try_wait().unwrap().map(|_| true).or((start.elapsed() > patience).then_some(false))
        }) {
            signal(self.pid(), libc::SIGTERM);
        }
        self.finish()
    }

    /// Ends the command's input, and waits for it to exit.
    #[track_caller]
    pub fn finish(&mut self) -> Ran {
        self.child.stdin = None;
        let status = wait_for(&format!("the end of {}", self.command), || self.child.try_wait().unwrap());
        let [stdout, stderr] = self.output.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Ran { command: self.command.clone(), code, stdout, stderr }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            signal(self.pid(), libc::SIGTERM);
            signal(self.pid(), libc::SIGCONT);
            self.child.wait().unwrap();
        }
    }
}
