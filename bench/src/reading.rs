//! How fast the command reads a large trace, and in how much memory.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{bytes_under, median, workload};

const RUNS: usize = 3;
const ONE_CORE: &str = "report, on one core";

/// The command's stdout and stderr, its seconds, and its peak memory in MiB.
pub fn measure(command: &mut Command) -> Result<(String, f64, f64)> {
    let start = Instant::now();
    let (mut printed, writer) = std::io::pipe()?;
    let pid = command.stdout(writer.try_clone()?).stderr(writer).spawn()?.id();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut text = String::new();
    printed.read_to_string(&mut text)?;
    let (mut status, mut usage) = (0, libc::rusage::default());
    // Safety: the child is ours and not yet waited for, and both outputs are valid for writing.
    unsafe { libc::wait4(pid as libc::pid_t, &mut status, 0, &mut usage) };
    ensure!(status == 0, "{command:?} failed: {text}");
    Ok((text, start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 / 1024.0))
}

pub fn run(commtrace: &Path, calls: u64, ranks: u32, keep: Option<PathBuf>, runs: u8, only: &str) -> Result<()> {
    ensure!(ranks > 0 && ranks.is_multiple_of(4), "the number of ranks must be a multiple of 4");
    let scratch = tempfile::tempdir()?;
    let (dir, timeline) = (keep.unwrap_or(scratch.path().join("trace")), scratch.path().join("timeline"));
    std::fs::create_dir_all(&dir)?;
    let totals = workload::write(&dir, ranks, calls);
    println!(
        "{} calls on {ranks} ranks, {:.1} bytes per call\n",
        totals.calls,
        bytes_under(&dir)? as f64 / totals.calls as f64
    );

    let check_report = |text: &str| Ok(totals.are_in_report(text));
    let check_full = |text: &str| Ok(text.replace(',', "").contains(&format!(" {} arrows", totals.messages)));
    let check_budget = |text: &str| Ok(text.contains("merged into summary slices") || check_full(text)?);
    let timeline = timeline.display().to_string();
    type Check<'a> = &'a dyn Fn(&str) -> Result<bool>;
    let check_clean = |text: &str| Ok(text.contains("0 errors") && !text.contains("skipped"));
    let check_window = |text: &str| Ok(text.contains(" arrows") && !text.contains("merged"));
    let check_replay = |text: &str| {
        let found: Value = serde_json::from_str(text)?;
        let [measured, replayed] = ["measured_ns", "replayed_ns"].map(|it| found[it].as_u64().unwrap_or(0));
        Ok(50 * measured.abs_diff(replayed) < measured)
    };
    let check_archive = |text: &str| Ok(text.replace(',', "").contains(&format!(" {} messages", totals.messages)));
    let archive = scratch.path().join("otf2").display().to_string();
    let window = ["export", "--from", "20ms", "--to", "30ms", "-o", &timeline];
    // Each with whether the index is used. The median of those runs is one that finds it.
    let tasks: [(&str, &[&str], &str, Check); 12] = [
        ("report", &["report", "--json"], "off", &check_report),
        (ONE_CORE, &["report", "--json"], "off", &check_report),
        ("report, from the index", &["report", "--json"], "on", &check_report),
        ("predict", &["predict", "--json"], "off", &check_replay),
        ("predict, one change", &["predict", "--json", "--balance"], "off", &check_replay),
        ("check", &["check"], "off", &check_clean),
        ("check, from the index", &["check"], "on", &check_clean),
        ("export, every call", &["export", "--max-slices", "0", "-o", &timeline], "off", &check_full),
        ("export, OTF2", &["export", "--format", "otf2", "-o", &archive], "off", &check_archive),
        ("export, default budget", &["export", "-o", &timeline], "off", &check_budget),
        ("export, 10 ms", &window, "off", &check_window),
        ("export, 10 ms, from the index", &window, "on", &check_window),
    ];
    println!("| Task | Seconds | Million calls per second | Peak MiB |\n|---|---|---|---|");
    for (name, arguments, index, check) in tasks.into_iter().filter(|task| task.0.contains(only)) {
        let once = |_| {
            let mut command = Command::new(if name == ONE_CORE { Path::new("taskset") } else { commtrace });
            command.args((name == ONE_CORE).then_some([Path::new("-c"), Path::new("0"), commtrace]).iter().flatten());
            measure(command.args(arguments).arg(&dir).env("COMMTRACE_INDEX", index))
        };
        let runs = (0..if index == "on" { RUNS } else { runs.into() }).map(once).collect::<Result<Vec<_>>>()?;
        ensure!(check(&runs[runs.len() - 1].0)?, "{name} does not give the workload's totals: {:.2000}", runs[0].0);
        let seconds = median(runs.iter().map(|run| run.1).collect());
        let peak = median(runs.iter().map(|run| run.2).collect());
        println!("| {name} | {seconds:.3} | {:.1} | {peak:.0} |", totals.calls as f64 / seconds / 1e6);
    }
    Ok(())
}
