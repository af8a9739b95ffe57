//! The recording options of `run` and `exec`. Each is a flag, and the variable through which the library gets it.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use commtrace_settings::{
    ClockChoice, DebugLevel, GpuDetail, RankSet, Sampling, SitePattern, Storage,
    forward::{PRELOAD, preload},
    parse_choice, parse_layers, parse_max_size, parse_subsystems, parse_switch, variable,
};

use super::embedded::Library;

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct Flags {
    /// The trace directory [COMMTRACE_DIR]
    #[arg(short = 'o', long = "output", visible_alias = "dir", value_name = "DIR")]
    dir: Option<OsString>,
    /// Trace only these world ranks, such as 0-7,12 [COMMTRACE_RANKS]
    #[arg(long, value_name = "LIST")]
    ranks: Option<OsString>,
    /// Keep only this much of each process's newest data, such as 64m; by default the job shares a part of the free space [COMMTRACE_MAX_SIZE]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<OsString>,
    /// A name for this launch, the same on every node [COMMTRACE_JOB_ID]
    #[arg(long, value_name = "ID")]
    job_id: Option<OsString>,
    /// What to record: some of torch, mpi, nccl, rccl, hccl, shmem, ucc, ucx and uct, or all or none; all but uct by default [COMMTRACE_LAYERS]
    #[arg(long, value_name = "LIST")]
    layers: Option<OsString>,
    /// What to record of NCCL's and RCCL's work: auto, calls, kernels or proxy; auto by default [COMMTRACE_GPU_DETAIL]
    #[arg(long, value_name = "LEVEL")]
    gpu_detail: Option<OsString>,
    /// Keep NCCL's own log of each process in the trace directory [COMMTRACE_NCCL_LOG]
    #[arg(long)]
    nccl_log: bool,
    /// Find writes to a buffer that MPI is still sending from; this reads each such buffer twice [COMMTRACE_VERIFY_BUFFERS]
    #[arg(long)]
    verify_buffers: bool,
    /// Give a Python script's lines as call sites: on or off [COMMTRACE_PYTHON_SITES]
    #[arg(long, value_name = "SWITCH")]
    python_sites: Option<OsString>,
    /// Record the whole call path of each call, and not only its site: on or off [COMMTRACE_CALL_PATHS]
    #[arg(long, value_name = "SWITCH")]
    call_paths: Option<OsString>,
    /// Sample what ranks do between their calls: auto, on or off [COMMTRACE_SAMPLES]
    #[arg(long, value_name = "MODE")]
    samples: Option<OsString>,
    /// How the trace reaches its directory: auto, local or network [COMMTRACE_STORAGE]
    #[arg(long, value_name = "MODE")]
    storage: Option<OsString>,
    /// Where network mode keeps its buffers on each node; /dev/shm by default [COMMTRACE_SPOOL_DIR]
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<OsString>,
    /// The clock: auto or monotonic [COMMTRACE_CLOCK]
    #[arg(long, value_name = "CLOCK")]
    clock: Option<OsString>,
    /// Catch callers that find functions with dlsym, such as ctypes and Julia: on or off [COMMTRACE_DLSYM]
    #[arg(long, value_name = "SWITCH")]
    dlsym: Option<OsString>,
    /// Have the library say what it does: version, warn, info or trace [COMMTRACE_DEBUG]
    #[arg(long, value_name = "LEVEL")]
    debug: Option<OsString>,
    /// Limit --debug to some of init, env, link, file, comm and call; ^ inverts the list [COMMTRACE_DEBUG_SUBSYS]
    #[arg(long, value_name = "LIST")]
    debug_subsys: Option<OsString>,
}

/// Checked values, by variable name.
pub struct Settings(BTreeMap<&'static str, OsString>);

impl Flags {
    /// Each setting from its flag, or else from the environment.
    pub fn settings(self) -> Result<Settings> {
        let flags = [
            ("--output", variable::DIR, self.dir),
            ("--ranks", variable::RANKS, self.ranks),
            ("--max-size", variable::MAX_SIZE, self.max_size),
            ("--job-id", variable::JOB_ID, self.job_id),
            ("--layers", variable::LAYERS, self.layers),
            ("--gpu-detail", variable::GPU_DETAIL, self.gpu_detail),
            ("--nccl-log", variable::NCCL_LOG, self.nccl_log.then(|| "on".into())),
            ("--verify-buffers", variable::VERIFY_BUFFERS, self.verify_buffers.then(|| "on".into())),
            ("--python-sites", variable::PYTHON_SITES, self.python_sites),
            ("--call-paths", variable::CALL_PATHS, self.call_paths),
            ("--samples", variable::SAMPLES, self.samples),
            ("--storage", variable::STORAGE, self.storage),
            ("--spool-dir", variable::SPOOL_DIR, self.spool_dir),
            ("--clock", variable::CLOCK, self.clock),
            ("--dlsym", variable::DLSYM, self.dlsym),
            ("--debug", variable::DEBUG, self.debug),
            ("--debug-subsys", variable::DEBUG_SUBSYS, self.debug_subsys),
        ];
        let mut settings = BTreeMap::new();
        for (flag, name, value) in flags {
            let given = value.map(|value| (flag, value)).or_else(|| Some((name, setting(name)?)));
            if let Some((origin, value)) = given {
                settings.insert(name, checked(name, &value).context(origin)?);
            }
        }
        Ok(Settings(settings))
    }
}

/// A variable's value. An empty one counts as unset.
pub fn from_environment(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

/// As the library reads it. Under Open MPI, `exec` on another node gets `run`'s settings with a prefix.
fn setting(name: &str) -> Option<OsString> {
    from_environment(name).or_else(|| from_environment(&format!("OMPI_{name}")))
}

/// The value to hand to the library, once the library's own parser has accepted it.
pub fn checked(name: &str, value: &OsStr) -> Result<OsString> {
    let text = value.to_string_lossy();
    let parsed = match name {
        _ if text.trim().is_empty() => Err("the value is empty".into()),
        // Ranks may start in another working directory.
        variable::DIR | variable::SPOOL_DIR => return Ok(path::absolute(without_line_ending(value))?.into()),
        variable::SITE_DIR => text.parse::<SitePattern>().map(drop),
        variable::RANKS => text.parse::<RankSet>().map(drop),
        variable::MAX_SIZE => parse_max_size(&text).map(drop),
        variable::LAYERS => parse_layers(&text).map(drop),
        variable::STORAGE => parse_choice::<Storage>(&text).map(drop),
        variable::CLOCK => parse_choice::<ClockChoice>(&text).map(drop),
        variable::GPU_DETAIL => parse_choice::<GpuDetail>(&text).map(drop),
        variable::SAMPLES => parse_choice::<Sampling>(&text).map(drop),
        variable::CALL_PATHS
        | variable::DLSYM
        | variable::NCCL_LOG
        | variable::PYTHON_SITES
        | variable::SITE
        | variable::VERIFY_BUFFERS => parse_switch(&text).map(drop),
        variable::DEBUG => parse_choice::<DebugLevel>(&text).map(drop),
        variable::DEBUG_SUBSYS => parse_subsystems(&text).map(drop),
        _ => Ok(()),
    };
    parsed.map(|()| text.trim().into()).map_err(|reason| anyhow!(reason))
}

/// A job script saved on Windows leaves a carriage return after each value.
fn without_line_ending(path: &OsStr) -> &OsStr {
    path.to_str().map_or(path, |text| text.trim_end_matches(['\r', '\n']).as_ref())
}

/// The variables that make a process record, by name.
pub type Environment = BTreeMap<&'static str, OsString>;

impl Settings {
    pub fn dir(&self) -> Option<PathBuf> {
        self.0.get(variable::DIR).map(PathBuf::from)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str()
    }

    pub fn environment(&self, dir: &Path, library: &Library) -> Environment {
        let mut environment = self.0.clone();
        environment.insert(variable::DIR, dir.into());
        environment.extend(super::task::slurm_times().map(|times| (variable::SLURM_TIMES, times.into())));
        environment.insert(PRELOAD, preload::ending_in(&library.path, env::var_os(PRELOAD).as_deref()));
        environment
    }
}
