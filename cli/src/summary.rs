//! What `run` does with the trace once its job has ended.

use std::{io::ErrorKind, path::Path};

use commtrace_analyzer::{
    Error, Job, PerfettoOptions, Report, Trace, Window,
    check::{Check, Finding},
    units::bytes,
};
use commtrace_settings::FreeSpace;

use crate::{
    input,
    progress::with_bar,
    text,
    verbs::export::{DEFAULT_MAX_SLICES, export_perfetto},
};

/// More than most timelines take, compressed.
const BYTES_PER_SLICE: u64 = 32;
/// A timeline of fewer would show little but summaries.
const MIN_SLICES: u64 = 1000;

/// Prints the report of the newest attempt, which is the one that just ran, and writes its timeline.
pub fn print_and_export(dir: &Path) -> anyhow::Result<()> {
    let trace = Trace::open(&[dir.into()])?;
    let newest = trace.attempt_count();
    let job = input::load(trace, Some(newest))?;
    let check = with_bar("checking", |progress| Check::for_export(&job, progress));
    let mut report = with_bar("reading", |progress| Report::of(&job, progress));
    report.heed(&check);
    report.notes.extend(Check::left_out_of_export(&job).map(String::from));
    eprint!("\n{}\n", text::render(&report, text::Style::default()));
    if !check.findings.is_empty() {
        eprintln!("{}", text::findings::render_findings(&check));
    }
    write_timeline(&job, &check.findings, dir)
}

/// Nobody asked for this file, so it takes only a small part of what is free.
fn write_timeline(job: &Job, findings: &[Finding], dir: &Path) -> anyhow::Result<()> {
    let (path, max_bytes) = (dir.join(crate::launch::directory::TIMELINE), FreeSpace::of(dir).for_output());
    let elsewhere = format!("`commtrace export {} -o FILE` writes one elsewhere", dir.display());
    let mut max_slices = DEFAULT_MAX_SLICES.min(max_bytes / BYTES_PER_SLICE);
    while max_slices >= MIN_SLICES {
        let options = PerfettoOptions {
            ranks: &|_| true,
            window: Window::Between(None, None),
            max_slices: Some(max_slices),
            max_bytes: Some(max_bytes),
            findings,
        };
        match export_perfetto(job, &options, &path) {
            Err(error) if is_too_large(&error) => max_slices /= 4,
            result => return result,
        }
    }
    eprintln!(
        "commtrace: wrote no timeline, since the disk has only {} to spare for it; {elsewhere}",
        bytes(max_bytes)
    );
    Ok(())
}

fn is_too_large(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Unwritable(_, error)) if error.kind() == ErrorKind::FileTooLarge)
}

/// Opening a trace fetches what its killed processes left on this node.
pub fn collect(dir: &Path) {
    let _ = Trace::open(&[dir.into()]);
}
