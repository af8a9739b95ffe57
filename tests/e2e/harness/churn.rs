//! Driving `churn.c`, whose own count of its calls is the oracle for a trace that was cut short.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{
    Mpi, Ran, Report, Trace,
    background::{Background, signal},
    evidence::{library, rows},
    namespace::{words, wrap},
    scratch,
};

/// In the ledger's order.
const FUNCTIONS: [&str; 8] =
    ["MPI_Irecv", "MPI_Test", "MPI_Iprobe", "MPI_Send", "MPI_Wait", "MPI_Bsend", "MPI_Barrier", "MPI_Recv"];
const LEDGER_BYTES: usize = 8 * (2 + 2 * FUNCTIONS.len() + 2);

/// The program, built for one runtime.
pub struct Churn {
    program: PathBuf,
    library: String,
    _dir: TempDir,
}

impl Churn {
    pub fn build(mpi: Mpi) -> Self {
        let dir = scratch();
        Self { program: mpi.compile("survival/churn.c", &[], dir.path()), library: library(), _dir: dir }
    }

    /// A preloaded process with no launcher and no network, which keeps its own files in `dir`.
    pub fn command(&self, dir: &Path, trace: &Trace, threads: u64) -> Command {
        let mut command = words(&["env", &format!("LD_PRELOAD={}", self.library)]);
        command.arg(&self.program).arg(dir.join("ledger")).arg(threads.to_string());
        command.env("COMMTRACE_DIR", &trace.dir).env("COMMTRACE_SPOOL_DIR", dir.join("spool")).env("TMPDIR", dir);
        command.envs([("OMPI_MCA_ess_singleton_isolated", "1"), ("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self")]);
        command.envs([("OMPI_MCA_oob_tcp_if_include", "lo"), ("UCX_TLS", "self")]);
        command
    }
}

pub struct Churning {
    process: Background,
    ledger: PathBuf,
    threads: u64,
}

impl Churning {
    /// Starts a command made by [`Churn::command`] with the same `dir` and `threads`.
    pub fn start(command: &Command, dir: &Path, threads: u64) -> Self {
        let ledger = dir.join("ledger");
        fs::write(&ledger, [0; LEDGER_BYTES]).unwrap();
        fs::create_dir_all(dir.join("spool")).unwrap();
        let process = Background::start(&mut wrap(words(&["timeout", "--kill-after=5", "120"]), command));
        Self { process, ledger, threads }
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::read(&self.ledger)
    }

    #[track_caller]
    fn order(&mut self, line: &str, done: impl Fn(&Ledger) -> bool) {
        self.process.type_line(line);
        self.process.wait_for("the program's progress", || done(&Ledger::read(&self.ledger)).then_some(()));
    }

    /// Has each thread do `rounds` more, of 8 calls on average, and leaves the program idle.
    #[track_caller]
    pub fn advance(&mut self, rounds: u64) {
        let goal = self.ledger().rounds + rounds * self.threads;
        self.order(&rounds.to_string(), |ledger| ledger.rounds == goal);
    }

    /// Returns once `rounds` are done, with the program still at full speed.
    #[track_caller]
    pub fn race_past(&mut self, rounds: u64) {
        self.order("1000000000", |ledger| ledger.rounds >= rounds);
    }

    /// Returns when the program enters an `MPI_Recv` that never ends.
    #[track_caller]
    pub fn block(&mut self) {
        self.order("block", |ledger| ledger.calls.last().unwrap().started == 1);
    }

    #[track_caller]
    pub fn kill(&mut self) -> Ran {
        signal(self.ledger().pid, libc::SIGKILL);
        let ran = self.process.finish();
        assert_eq!(ran.code, 128 + libc::SIGKILL, "{ran:#?}");
        ran
    }

    /// Lets the program end, which it must do as it would untraced.
    #[track_caller]
    pub fn finish(&mut self) -> Ran {
        let ran = self.process.finish().succeeded();
        assert_eq!(ran.stdout, "finished\n");
        ran
    }
}

#[derive(Clone, Copy, Debug)]
struct Count {
    started: u64,
    finished: u64,
}

#[derive(Debug)]
pub struct Ledger {
    pub pid: u32,
    rounds: u64,
    calls: Vec<Count>,
    sent_bytes: Count,
}

impl Ledger {
    fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let mut calls: Vec<_> = numbers[2..].chunks(2).map(|two| Count { started: two[0], finished: two[1] }).collect();
        let sent_bytes = calls.pop().unwrap();
        Self { pid: numbers[0] as u32, rounds: numbers[1], calls, sent_bytes }
    }

    /// Calls in rounds, and so without `MPI_Init_thread`, `MPI_Comm_dup` and `MPI_Finalize`.
    pub fn finished_calls(&self) -> u64 {
        self.calls.iter().map(|count| count.finished).sum()
    }

    /// Fails unless the report holds every call that had finished, as finished, and none that had not started.
    #[track_caller]
    pub fn assert_all_in(&self, report: &Report, context: &str) {
        let context = format!("{context}\n{self:?}\n{}", report.0);
        let open_calls = rows(report, "per_rank")[0]["open_calls"].as_array().unwrap();
        for (name, count) in FUNCTIONS.into_iter().zip(&self.calls) {
            let (calls, _) = report.function(name);
            let open = open_calls.iter().filter(|call| call["function"] == name).count() as u64;
            assert!(count.finished + open <= calls && calls <= count.started, "{name}: {calls} calls; {context}");
        }
        let (_, bytes) = report.function("MPI_Send");
        assert!((self.sent_bytes.finished..=self.sent_bytes.started).contains(&bytes), "{bytes} bytes; {context}");
        assert_eq!(report.number("/lost_calls"), 0, "{context}");

        let [matched, unmatched_sends, unmatched_receives, _] = report.matching();
        let (sends, waits) = (self.calls[3], self.calls[4]);
        let at_least = if report.number("/dropped_calls") == 0 { waits.finished } else { 1 };
        assert!((at_least..=waits.started).contains(&matched), "{matched} matched; {context}");
        assert!(unmatched_sends <= sends.started - waits.finished, "{context}");
        let receives = self.calls[0].started + self.calls[7].started;
        assert!(unmatched_receives <= receives - sends.finished, "{context}");
    }
}
