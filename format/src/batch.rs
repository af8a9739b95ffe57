//! What a batch system says about the job that a process belongs to.

use serde::{Deserialize, Serialize};

/// A text is empty where the system gave none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchJob {
    /// `slurm`, `pbs`, `lsf` or `flux`.
    pub scheduler: String,
    pub cluster: String,
    pub id: String,
    pub step: String,
    /// The id that the tasks of an array share, and this one's index.
    pub array_id: String,
    pub array_task: String,
    pub restarts: u32,
    pub name: String,
    pub time_limit_s: Option<u64>,
    /// When that limit runs out, in seconds of Unix time.
    pub deadline_s: Option<u64>,
    /// Of the whole step.
    pub cores: Option<u32>,
}

impl BatchJob {
    /// Whether both are of one run of one job, in whatever steps.
    pub fn is_same_run(&self, other: &Self) -> bool {
        self.is_same_job(other) && self.restarts == other.restarts
    }

    pub fn is_same_job(&self, other: &Self) -> bool {
        (&self.cluster, &self.id, &self.array_task) == (&other.cluster, &other.id, &other.array_task)
    }
}
