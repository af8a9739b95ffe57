//! The job that Slurm, PBS, LSF or Flux runs this process in, by their variables.

use commtrace_format::BatchJob;

use crate::variable;

fn text(names: &[&str]) -> String {
    names.iter().filter_map(|name| std::env::var(name).ok()).find(|it| !it.is_empty()).unwrap_or_default()
}

fn number<T: std::str::FromStr>(names: &[&str]) -> Option<T> {
    text(names).trim().parse().ok()
}

fn named(scheduler: &str, id: &[&str]) -> Option<BatchJob> {
    Some(BatchJob { scheduler: scheduler.into(), id: text(id), ..BatchJob::default() }).filter(|it| !it.id.is_empty())
}

/// Flux comes first, since it often runs inside a job of another system.
pub fn batch_job() -> Option<BatchJob> {
    flux().or_else(slurm).or_else(pbs).or_else(lsf)
}

fn slurm() -> Option<BatchJob> {
    let job = named("slurm", &["SLURM_JOB_ID", "SLURM_JOBID"])?;
    // Under mpirun the step is that of its daemons, which not every node has.
    let is_under_mpirun = !text(&["OMPI_COMM_WORLD_SIZE", "HYDI_CONTROL_FD"]).is_empty();
    let step = if is_under_mpirun { String::new() } else { text(&["SLURM_STEP_ID"]) };
    let tasks = number::<u32>(&["SLURM_STEP_NUM_TASKS"]).filter(|_| !step.is_empty());
    // Slurm has these two from version 23.02.
    let times = number(&["SLURM_JOB_START_TIME"]).zip(number(&["SLURM_JOB_END_TIME"]));
    let times = times.or_else(|| times_in(&text(&[variable::SLURM_TIMES]), &job.id));
    // Without a limit, the end is a year away.
    let times = times.filter(|&(start, end)| start < end && end - start < 365 * 86_400);
    Some(BatchJob {
        cluster: text(&["SLURM_CLUSTER_NAME"]),
        array_id: text(&["SLURM_ARRAY_JOB_ID"]),
        array_task: text(&["SLURM_ARRAY_TASK_ID"]),
        restarts: number(&["SLURM_RESTART_COUNT"]).unwrap_or(0),
        name: text(&["SLURM_JOB_NAME"]),
        time_limit_s: times.map(|(start, end)| end - start),
        deadline_s: times.map(|(_, end)| end),
        cores: tasks.map(|tasks| tasks.saturating_mul(number(&["SLURM_CPUS_PER_TASK"]).unwrap_or(1))),
        step,
        ..job
    })
}

/// From `ID:START:END`. A job that is submitted from another one inherits its variables, so the id must fit.
fn times_in(text: &str, id: &str) -> Option<(u64, u64)> {
    let (start, end) = text.trim().strip_prefix(id)?.strip_prefix(':')?.split_once(':')?;
    start.parse().ok().zip(end.parse().ok())
}

fn pbs() -> Option<BatchJob> {
    let job = named("pbs", &["PBS_JOBID"])?;
    // As in `123.server`, or `123[4].server` for a task of an array.
    let (id, server) = job.id.split_once('.').unwrap_or((&job.id, ""));
    let (array_id, task) = id.strip_suffix(']').and_then(|it| it.split_once('[')).unwrap_or_default();
    Some(BatchJob {
        cluster: server.into(),
        id: id.into(),
        array_id: array_id.into(),
        array_task: task.into(),
        name: text(&["PBS_JOBNAME"]),
        time_limit_s: number(&["PBS_WALLTIME"]),
        ..job.clone()
    })
}

fn lsf() -> Option<BatchJob> {
    let job = named("lsf", &["LSB_JOBID"])?;
    // A job that is in no array has the index 0.
    let task = Some(text(&["LSB_JOBINDEX"])).filter(|it| it != "0").unwrap_or_default();
    Some(BatchJob {
        cluster: text(&["LSB_EXEC_CLUSTER"]),
        array_id: if task.is_empty() { String::new() } else { job.id.clone() },
        array_task: task,
        restarts: (text(&["LSB_RESTART"]) == "Y").into(),
        name: text(&["LSB_JOBNAME"]),
        ..job
    })
}

/// A batch job of Flux is an instance of its own, whose jobs are the steps.
fn flux() -> Option<BatchJob> {
    let job = BatchJob { array_task: text(&["FLUX_JOB_CC"]), ..named("flux", &["FLUX_JOB_ID"])? };
    Some(match text(&["FLUX_ENCLOSING_ID"]) {
        outer if outer.is_empty() => job,
        outer => BatchJob { id: outer, step: job.id.clone(), ..job },
    })
}
