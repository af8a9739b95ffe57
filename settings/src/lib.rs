//! The `COMMTRACE_*` settings: their names, and how their values are read.
//!
//! The preloaded library and the command both use this crate, so a flag and its variable always mean the same, and
//! `commtrace doctor` predicts what the library will do. [`forward`] gets the library and the settings through a launcher.
//!
//! ```
//! use commtrace_settings::{RankSet, parse_max_size};
//!
//! assert_eq!(parse_max_size("64 MiB"), parse_max_size("64m"));
//! assert!("0-7, 12".parse::<RankSet>().unwrap().contains(12));
//! ```

pub mod command_line;
pub mod forward;

mod batch;
mod choice;
mod free_space;
mod launcher;
mod machine;
mod memory;
mod ranks;
mod site;
mod size;

pub use batch::batch_job;
pub use choice::{
    ClockChoice, DebugLevel, GpuDetail, Sampling, Storage, Subsystem, default_layers, parse_choice, parse_layers,
    parse_subsystems, parse_switch,
};
pub use commtrace_format::{BatchJob, Limit};
pub use free_space::{Allowance, FreeSpace, Usage, file_size_limit};
pub use launcher::{
    launch_id, launcher_node_rank, launcher_node_size, launcher_rank, launcher_size, parent_of, torchrun_id,
};
pub use machine::{FileSystem, SpoolReason, cycle_counter_is_usable, is_private_mount};
pub use ranks::RankSet;
pub use site::SitePattern;
pub use size::{MIN_MAX_SIZE, SPOOL_CEILING, TRACE_CEILING, parse_max_size, spool_ceiling, trace_ceiling};

/// Names of the environment variables. A variable that is empty counts as unset.
pub mod variable {
    pub const DIR: &str = "COMMTRACE_DIR";
    pub const LAYERS: &str = "COMMTRACE_LAYERS";
    pub const MAX_SIZE: &str = "COMMTRACE_MAX_SIZE";
    pub const RANKS: &str = "COMMTRACE_RANKS";
    pub const JOB_ID: &str = "COMMTRACE_JOB_ID";
    pub const STORAGE: &str = "COMMTRACE_STORAGE";
    pub const SPOOL_DIR: &str = "COMMTRACE_SPOOL_DIR";
    pub const CLOCK: &str = "COMMTRACE_CLOCK";
    pub const DLSYM: &str = "COMMTRACE_DLSYM";
    pub const DEBUG: &str = "COMMTRACE_DEBUG";
    pub const DEBUG_SUBSYS: &str = "COMMTRACE_DEBUG_SUBSYS";
    pub const GPU_DETAIL: &str = "COMMTRACE_GPU_DETAIL";
    pub const NCCL_LOG: &str = "COMMTRACE_NCCL_LOG";
    pub const PYTHON_SITES: &str = "COMMTRACE_PYTHON_SITES";
    pub const CALL_PATHS: &str = "COMMTRACE_CALL_PATHS";
    pub const VERIFY_BUFFERS: &str = "COMMTRACE_VERIFY_BUFFERS";
    pub const SAMPLES: &str = "COMMTRACE_SAMPLES";

    /// The administrator's pattern, and the user's answer to it.
    pub const SITE_DIR: &str = "COMMTRACE_SITE_DIR";
    pub const SITE: &str = "COMMTRACE_SITE";
    /// `ID:START:END` of a job of Slurm, whose own variables give no times before version 23.02.
    pub const SLURM_TIMES: &str = "COMMTRACE_SLURM_TIMES";

    pub const WITHOUT_FLAG: [&str; 3] = [SITE_DIR, SITE, SLURM_TIMES];

    /// Those that have a flag.
    pub const ALL: [&str; 17] = [
        DIR,
        LAYERS,
        MAX_SIZE,
        RANKS,
        JOB_ID,
        STORAGE,
        SPOOL_DIR,
        CLOCK,
        DLSYM,
        DEBUG,
        DEBUG_SUBSYS,
        GPU_DETAIL,
        NCCL_LOG,
        PYTHON_SITES,
        CALL_PATHS,
        SAMPLES,
        VERIFY_BUFFERS,
    ];
}

/// Where the library writes when `COMMTRACE_DIR` is unset, relative to the process's working directory.
pub const DEFAULT_DIR: &str = "commtrace-out";

/// Where network mode keeps its buffers when `COMMTRACE_SPOOL_DIR` is unset.
pub const DEFAULT_SPOOL_DIR: &str = "/dev/shm";

/// A typed value without the spaces, line ending or byte-order mark that editors and scripts leave around it.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}
