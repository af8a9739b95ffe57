//! `commtrace doctor`.

use std::{
    env,
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use commtrace_analyzer::units::bytes;
use commtrace_settings::{
    ClockChoice, DEFAULT_SPOOL_DIR, FileSystem, FreeSpace, Limit, MIN_MAX_SIZE, SPOOL_CEILING, SpoolReason, Storage,
    TRACE_CEILING, Usage, command_line::find_executable, cycle_counter_is_usable, file_size_limit, launcher_size,
    parse_choice, parse_layers, parse_max_size, spool_ceiling, trace_ceiling, variable,
};

use crate::launch::{
    directory, embedded,
    program::{Program, STATIC_NCCL},
    recording::{checked, from_environment},
    runtime,
};

/// Say which MPI runtimes, clock and storage a trace would use here, and what would stop tracing
#[derive(clap::Args)]
pub struct Args {
    /// A program to inspect; it is not run
    program: Option<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let program = args.program.map(|word| find_executable(&word).unwrap_or(word.into()));
    let program = program.map(|path| Program::inspect(&path).map(|program| (path, program))).transpose()?;

    let mut findings = Findings::default();
    findings.library();
    findings.runtimes();
    findings.clock();
    findings.storage()?;
    findings.settings();
    if let Some((path, program)) = program {
        findings.program(&path, program);
    }
    io::stdout().write_all(findings.text().as_bytes())?;
    Ok(if findings.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Default)]
struct Findings {
    facts: Vec<(&'static str, String)>,
    hints: Vec<String>,
    problems: Vec<String>,
}

impl Findings {
    fn fact(&mut self, topic: &'static str, text: impl Display) {
        self.facts.push((topic, text.to_string()));
    }

    fn library(&mut self) {
        self.fact("Version", env!("CARGO_PKG_VERSION"));
        match embedded::unpack() {
            Ok(library) => {
                self.fact("Library", library.path.display());
                self.hints.extend(library.cache_refused.map(|why| {
                    format!("Other nodes may not see the library, which is outside the cache ({why}); set XDG_CACHE_HOME to a shared directory.")
                }));
            }
            Err(error) => self.problems.push(format!("{error:#}")),
        }
    }

    fn runtimes(&mut self) {
        let libraries = runtime::libraries();
        if libraries.is_empty() {
            self.fact("MPI", "none found on PATH, LD_LIBRARY_PATH or in the system's directories");
        }
        for library in libraries {
            self.fact("MPI", format_args!("{}: {}", library.path.display(), library.abi));
        }
        let launchers = runtime::launchers();
        if launchers.is_empty() {
            self.fact("Launcher", "none found on PATH");
        }
        for launcher in launchers {
            let version = launcher.version.as_deref().unwrap_or("unknown version");
            self.fact("Launcher", format_args!("{}: {version}", launcher.path.display()));
        }
    }

    fn clock(&mut self) {
        let clock = match setting(variable::CLOCK, parse_choice) {
            Some(ClockChoice::Monotonic) => "monotonic clock, as COMMTRACE_CLOCK asks",
            _ if cycle_counter_is_usable() => "cycle counter",
            _ => "monotonic clock, because the cycle counter is not reliable here; each call costs a little more",
        };
        self.fact("Clock", clock);
    }

    fn storage(&mut self) -> Result<()> {
        let dir = directory_setting(variable::DIR, ".")?;
        self.fact("Directory", dir.display());
        self.problems.extend(directory::obstacle(&dir));

        let (max_size, ranks) = (setting(variable::MAX_SIZE, parse_max_size), launcher_size().unwrap_or(1));
        self.budget(&dir, max_size, ranks);

        let reason = SpoolReason::of(&dir, max_size.is_none().then_some(ranks));
        let why_network = match (setting(variable::STORAGE, parse_choice), reason) {
            (Some(Storage::Network), _) => "as COMMTRACE_STORAGE asks".into(),
            (None | Some(Storage::Auto), Some(SpoolReason::LittleSpace)) => "because the disk has little room".into(),
            (None | Some(Storage::Auto), Some(SpoolReason::FileSystem(kind))) => {
                format!("because the directory is on {}", kind.name())
            }
            _ => {
                self.fact("Storage", "local: buffers are mapped in the directory");
                self.mapping_risk("The directory", &dir, "COMMTRACE_STORAGE=local");
                return Ok(());
            }
        };
        let spool = directory_setting(variable::SPOOL_DIR, DEFAULT_SPOOL_DIR)?;
        self.fact(
            "Storage",
            format_args!("network, {why_network}: buffers are in {} and copied every second", spool.display()),
        );
        let share = whole_share(&FreeSpace::of(&spool));
        let [for_node, for_process] = [SPOOL_CEILING, spool_ceiling(1)].map(|ceiling| bytes(share.min(ceiling)));
        self.fact("Spool", format_args!("up to {for_node} for the node's ranks together, and {for_process} for one"));
        self.mapping_risk("The spool", &spool, "COMMTRACE_SPOOL_DIR");
        self.problems.extend(directory::obstacle(&spool));
        Ok(())
    }

    fn budget(&mut self, dir: &Path, max_size: Option<u64>, ranks: u32) {
        let space = FreeSpace::of(dir);
        let (free, limit) = space.bytes;
        let what = match limit {
            Limit::Quota => "left in the quota",
            Limit::Memory => "of memory that files may take",
            _ => "free",
        };
        if let Some(size) = max_size {
            self.fact("Budget", format_args!("{} for each process, as COMMTRACE_MAX_SIZE asks", bytes(size)));
            self.hints.extend((size.saturating_mul(ranks.into()) > free).then(|| {
                format!(
                    "COMMTRACE_MAX_SIZE allows more than the {} {what}, so the trace can fill the disk.",
                    bytes(free)
                )
            }));
        } else {
            let for_job = whole_share(&space);
            let (for_job, for_process) = (bytes(for_job.min(TRACE_CEILING)), bytes(for_job.min(trace_ceiling(1))));
            let of =
                if free == u64::MAX { "the free space is unknown".into() } else { format!("{} {what}", bytes(free)) };
            self.fact(
                "Budget",
                format_args!("up to {for_job} for the job's ranks together, and {for_process} for one; {of}"),
            );
            if let FileSystem::Network(kind) = FileSystem::of(dir) {
                self.hints.push(format!("A quota that {kind}'s servers keep may not show here; if you have one, set COMMTRACE_MAX_SIZE to stay well within it."));
            }
            self.hints.extend((whole_share(&space) / u64::from(ranks.max(1)) < MIN_MAX_SIZE).then(|| {
                "With so little room, the trace will hold totals and few calls; set COMMTRACE_DIR to another disk."
                    .into()
            }));
        }
        if file_size_limit() != u64::MAX {
            self.fact("Budget", format_args!("in files of at most {}, as `ulimit -f` asks", bytes(file_size_limit())));
        }
    }

    /// For a directory in which `cause` has buffers mapped, whatever its file system.
    fn mapping_risk(&mut self, subject: &str, dir: &Path, cause: &str) {
        let file_system = FileSystem::of(dir);
        let risk = match file_system {
            FileSystem::Mappable => return,
            FileSystem::Network(_) => "a slow server stall the job",
            FileSystem::CopyOnWrite(_) | FileSystem::Unknown => "a full disk end the job with SIGBUS",
        };
        self.hints.push(format!("{subject} is on {}, where {cause} may let {risk}.", file_system.name()));
    }

    fn settings(&mut self) {
        for (name, value) in env::vars_os().filter(|(_, value)| !value.as_encoded_bytes().trim_ascii().is_empty()) {
            let name = name.to_string_lossy();
            if variable::ALL.contains(&&*name) || variable::WITHOUT_FLAG.contains(&&*name) {
                match checked(&name, &value) {
                    Ok(value) => self.fact("Setting", format_args!("{name}={}", value.display())),
                    Err(error) => self.problems.push(format!("{name}: {error}")),
                }
            } else if name.starts_with("COMMTRACE_") && name != "COMMTRACE_MPIRUN" {
                self.hints
                    .push(format!("{name} is not a setting, and has no effect; `commtrace run --help` lists them."));
            }
        }
        if setting(variable::LAYERS, parse_layers).is_some_and(|layers| layers.is_empty()) {
            self.problems.push("COMMTRACE_LAYERS is none, so nothing is recorded".into());
        }
    }

    fn program(&mut self, path: &Path, program: Program) {
        let name = path.display();
        let Program::Binary(binary) = program else {
            self.fact("Program", format_args!("{name}: a script"));
            self.hints.push("A script is traced through the programs that it starts; name one of those.".into());
            return;
        };
        match &binary.mpi {
            Some(mpi) => self.fact("Program", format_args!("{name}: {}, from {}", mpi.abi, mpi.path.display())),
            None if !binary.others.is_empty() => {}
            None => self.fact("Program", format_args!("{name}: not linked to a shared MPI library")),
        }
        for (library, path) in &binary.others {
            self.fact("Program", format_args!("{name}: {library}, from {}", path.display()));
        }
        if binary.has_static_nccl {
            self.hints.push(format!("{name} {STATIC_NCCL}."));
        }
        if !binary.obstacles.is_empty() {
            self.problems.extend(binary.obstacles.iter().map(|obstacle| format!("{name} {obstacle}")));
        } else if !binary.is_linked_to_runtime() {
            self.hints
                .push("It is traced only if it loads MPI, UCX, NCCL or the like while it runs, as Python does.".into());
        } else if !binary.has_source_lines {
            self.hints.push("It holds no debug info; build it with -g to see call sites as file:line.".into());
        }
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        let mut previous = "";
        for (topic, fact) in &self.facts {
            lines.push(format!("{:<11}{fact}", if *topic == previous { "" } else { topic }));
            previous = topic;
        }
        lines.push(String::new());
        lines.extend(self.hints.iter().map(|hint| format!("Hint: {hint}")));
        lines.extend(self.problems.iter().map(|problem| format!("Problem: {problem}.")));
        if self.problems.is_empty() {
            lines.push("Nothing found that would stop tracing.".into());
        }
        lines.join("\n") + "\n"
    }
}

fn whole_share(space: &FreeSpace) -> u64 {
    space.share(1, Usage::default(), 0).bytes.0
}

/// A variable as the library reads it: a bad value counts as unset.
fn setting<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
    parse(from_environment(name)?.to_str()?).ok()
}

fn directory_setting(name: &str, default: &str) -> Result<PathBuf> {
    Ok(checked(name, &from_environment(name).unwrap_or(default.into()))?.into())
}
