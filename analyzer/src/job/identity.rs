//! What an attempt is known by in its batch system, and the choice of an attempt by that.

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::Process;
use serde::{Deserialize, Serialize};

use super::{Attempt, Job, attempts::Launches};
use crate::{error::Error, trace::Trace};

/// Each part is null where the system gave none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(default)]
pub struct Identity {
    pub program: String,
    pub scheduler: Option<String>,
    pub cluster: Option<String>,
    pub job: Option<String>,
    pub step: Option<String>,
    pub array_job: Option<String>,
    pub array_task: Option<String>,
    pub restarts: Option<u32>,
    pub name: Option<String>,
    pub time_limit_ns: Option<u64>,
}

impl Identity {
    /// The first process gives it. Only one of them may know the time limit.
    pub(super) fn of(processes: &[&Process]) -> Self {
        let program = processes.first().map(|it| it.program.clone()).unwrap_or_default();
        let batches = || processes.iter().flat_map(|it| &it.batch);
        let Some(batch) = batches().next() else { return Self { program, ..Self::default() } };
        let text = |text: &String| Some(text.clone()).filter(|it| !it.is_empty());
        Self {
            program,
            scheduler: text(&batch.scheduler),
            cluster: text(&batch.cluster),
            job: text(&batch.id),
            step: text(&batch.step),
            array_job: text(&batch.array_id),
            array_task: text(&batch.array_task),
            restarts: Some(batch.restarts),
            name: text(&batch.name),
            time_limit_ns: batches().find_map(|it| it.time_limit_s).map(|it| it.saturating_mul(1_000_000_000)),
        }
    }

    /// As `sacct` writes it, such as `1234`, `1234.2` or `1234_7.0`. It is empty outside a batch system.
    pub fn label(&self) -> String {
        let job = match (&self.array_task, self.array_job.as_ref().or(self.job.as_ref())) {
            (Some(task), Some(array)) => format!("{array}_{task}"),
            _ => self.job.clone().unwrap_or_default(),
        };
        self.step.as_ref().map_or(job.clone(), |step| format!("{job}.{step}"))
    }

    /// The same for each restart of one job.
    pub(super) fn job_key(&self) -> Option<(&Option<String>, &String, &Option<String>)> {
        Some((&self.cluster, self.job.as_ref()?, &self.array_task))
    }

    /// `text` is a label of which any part may be left out, or the job's name.
    fn is_called(&self, text: &str) -> bool {
        let (job, step) = text.split_once('.').unwrap_or((text, ""));
        let (job, task) = job.split_once('_').unwrap_or((job, ""));
        let fits = |asked: &str, own: &Option<String>| asked.is_empty() || own.as_deref() == Some(asked);
        // The last task of an array has the array's id as its own.
        let is_job = fits(job, &self.array_job) || task.is_empty() && fits(job, &self.job);
        self.name.as_deref() == Some(text) || is_job && fits(task, &self.array_task) && fits(step, &self.step)
    }
}

/// An attempt must fit all parts that are given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    pub number: Option<usize>,
    pub job: Option<String>,
    pub program: Option<String>,
    pub restarts: Option<u32>,
}

impl Selector {
    fn fits(&self, Attempt { number, job_id, identity, .. }: &Attempt) -> bool {
        self.number.is_none_or(|it| it == *number)
            && self.job.as_ref().is_none_or(|it| it == job_id || identity.is_called(it))
            && self.program.as_ref().is_none_or(|it| it.rsplit('/').next() == Some(&identity.program))
            && self.restarts.is_none_or(|it| Some(it) == identity.restarts)
    }

    /// The numbers of those that fit, of which there is at least one.
    pub fn choose<'a>(&self, attempts: &'a [Attempt]) -> Result<Vec<&'a Attempt>, Error> {
        const MAX_LISTED: usize = 10;
        let chosen = Vec::from_iter(attempts.iter().filter(|it| self.fits(it)));
        match self.number {
            _ if !chosen.is_empty() => Ok(chosen),
            Some(asked) if !(1..=attempts.len()).contains(&asked) => {
                Err(Error::NoSuchAttempt { asked, available: attempts.len() })
            }
            _ => {
                let listed = Vec::from_iter(attempts.iter().take(MAX_LISTED).map(|it| format!("{:?}", it.title())));
                Err(Error::NoAttemptFits(listed.join(", ") + if attempts.len() > MAX_LISTED { ", …" } else { "" }))
            }
        }
    }
}

impl Attempt {
    /// The one that a user most likely asks about. A job that was requeued has gone on from where it stopped.
    pub fn usual<'a>(attempts: impl DoubleEndedIterator<Item = &'a Self> + Clone) -> Option<&'a Self> {
        attempts.clone().rfind(|it| it.failed && !it.requeued).or(attempts.last())
    }

    pub fn is_separate_world(&self) -> bool {
        self.separate_worlds > 1
    }

    /// Such as `app in 1234.0, restart 1`.
    pub fn title(&self) -> String {
        let (identity, label) = (&self.identity, self.identity.label());
        let restart = identity.restarts.filter(|&it| it > 0).map(|it| format!(", restart {it}")).unwrap_or_default();
        if label.is_empty() { identity.program.clone() } else { format!("{} in {label}{restart}", identity.program) }
    }
}

impl Trace {
    pub fn attempts(&self) -> Vec<Attempt> {
        Launches::of(&self.processes).attempts
    }

    /// The numbers of the attempts that have a process whose files are all new.
    pub fn attempts_in(&self, is_new: impl Fn(&std::path::Path) -> bool) -> Vec<usize> {
        let is_new = |&index: &usize| self.processes[index].files.iter().all(|file| is_new(file));
        let launches = Launches::of(&self.processes);
        (1..).zip(launches.processes()).filter(|(_, own)| own.iter().any(is_new)).map(|(number, _)| number).collect()
    }
}

impl Job {
    /// Those that the batch system gave its step, or else one for each rank.
    pub fn cores(&self) -> u32 {
        let of_step = self.members.iter().find_map(|it| it.trace.description.batch.as_ref()?.cores);
        of_step.filter(|_| self.separate_worlds().is_none()).unwrap_or(0).max(self.size)
    }

    /// A sentence, if each task of its launch was an MPI job of its own.
    pub(crate) fn separate_worlds(&self) -> Option<String> {
        let tasks = Some(self.attempts[self.attempt - 1].separate_worlds).filter(|&it| it > 1)?;
        let first = &self.members.first()?.trace;
        let advice = match &first.description.batch {
            Some(batch) if batch.scheduler == "slurm" && !batch.step.is_empty() => {
                let is_open_mpi = first.world.as_ref().is_some_and(|it| it.runtime.contains("Open MPI"));
                let usual = if is_open_mpi { "Open MPI needs --mpi=pmix" } else { "MPICH mostly needs --mpi=pmi2" };
                format!("srun's --mpi does not fit this MPI: {usual}")
            }
            _ => "the launcher belongs to another MPI than the program".into(),
        };
        Some(format!(
            "The launcher started {tasks} tasks, and each was an MPI job of 1 rank, so they never worked together. \
             Unless that is meant, {advice}."
        ))
    }

    /// Its time limit, if that ran out as it ended. Slurm looks for such jobs every half minute, and may allow some overtime.
    pub(crate) fn exceeded_time_limit_ns(&self) -> Option<u64> {
        const EARLY_S: u64 = 2;
        const LATE_S: u64 = 120;
        let deadline = self.members.iter().find_map(|it| it.trace.description.batch.as_ref()?.deadline_s)?;
        let attempt = &self.attempts[self.attempt - 1];
        let end = attempt.start_unix_ns.saturating_add(self.end().since(Default::default())) / 1_000_000_000;
        let is_at_limit = (deadline.saturating_sub(EARLY_S)..deadline.saturating_add(LATE_S)).contains(&end);
        attempt.identity.time_limit_ns.filter(|_| is_at_limit)
    }
}
