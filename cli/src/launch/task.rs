//! This command's place in a launcher, and what it can learn from the batch system.

use std::{
    io::Read,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use commtrace_analyzer::Process;
use commtrace_settings::{BatchJob, batch_job, launch_id, launcher_rank, launcher_size};

/// A busy controller must not hold the job up.
const SLURM_PATIENCE: Duration = Duration::from_secs(1);

/// One of several copies of this command that a launcher has started together.
pub struct Task {
    pub rank: u32,
    launch_id: String,
    step: Option<BatchJob>,
}

impl Task {
    /// A batch script has a rank and a size too, but no launch.
    pub fn here() -> Option<Self> {
        launcher_size().filter(|&size| size > 1)?;
        Some(Self {
            rank: launcher_rank()?,
            launch_id: launch_id()?,
            step: batch_job().filter(|it| !it.step.is_empty()),
        })
    }

    /// The same for all of them.
    pub fn launch_name(&self) -> String {
        match &self.step {
            Some(step) => format!("{}.{}-{}", step.id, step.step, step.restarts),
            None => self.launch_id[self.launch_id.len() - 12..].into(),
        }
    }

    /// Whether one of them has started this process, directly or through another launcher.
    pub fn has_started(&self, process: &Process) -> bool {
        match self.step.as_ref().zip(process.batch.as_ref()) {
            Some((own, it)) if !it.step.is_empty() => own.is_same_run(it) && own.step == it.step,
            _ => process.launch_id == self.launch_id,
        }
    }
}

/// The value of `COMMTRACE_SLURM_TIMES`, where Slurm's own variables have no time limit. Only the first task asks.
pub fn slurm_times() -> Option<String> {
    let job = batch_job().filter(|it| it.scheduler == "slurm" && it.time_limit_s.is_none())?;
    (launcher_rank().unwrap_or(0) == 0 && std::env::var_os("SLURM_JOB_END_TIME").is_none()).then_some(())?;
    let mut squeue = Command::new("squeue");
    squeue
        .args(["--noheader", "--states=RUNNING", "--format=%A:%S:%e", "--jobs", &job.id])
        .env("SLURM_TIME_FORMAT", "%s");
    let mut squeue = squeue.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let start = Instant::now();
    while matches!(squeue.try_wait(), Ok(None)) {
        (start.elapsed() > SLURM_PATIENCE).then(|| squeue.kill());
        thread::sleep(Duration::from_millis(1));
    }
    let mut answer = String::new();
    squeue.stdout.take()?.read_to_string(&mut answer).ok()?;
    // The id of an array stands for all of its tasks.
    answer.lines().find(|line| line.split(':').next() == Some(&job.id)).map(String::from)
}
