//! What `run` does with the trace once its job has ended.

use std::{io::ErrorKind, path::Path};

use commtrace_analyzer::{
    Answers, Error, Job, PerfettoOptions, PerfettoSummary, Report, Trace, Window, check::Check, units::bytes,
    write_perfetto,
};
use commtrace_settings::FreeSpace;

use crate::{
    input,
    progress::with_bar,
    text,
    verbs::export::{DEFAULT_MAX_SLICES, describe_timeline},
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
    // Nobody asked for this file, so it takes only a small part of what is free.
    let (path, max_bytes) = (dir.join(crate::launch::directory::TIMELINE), FreeSpace::of(dir).for_output());
    let mut answers = Answers { wants_report: true, ..Answers::default() };
    let timeline = write_timeline(&job, &mut answers, &path, max_bytes);

    let check = answers.check.unwrap_or_else(|| with_bar("checking", |progress| Check::for_export(&job, progress)));
    let mut report = answers.report.unwrap_or_else(|| with_bar("reading", |progress| Report::of(&job, progress)));
    report.heed(&check);
    report.explain_attempts(&[dir.into()]);
    report.notes.extend(Check::left_out_of_export(&job).map(String::from));
    eprint!("\n{}\n", text::render(&report, text::Style::default()));
    if !check.findings.is_empty() {
        eprintln!("{}", text::findings::render_findings(&check));
    }
    match timeline? {
        Some((written, options)) => describe_timeline(&written, &options, &path),
        None => eprintln!(
            "commtrace: wrote no timeline, since the disk has only {} to spare for it; `commtrace export {} -o FILE` writes \
             one elsewhere",
            bytes(max_bytes),
            dir.display()
        ),
    }
    Ok(())
}

/// `None` if no timeline worth having fits.
fn write_timeline(
    job: &Job,
    answers: &mut Answers,
    path: &Path,
    max_bytes: u64,
) -> Result<Option<(PerfettoSummary, PerfettoOptions<'static>)>, Error> {
    let mut max_slices = DEFAULT_MAX_SLICES.min(max_bytes / BYTES_PER_SLICE);
    while max_slices >= MIN_SLICES {
        let options = PerfettoOptions {
            ranks: &|_| true,
            window: Window::Between(None, None),
            max_slices: Some(max_slices),
            max_bytes: Some(max_bytes),
        };
        match with_bar("reading", |progress| write_perfetto(job, &options, answers, path, progress)) {
            Err(Error::Unwritable(_, error)) if error.kind() == ErrorKind::FileTooLarge => max_slices /= 4,
            written => return Ok(Some((written?, options))),
        }
    }
    Ok(None)
}

/// Opening a trace fetches what its killed processes left on this node.
pub fn collect(dir: &Path) {
    let _ = Trace::open(&[dir.into()]);
}
