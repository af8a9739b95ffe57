//! The process's settings, read from the environment at their first use.

use std::{ffi::OsString, path::PathBuf};

use commtrace_format::Layers;
use commtrace_settings::{
    self as settings, ClockChoice, DebugLevel, GpuDetail, RankSet, Sampling, Storage, Subsystem, variable,
};
use once_cell::race::OnceBox;

use super::trace_directory::TraceDirectory;

pub struct Config {
    pub dir: TraceDirectory,
    /// False if the process is only to say what is wrong with its settings.
    pub records: bool,
    pub layers: Layers,
    /// `None` for a share of the job's budget.
    pub max_size: Option<u64>,
    /// The ranks to record, with their text.
    pub ranks: Option<(RankSet, String)>,
    pub job_id: String,
    pub storage: Storage,
    pub spool_dir: PathBuf,
    pub clock: ClockChoice,
    pub gpu_detail: GpuDetail,
    pub keeps_runtime_log: bool,
    pub python_sites: bool,
    pub call_paths: bool,
    pub samples: Sampling,
    pub verifies_buffers: bool,
    pub debug: Option<DebugLevel>,
    pub subsystems: Vec<Subsystem>,
    /// Values that could not be read. Only a process that records says so.
    pub problems: Vec<String>,
}

pub fn config() -> &'static Config {
    static CONFIG: OnceBox<Config> = OnceBox::new();
    CONFIG.get_or_init(|| Box::new(Config::from_environment()))
}

/// Read apart from the rest, because `dlsym` runs long before a program has had the chance to set its own variables.
pub fn hooks_dlsym() -> bool {
    read(variable::DLSYM, settings::parse_switch, &mut Vec::new()).unwrap_or(true)
}

impl Config {
    fn from_environment() -> Self {
        let mut problems = Vec::new();
        let path = |name, default: &str| {
            let path = value(name).map_or(default.into(), without_line_ending);
            std::path::absolute(&path).unwrap_or(path)
        };
        read(variable::DLSYM, settings::parse_switch, &mut problems);
        let (mut dir, mut records) = (TraceDirectory::Given(path(variable::DIR, settings::DEFAULT_DIR)), true);
        let mut layers =
            read(variable::LAYERS, settings::parse_layers, &mut problems).unwrap_or_else(settings::default_layers);
        if value(variable::SITE_DIR).is_some() && value(variable::DIR).is_none() {
            if read(variable::SITE, settings::parse_switch, &mut problems) == Some(false) {
                layers = Layers::default();
            }
            // A pattern that is wrong must not put a trace into each user's working directory.
            match read(variable::SITE_DIR, str::parse, &mut problems) {
                Some(pattern) => dir = TraceDirectory::Site(pattern, Default::default()),
                None => records = false,
            }
        }
        Self {
            dir,
            records,
            layers,
            max_size: read(variable::MAX_SIZE, settings::parse_max_size, &mut problems),
            ranks: read(variable::RANKS, |text| Ok((text.parse()?, text.trim().into())), &mut problems),
            job_id: read(variable::JOB_ID, |text| Ok(text.trim().into()), &mut problems).unwrap_or_default(),
            storage: read(variable::STORAGE, settings::parse_choice, &mut problems).unwrap_or(Storage::Auto),
            spool_dir: path(variable::SPOOL_DIR, settings::DEFAULT_SPOOL_DIR),
            clock: read(variable::CLOCK, settings::parse_choice, &mut problems).unwrap_or(ClockChoice::Auto),
            gpu_detail: read(variable::GPU_DETAIL, settings::parse_choice, &mut problems).unwrap_or(GpuDetail::Auto),
            keeps_runtime_log: read(variable::NCCL_LOG, settings::parse_switch, &mut problems).unwrap_or(false),
            python_sites: read(variable::PYTHON_SITES, settings::parse_switch, &mut problems).unwrap_or(true),
            call_paths: read(variable::CALL_PATHS, settings::parse_switch, &mut problems).unwrap_or(true),
            samples: read(variable::SAMPLES, settings::parse_choice, &mut problems).unwrap_or(Sampling::Auto),
            verifies_buffers: read(variable::VERIFY_BUFFERS, settings::parse_switch, &mut problems).unwrap_or(false),
            debug: read(variable::DEBUG, settings::parse_choice, &mut problems),
            subsystems: read(variable::DEBUG_SUBSYS, settings::parse_subsystems, &mut problems)
                .unwrap_or_else(|| settings::parse_subsystems("all").unwrap_or_default()),
            problems,
        }
    }

    pub fn logs_calls(&self) -> bool {
        self.debug == Some(DebugLevel::Trace) && self.subsystems.contains(&Subsystem::Call)
    }
}

/// Open MPI passes every `OMPI_*` variable to remote ranks, so `commtrace run` sets those names too.
pub fn value(name: &str) -> Option<OsString> {
    let set = |name: &str| std::env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty());
    set(name).or_else(|| set(&format!("OMPI_{name}")))
}

/// A job script saved on Windows leaves a carriage return after each value.
fn without_line_ending(path: OsString) -> PathBuf {
    path.to_str().map(|text| text.trim_end_matches(['\r', '\n']).into()).unwrap_or_else(|| PathBuf::from(&path))
}

fn read<T>(name: &str, parse: impl Fn(&str) -> Result<T, String>, problems: &mut Vec<String>) -> Option<T> {
    parse(&value(name)?.to_string_lossy()).map_err(|why| problems.push(format!("{name} is ignored: {why}"))).ok()
}
