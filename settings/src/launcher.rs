//! The place that a launcher gives a process.

use std::env;

fn number(names: [&str; 4]) -> Option<u32> {
    names.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

pub fn launcher_size() -> Option<u32> {
    number(["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])
}

pub fn launcher_rank() -> Option<u32> {
    number(["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"])
}
