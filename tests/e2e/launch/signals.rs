//! A job under `run` gets the streams and signals, and ends the way, that it would alone.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Lines, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, ChildStdout, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use super::{RING, any_mpi, assert_ring, run_in, wrapping};
use crate::harness::{Trace, commtrace, compile_without_mpi, run, runtimes, scratch};

/// A command in a process group of its own, whose output is read as it comes.
struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn line(&mut self) -> String {
        self.lines.next().expect("the output ended").unwrap()
    }

    fn wait_until_ready(&mut self) {
        while !self.line().contains("ready") {}
    }

    /// Ends the signals program, and checks that it got nothing more.
    fn finish_with_no_further_signal(mut self) {
        kill(self.id(), Signal::SIGUSR2).unwrap();
        assert_eq!(self.lines.map(Result::unwrap).collect::<Vec<_>>(), [""; 0]);
        assert_eq!(self.child.wait().unwrap().code(), Some(42));
    }
}

const SIGNALS: [Signal; 5] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1];

#[test]
fn each_signal_reaches_the_job_once_whether_sent_to_run_or_to_its_group() {
    let dir = scratch();
    compile_without_mpi("launch/signals.c", &[], dir.path());
    let mut job = Running::start(&mut run_in(dir.path(), &["./signals"]));
    job.wait_until_ready();
    for signal in SIGNALS {
        kill(job.id(), signal).unwrap();
        assert_eq!(job.line(), (signal as i32).to_string());
    }
    for signal in SIGNALS {
        killpg(job.id(), signal).unwrap();
        assert_eq!(job.line(), (signal as i32).to_string());
    }
    job.finish_with_no_further_signal();
}

#[test]
fn a_job_that_left_the_group_still_gets_its_signals() {
    let dir = scratch();
    compile_without_mpi("launch/signals.c", &[], dir.path());
    let mut job = Running::start(&mut run_in(dir.path(), &["setsid", "./signals"]));
    job.wait_until_ready();
    killpg(job.id(), Signal::SIGTERM).unwrap();
    assert_eq!(job.line(), libc::SIGTERM.to_string());
    job.finish_with_no_further_signal();
}

#[test]
fn ctrl_c_on_a_terminal_reaches_the_job_once() {
    let dir = scratch();
    compile_without_mpi("launch/signals.c", &[], dir.path());
    let mut terminal = Command::new("script");
    terminal.args([
        "--quiet",
        "--return",
        "--command",
        r#"echo $$; exec "$RUN" run --no-export -- ./signals"#,
        "/dev/null",
    ]);
    terminal.env("SHELL", "/bin/sh").env("RUN", commtrace().get_program()).current_dir(&dir);
    let mut terminal = Running::start(&mut terminal);
    let run_id = Pid::from_raw(terminal.line().trim().parse().unwrap());
    terminal.wait_until_ready();
    terminal.child.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(terminal.line().trim(), "^C2");
    kill(run_id, Signal::SIGUSR2).unwrap();
    assert!(terminal.line().starts_with("commtrace: "));
    assert_eq!(terminal.child.wait().unwrap().code(), Some(42));
}

#[test]
fn the_job_starts_with_the_signal_state_that_run_was_given() {
    let dir = scratch();
    let show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    let alone = run(Command::new("nohup").args(show)).succeeded();
    let traced = run(wrapping(Command::new("nohup"), &run_in(dir.path(), &show)).current_dir(&dir)).succeeded();
    assert_eq!(traced.stdout, alone.stdout);
}

#[test]
fn run_and_exec_end_as_the_job_did() {
    let dir = scratch();
    fs::write(dir.path().join("text"), "").unwrap();
    for verb in ["run", "exec"] {
        let status =
            |words: &[&str]| commtrace().args([verb, "--"]).args(words).current_dir(&dir).output().unwrap().status;
        for code in [0, 1, 2, 255] {
            assert_eq!(status(&["sh", "-c", &format!("exit {code}")]).code(), Some(code));
        }
        for signal in [libc::SIGINT, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE] {
            assert_eq!(
                status(&["env", "--default-signal", "sh", "-c", &format!("ulimit -c 0; kill -{signal} $$")]).signal(),
                Some(signal)
            );
        }
        assert_eq!(status(&["./missing"]).code(), Some(127));
        assert_eq!(status(&["./text"]).code(), Some(126));
    }
}

#[test]
fn rank_0_reads_stdin_and_the_summary_stays_out_of_stdout() {
    for mpi in runtimes() {
        let dir = scratch();
        let input = dir.path().join("input");
        fs::write(&input, "typed\n").unwrap();
        let trace = Trace::at(dir.path().join("trace"));
        let mut command = trace.command(&[], mpi.launch(2, mpi.compile(RING, &[], dir.path())).arg("stdin"));
        let output = command.stdin(File::open(input).unwrap()).output().unwrap();
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "{stderr}");
        assert_eq!(stdout.lines().filter(|line| !line.starts_with("LD_PRELOAD=")).collect::<Vec<_>>(), ["typed"]);
        assert!(stderr.contains("MPI_Sendrecv") && stderr.contains("trace.pftrace"), "{stderr}");
    }
}

#[test]
fn a_job_ended_through_run_is_summarised() {
    let (dir, mpi) = (scratch(), any_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job =
        Running::start(&mut trace.command(&[], mpi.launch(2, mpi.compile(RING, &[], dir.path())).arg("hang")));
    job.wait_until_ready();
    job.wait_until_ready();
    kill(job.id(), Signal::SIGTERM).unwrap();
    assert!(!job.child.wait().unwrap().success());
    assert!(trace.dir.join("trace.pftrace").exists());
    let report = trace.report();
    assert_eq!((report.number("/messages/mpi/matched"), &report.0["complete"]), (2, &false.into()));
}

#[test]
fn the_job_and_its_trace_outlive_a_killed_run() {
    let (dir, mpi) = (scratch(), any_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let mut script = Command::new("sh");
    script.args(["-c", r#"echo ready; read -r _; "$@"; echo ready"#, "sh"]);
    let script = wrapping(script, &mpi.launch(2, mpi.compile(RING, &[], dir.path())));
    let mut job = Running::start(&mut trace.command(&[], &script));
    job.wait_until_ready();
    let input = job.child.stdin.take();
    job.child.kill().unwrap();
    job.child.wait().unwrap();
    drop(input);
    job.wait_until_ready();
    assert_ring(&trace, 2);
}

#[test]
fn a_failed_export_leaves_the_exit_code_alone() {
    let (dir, mpi) = (scratch(), any_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir_all(trace.dir.join("trace.pftrace/in the way")).unwrap();
    let ran = run(&mut trace.command(&[], &mpi.launch(2, mpi.compile(RING, &[], dir.path())))).succeeded();
    assert!(ran.stderr.contains("commtrace: the trace is in"), "{ran:?}");
    assert_ring(&trace, 2);
}

#[test]
fn signals_that_were_ignored_stay_so() {
    let dir = scratch();
    for ignored in [&["--ignore-signal=PIPE,CHLD"][..], &["--default-signal=PIPE,CHLD"]] {
        let mask = |prefix: &[&str]| {
            let mut job = Command::new("env");
            job.args(ignored).args(prefix).args(["grep", "SigIgn", "/proc/self/status"]);
            run(job.current_dir(&dir)).succeeded().stdout
        };
        for verb in ["run", "exec"] {
            assert_eq!(mask(&[env!("CARGO_BIN_EXE_commtrace"), verb, "--"]), mask(&[]), "{verb} {ignored:?}");
        }
    }
}
