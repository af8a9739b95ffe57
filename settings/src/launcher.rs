//! The place that a launcher gives a process. Launchers nest, as torchrun does in a Slurm step, and the innermost counts.

use std::{env, fs};

/// The same for the workers of one start of torchrun on one node, and mostly on all.
pub fn torchrun_id() -> Option<String> {
    let run = env::var("TORCHELASTIC_RUN_ID").ok()?;
    let [host, port, restarts] =
        ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"].map(|name| env::var(name).unwrap_or_default());
    Some(format!("torchrun {run} {host}:{port} {restarts}"))
}

/// Without torchrun, PyTorch's variables may be a container's that an `mpirun` runs in, or those that a script set in a
/// Slurm step.
fn number(of_mpi: &[&str], of_pytorch: &str, of_slurm: &[&str]) -> Option<u32> {
    let first = |names: &[&str]| names.iter().find_map(|name| env::var(name).ok()?.parse().ok());
    let pytorch = || first(&["RANK"]).and(first(&["WORLD_SIZE"])).and(first(&[of_pytorch]));
    torchrun_id().and_then(|_| pytorch()).or_else(|| first(of_mpi)).or_else(pytorch).or_else(|| first(of_slurm))
}

pub fn launcher_size() -> Option<u32> {
    number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], "WORLD_SIZE", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])
}

pub fn launcher_rank() -> Option<u32> {
    number(&["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"], "RANK", &["SLURM_PROCID"])
}

/// Its number among the job's processes on this node.
pub fn launcher_node_rank() -> Option<u32> {
    let of_mpi = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID"];
    number(&of_mpi, "LOCAL_RANK", &["SLURM_LOCALID"])
}

/// The same for all processes of a launch. It is a hash, since what goes into it may admit a process to the job.
pub fn launch_id() -> Option<String> {
    plain_launch_id().map(|id| commtrace_format::hashed_launch_id(&id))
}

/// The innermost launcher's id. An outer one's, such as the Slurm step that started a daemon, differs between nodes.
fn plain_launch_id() -> Option<String> {
    let variable = |name: &str| env::var(name).ok();
    if let Some(id) = torchrun_id() {
        return Some(id);
    }
    if variable("HYDI_CONTROL_FD").is_some() {
        return hydra_launch_id();
    }
    let slurm = || {
        let restarts = variable("SLURM_RESTART_COUNT").unwrap_or_default();
        Some(format!("slurm {}.{} {restarts}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?))
    };
    let id = ["PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID"].into_iter().find_map(variable).or_else(slurm)?;
    // Open MPI 4's namespaces have only 16 bits of their own, but this key is random.
    Some(id + &variable("OMPI_MCA_orte_precondition_transports").unwrap_or_default())
}

pub fn parent_of(pid: &u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok().filter(|&parent| parent > 0)
}

/// Hydra tells its ranks no id, but all proxies of a launch have the same port and group on their command lines.
fn hydra_launch_id() -> Option<String> {
    let own_pid = fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
    std::iter::successors(parent_of(&own_pid), parent_of).find_map(|pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let option = |name| command.split('\0').skip_while(|word| *word != name).nth(1);
        Some(format!("hydra {} {}", option("--control-port")?, option("--pgid")?))
    })
}

/// How many of the job's processes are on this node, or at most. With nested launchers, the largest count holds.
pub fn launcher_node_size() -> Option<u32> {
    let names = [
        "LOCAL_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "MPI_LOCALNRANKS",
        "PALS_LOCAL_SIZE",
        "SLURM_STEP_TASKS_PER_NODE",
    ];
    names.iter().filter_map(|name| largest_count(&env::var(name).ok()?)).max()
}

/// Slurm writes `4(x2),3` for two nodes with four tasks and one with three.
fn largest_count(text: &str) -> Option<u32> {
    text.split(',').filter_map(|part| part.split('(').next()?.trim().parse().ok()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_node_counts() {
        assert_eq!(["8", "2(x30),3", "128(x4)", ""].map(largest_count), [Some(8), Some(3), Some(128), None]);
    }
}
