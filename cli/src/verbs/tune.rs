//! `commtrace tune`.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use commtrace_analyzer::Report;

use crate::{
    input::Input,
    progress::with_bar,
    text,
    tune::{
        Bench,
        advice::{THRESHOLDS, advise},
    },
};

/// Measure UCX's protocols at the sizes that a job sent, and recommend thresholds
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The libucp to measure [default: the job's, or else the system's]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// How often each case is measured
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = clap::value_parser!(u16).range(3..=1000))]
    rounds: u16,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    /// To measure between two hosts: `ssh HOST`, or a launcher that starts two processes
    #[arg(last = true, value_name = "LAUNCHER")]
    launcher: Vec<OsString>,
}

/// The job's settings that decide how messages travel. Others, such as a log file or a debugger's command, are not
/// taken from a trace.
fn shapes_transfers(name: &str) -> bool {
    let parts = ["_TLS", "_DEVICES", "PROTO_ENABLE", "_SEG_SIZE", "_FIFO_", "RNDV_SCHEME", "_RAILS", "BCOPY_THRESH"];
    parts.iter().any(|part| name.contains(part))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = args.input.load()?;
    let report = with_bar("reading", |progress| Report::of(&job, progress));
    let Some(used) =
        report.libraries.iter().find(|library| library.layer == "ucx").filter(|_| !report.tagged_sizes.is_empty())
    else {
        let idle = report.findings.iter().find(|finding| finding.kind == "ucx_idle");
        bail!(
            "there is nothing to tune, since the trace has no tagged UCX message to another process{}",
            idle.map_or(String::new(), |idle| format!(". {}", idle.message))
        );
    };
    let jobs_own = Some(PathBuf::from(&used.path)).filter(|path| path.is_absolute() && path.is_file());
    let inherited = |(name, value): &&(String, String)| {
        shapes_transfers(name) && std::env::var_os(name).is_none() && !value.contains('\0')
    };
    let own =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let own = own.filter(|(name, _)| name.starts_with("UCX_") && shapes_transfers(name));
    let bench = Bench {
        library: args.library.or(jobs_own).unwrap_or("libucp.so.0".into()),
        environment: used.settings.iter().filter(inherited).cloned().chain(own).collect(),
        launcher: args.launcher,
        rounds: args.rounds.into(),
    };
    let was =
        THRESHOLDS.map(|name| used.settings.iter().find(|it| it.0 == name).map_or("auto".into(), |it| it.1.clone()));
    eprintln!("commtrace: measuring with {}", bench.library.display());
    let advice = advise(&bench, &report.tagged_sizes, &was)?;
    let output = if args.json {
        serde_json::to_string_pretty(&advice)? + "\n"
    } else {
        text::advice::render(&advice, &used.version)
    };
    text::print(&output)
}
