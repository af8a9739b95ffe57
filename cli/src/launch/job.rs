//! Running the job as a child that behaves as if the user had started it: same streams, signals and ending.
//!
//! The job stays in our process group, so it can read the terminal, and a kill of the group ends it too. It then
//! gets Ctrl-C and every other signal to the group without our help, and a second copy would make `mpirun` quit
//! without ending its ranks. So only signals sent to this process alone are passed on.

use std::{
    ffi::OsStr,
    fmt::Display,
    fs,
    io::{self, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use nix::{
    sys::{
        prctl,
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
    },
    unistd::{Pid, getpgid, getpgrp},
};

const PASSED_ON: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU]
};

/// How long a sender may take to go from us to the rest of the job, as `timeout` and batch systems do.
const DELIVERY_TIME: Duration = Duration::from_millis(100);

pub struct Ended {
    pub status: ExitStatus,
    /// `SIGINT` came while it ran.
    pub was_interrupted: bool,
}

/// Threads that `started` makes have these signals blocked, as they must.
pub fn run_to_end(command: &mut Command, started: impl FnOnce(Pid)) -> io::Result<Ended> {
    let awaited: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let users_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    super::ignored::pass_on(command);
    // Safety: setting the signal mask is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(users_mask.thread_set_mask()?)) };
    // It comes first, to see every signal that the job gets. One that has come by now is still to be passed on.
    let mut witness = Witness::start();
    if PASSED_ON.into_iter().any(|signal| is_pending("self", signal)) {
        witness = Witness::start();
    }
    let status = command
        .spawn()
        .inspect(|job| started(Pid::from_raw(job.id().cast_signed())))
        .and_then(|job| pass_signals_on(job, witness, &awaited));
    PASSED_ON.into_iter().for_each(discard_pending);
    users_mask.thread_set_mask()?;
    status
}

fn pass_signals_on(mut job: Child, mut witness: Option<Witness>, awaited: &SigSet) -> io::Result<Ended> {
    let (job_id, mut was_interrupted) = (Pid::from_raw(job.id().cast_signed()), false);
    loop {
        if let Some(status) = job.try_wait()? {
            return Ok(Ended { status, was_interrupted: was_interrupted || is_pending("self", Signal::SIGINT) });
        }
        let received = awaited.wait()?;
        if received == Signal::SIGCHLD {
            continue;
        }
        was_interrupted |= received == Signal::SIGINT;
        thread::sleep(DELIVERY_TIME);
        let sent_to_group = witness.as_ref().is_some_and(|witness| witness.got(received));
        if sent_to_group {
            discard_pending(received);
            // A pending signal cannot be cleared from outside. Those that we have yet to handle need this witness.
            if !PASSED_ON.into_iter().any(|other| is_pending("self", other)) {
                witness = Witness::start();
            }
        }
        if !sent_to_group || getpgid(Some(job_id)) != Ok(getpgrp()) {
            // This fails only for a job that changed its user, which the sender could not have signalled either.
            let _ = signal::kill(job_id, received);
        }
    }
}

/// An idle process in our group. It inherits our blocked signals, so those sent to the group stay pending in it.
struct Witness(Child);

impl Witness {
    fn start() -> Option<Self> {
        let mut idle = Command::new("/bin/cat");
        // Its input closes when we end, however we end.
        idle.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Self)
    }

    fn got(&self, signal: Signal) -> bool {
        is_pending(&self.0.id().to_string(), signal)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn is_pending(process: &str, signal: Signal) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}

fn discard_pending(signal: Signal) {
    let previous = set_action(signal, SigHandler::SigIgn);
    set_action(signal, previous);
}

fn set_action(signal: Signal, action: SigHandler) -> SigHandler {
    // Safety: this program installs no handler for these signals, so each action is the default or "ignore".
    unsafe { signal::signal(signal, action) }.unwrap_or(SigHandler::SigDfl)
}

/// Makes a write past the file size limit fail, where it would otherwise kill us and lose the job's exit code.
pub fn survive_file_size_limit() {
    set_action(Signal::SIGXFSZ, SigHandler::SigIgn);
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

/// The job's exit code. If a signal killed the job it kills us too, so that a shell's loop stops at Ctrl-C.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    if let Ok(signal) = Signal::try_from(number) {
        // Our core file would replace the job's.
        let _ = prctl::set_dumpable(false);
        set_action(signal, SigHandler::SigDfl);
        let _ = signal::raise(signal);
    }
    ExitCode::from(128 + number as u8)
}

/// Says why `program` did not start, and gives the exit code that a shell would.
pub fn not_started(program: &OsStr, error: &io::Error) -> ExitCode {
    if error.kind() == io::ErrorKind::NotFound {
        say(format_args!("cannot run {}: not found", program.display()));
        return ExitCode::from(127);
    }
    say(format_args!("cannot run {}: {error}", program.display()));
    ExitCode::from(126)
}

/// Writes a line to stderr in one piece. Unlike `eprintln!`, it does not panic when the terminal is gone.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("commtrace: {text}\n").as_bytes());
}
