//! `commtrace tune`.

use std::{collections::BTreeSet, ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use commtrace_analyzer::Report;

use crate::{
    input::Input,
    progress::with_bar,
    text,
    tune::{
        Bench,
        advice::{Advice, THRESHOLDS, advise},
        worker::Setup,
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
    let parts =
        "_TLS _DEVICES PROTO_ENABLE PROTOS SEG_SIZE FIFO_ RNDV_ _RAILS BCOPY_ _TM_ GID_INDEX SNDBUF RCVBUF NODELAY";
    parts.split(' ').any(|part| name.contains(part))
        && !THRESHOLDS.contains(&name)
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
    let contexts = job.ucx_settings();
    let settings = contexts.first().copied().unwrap_or(&used.settings);
    let inherited = |(name, value): &&(String, String)| {
        shapes_transfers(name) && std::env::var_os(name).is_none() && !value.contains('\0')
    };
    let own =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let own = own.filter(|(name, _)| name.starts_with("UCX_") && shapes_transfers(name));
    let (environment, modified) =
        settings.iter().filter(inherited).cloned().chain(own).partition(|(name, _)| name.starts_with("UCX_"));
    let bench = Bench {
        library: args.library.or(jobs_own).unwrap_or("libucp.so.0".into()),
        setup: Setup { environment, modified, ignores_own_files: !contexts.is_empty() },
        launcher: args.launcher,
        rounds: args.rounds.into(),
    };
    let was = THRESHOLDS.map(|name| settings.iter().find(|it| it.0 == name).map_or("auto".into(), |it| it.1.clone()));
    eprintln!("commtrace: measuring with {}", bench.library.display());
    let mut advice = advise(&bench, &report.tagged_sizes, &was)?;
    advice.notes.extend(note_on_settings(&contexts));
    advice.notes.extend(notes(&advice, &report, &used.version));
    let output = if args.json { serde_json::to_string_pretty(&advice)? + "\n" } else { text::advice::render(&advice) };
    text::print(&output)
}

fn note_on_settings(contexts: &[&[(String, String)]]) -> Option<String> {
    let Some((first, others)) = contexts.split_first() else {
        return Some(
            "This trace has only the job's variables. A threshold from ucx.conf or from the program is taken to have been auto."
                .into(),
        );
    };
    let pairs = others.iter().flat_map(|other| {
        first.iter().chain(*other).filter(move |pair| !first.contains(pair) || !other.contains(pair))
    });
    let names = pairs.map(|(name, _)| name.as_str()).filter(|name| shapes_transfers(name) || THRESHOLDS.contains(name));
    let names = Vec::from_iter(BTreeSet::from_iter(names)).join(", ");
    (!names.is_empty())
        .then(|| format!("The job's UCX contexts differed in {names}. The lowest rank's first was followed."))
}

fn notes(advice: &Advice, report: &Report, job_version: &str) -> Vec<String> {
    let mut notes = Vec::new();
    if report.hosts.len() > 1 && advice.hosts[0] == advice.hosts[1] {
        notes.push(
            "The job ran on several hosts, and this is about one. Add `-- ssh HOST` to measure the network.".into(),
        );
    }
    let is_measured =
        |used: &str| advice.transports.iter().any(|name| used.contains(name)) || used.starts_with("self/");
    let used = report.protocols.iter().map(|row| row.transport.as_str());
    let others: BTreeSet<_> = used.filter(|&used| used != "unknown" && !is_measured(used)).collect();
    notes.extend(others.into_iter().map(|other| format!("The job also sent over {other}, which was not measured.")));
    if advice.version != job_version {
        notes.push(format!("The job ran with UCX {job_version}; name its libucp with --library."));
    }
    if advice.unmeasured_messages > 0 {
        notes.push(format!("{} messages of the least costly sizes were left out.", advice.unmeasured_messages));
    }
    notes
}
