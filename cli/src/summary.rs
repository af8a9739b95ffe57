//! What `run` does with the trace once its job has ended.

use std::{
    io::ErrorKind,
    path::Path,
    time::{Duration, Instant},
};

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
/// The steps before the last that get a verdict.
const MAX_EARLIER_STEPS: usize = 16;
const TASK_PATIENCE: Duration = Duration::from_secs(5);

/// Prints the verdict of each attempt that has just run. Of the last, it prints the whole report and writes the timeline.
pub fn print_and_export(dir: &Path, is_new: &impl Fn(&Path) -> bool) -> anyhow::Result<()> {
    let trace = Trace::open(&[dir.into()])?;
    let (attempts, mut earlier) = (trace.attempts(), trace.attempts_in(is_new));
    earlier.retain(|&number| number != attempts.len());
    // Tasks that each were a world of their own all have the same verdict.
    earlier.retain(|&number| !attempts[number - 1].is_separate_world() || !attempts[number].is_separate_world());
    for &number in &earlier[earlier.len().saturating_sub(MAX_EARLIER_STEPS)..] {
        let job = input::load(Trace::open(&[dir.into()])?, Some(number))?;
        let mut report = with_bar("reading", |progress| Report::of(&job, progress));
        report.healthy.then(|| report.heed(&with_bar("checking", |progress| Check::for_export(&job, progress))));
        eprint!("\n{}", text::render_briefly(&report));
    }
    let job = input::load(trace, Some(attempts.len()))?;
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

pub fn wait_for_other_tasks(dir: &Path, is_new: &impl Fn(&Path) -> bool) {
    let start = Instant::now();
    while start.elapsed() < TASK_PATIENCE && Trace::open(&[dir.into()]).is_ok_and(|it| it.has_unfinished(is_new)) {
        std::thread::sleep(start.elapsed().max(Duration::from_millis(10)) / 2);
    }
}

/// Opening a trace fetches what its killed processes left on this node.
pub fn collect(dir: &Path) {
    let _ = Trace::open(&[dir.into()]);
}
