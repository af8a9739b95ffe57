//! One merged Perfetto timeline. `docs/export.md` says what is in it.

mod arguments;
mod arrows;
mod checkpoints;
mod counters;
mod critical_path;
mod extent;
mod network;
mod output;
mod pass;
mod proto;
mod rows;
mod samples;
mod selection;
mod sequence;
mod steps;
mod streams;
mod timeline;
mod tracks;
mod waits;
mod wire;

use std::{
    fs::File,
    io::{self, Seek},
    path::Path,
    time::Duration,
};

use arrows::{Arrows, MAX_DELAY_NS, flow_id};
use checkpoints::{CheckpointWriter, Checkpoints, Excerpt};
use counters::Counters;
use critical_path::PathTrack;
use extent::Extent;
use output::Output;
use pass::{Passed, Reading, Slices};
use proto::{EventType, Value};
use selection::{Census, Histogram, Selection};
use sequence::{Label, Sequence, Table};
use steps::StepTrack;
use timeline::Timeline;
use tracks::Track;
use waits::Waits;

use super::write_export;
use crate::{
    check::{Check, Depth, Finding},
    error::Error,
    job::{Conclusion, Job, Nanos, Outcome, Progress, Span, Window, excerpt},
    report::Report,
    units::name_ranks,
};

pub struct PerfettoOptions<'a> {
    pub ranks: &'a dyn Fn(u32) -> bool,
    pub window: Window,
    pub max_slices: Option<u64>,
    /// A file that would be longer is not written, and the error is of the kind `FileTooLarge`.
    pub max_bytes: Option<u64>,
}

/// What an export finds out on its way, even if it then fails to write its file.
#[derive(Default)]
pub struct Answers {
    /// As [`Check::for_export`] gives it.
    pub check: Option<Check>,
    pub wants_report: bool,
    pub report: Option<Report>,
}

#[derive(Debug)]
pub struct PerfettoSummary {
    pub slices: u64,
    pub arrows: u64,
    /// Calls that have no slice of their own, and the duration below which that is so.
    pub merged_calls: u64,
    pub shortest: Duration,
    pub window: std::ops::Range<Duration>,
}

/// The last is the job's outcome, unless it is the only attempt and has finished.
fn write_findings(root: &mut Sequence, job: &Job, findings: &[Finding], window: Span) {
    let conclusion = Conclusion::of(job, &|_, _| {});
    let has_outcome = conclusion.outcome != Outcome::Finished || conclusion.which_attempt().is_some();
    if has_outcome || !findings.is_empty() {
        root.declare(tracks::findings());
    }
    // Each has a nanosecond of its own, or Perfetto would nest them.
    let place = |time: Nanos, index: usize| time.clamp(window.begin, window.end).plus(index as u64);
    for (index, finding) in findings.iter().enumerate() {
        let label = root.label("finding", finding.kind.into());
        root.annotate_text("message", &finding.message);
        root.annotate_text("culprits", &name_ranks(&Vec::from_iter(finding.culprits.iter().copied())));
        root.labelled(EventType::Instant, tracks::FINDINGS, label, place(finding.time, index));
    }
    if has_outcome {
        let label = root.label("outcome", conclusion.outcome.into());
        root.annotate_text("message", &conclusion.verdict);
        root.annotate_text("attempt", &format!("{} of {}", conclusion.attempt, conclusion.attempts.len()));
        root.labelled(EventType::Instant, tracks::FINDINGS, label, place(job.end(), findings.len()));
    }
}

pub fn write_perfetto(
    job: &Job,
    options: &PerfettoOptions,
    answers: &mut Answers,
    path: &Path,
    progress: Progress,
) -> Result<PerfettoSummary, Error> {
    let (ranks, window) = excerpt(job, options.ranks, options.window)?;
    answers.check = answers.check.take().or_else(|| Check::from_index(job, Depth::for_export(job)));
    answers.report = answers.report.take().or_else(|| answers.wants_report.then(|| Report::from_index(job))?);
    let mut export = Export { job, options, answers, every_call: Selection::of_every_call(ranks, window), progress };
    let is_whole = window == Span { begin: Nanos(0), end: job.end() };
    let summary =
        write_export(path, |file| if is_whole { export.write_whole(file) } else { export.write_window(file) })?;
    job.sources.store();
    Ok(summary)
}

struct Export<'a> {
    job: &'a Job,
    options: &'a PerfettoOptions<'a>,
    answers: &'a mut Answers,
    every_call: Selection,
    progress: Progress<'a>,
}

impl Export<'_> {
    /// `count` is asked only if the slices may be too many.
    fn select(&self, count: impl FnOnce() -> io::Result<Histogram>) -> io::Result<Selection> {
        let mut selection = self.every_call.clone();
        if let Some(budget) = self.options.max_slices.filter(|&budget| !selection.plainly_fits(self.job, budget)) {
            selection.fit(self.job, budget, count()?);
        }
        Ok(selection)
    }

    /// A long trace's slices are estimated from a sample, and counted only if they then turn out too many.
    fn write_whole(&mut self, file: &mut File) -> io::Result<PerfettoSummary> {
        let can_start_again = file.metadata()?.is_file();
        let mut period = if can_start_again { self.every_call.sampling_period(self.job) } else { 1 };
        loop {
            let selection = self.select(|| Ok(self.every_call.count(self.job, period)))?;
            let (summary, is_within_budget) = self.write(file, &selection, None)?;
            if is_within_budget || std::mem::replace(&mut period, 1) == 1 {
                return Ok(summary);
            }
            file.set_len(0).and_then(|()| file.rewind())?;
        }
    }

    /// A window is read from checkpoints even where they have to be made first, so that the index changes nothing in it.
    fn write_window(&mut self, file: &mut File) -> io::Result<PerfettoSummary> {
        let (job, window, progress) = (self.job, self.every_call.window, self.progress);
        let excerpt = match Excerpt::from_index(job, window) {
            Some(excerpt) => excerpt,
            None => {
                let reading = Reading::Whole { answers: self.answers, makes_checkpoints: true };
                let checkpoints = pass::replay(job, reading, Slices::None, progress)?.checkpoints;
                checkpoints.and_then(|mut it| it.excerpt(window)).ok_or_else(pass::unreadable_checkpoint)?
            }
        };
        let count = || pass::replay(job, Reading::Window(&excerpt), Slices::Count(&self.every_call), progress);
        let selection = self.select(|| Ok(count()?.histogram))?;
        Ok(self.write(file, &selection, Some(&excerpt))?.0)
    }

    /// Also says whether the slices are within the budget.
    fn write(
        &mut self,
        file: &mut File,
        selection: &Selection,
        excerpt: Option<&Excerpt>,
    ) -> io::Result<(PerfettoSummary, bool)> {
        let (job, progress) = (self.job, self.progress);
        let output = Output::new(file.try_clone()?, self.options.max_bytes.unwrap_or(u64::MAX), 2 * job.members.len());
        let mut root = Sequence::new(&output, 0);
        root.declare(tracks::root());
        root.flush();
        let reading = match excerpt {
            Some(excerpt) => Reading::Window(excerpt),
            None => Reading::Whole { answers: self.answers, makes_checkpoints: Checkpoints::are_wanted(job) },
        };
        let Passed { arrows, merged_calls, path, .. } =
            pass::replay(job, reading, Slices::Write(selection, &output), progress)?;
        path.into_iter().for_each(|path| path.write(&mut root));
        root.flush();
        let is_within_budget = self.options.max_slices.is_none_or(|budget| output.slices() <= budget);

        let check = self.answers.check.get_or_insert_with(|| Check::for_export(job, progress));
        write_findings(&mut root, job, &check.findings, selection.window);
        root.flush();
        network::write_network(&mut root, job, selection);
        samples::write_samples(job, selection, &output);
        let duration = |time: Nanos| Duration::from_nanos(time.since(Nanos(0)));
        let shortest = Duration::from_nanos(selection.shortest_ns);
        let window = duration(selection.window.begin)..duration(selection.window.end);
        output.finish()?;
        Ok((PerfettoSummary { slices: output.slices(), arrows, merged_calls, shortest, window }, is_within_budget))
    }
}

#[cfg(test)]
mod windows_test;
