//! One replay for all that an export needs: the timeline, the findings, the report and checkpoints.

use std::io;

use rayon::prelude::*;

use super::{
    Answers, Arrows, Census, CheckpointWriter, Checkpoints, Counters, Excerpt, Extent, Histogram, Output, PathTrack,
    Selection, StepTrack, Timeline, Waits,
};
use crate::{
    check::{Check, CollectiveChecker, Depth, Inspector, Messages},
    job::{Job, Member, Progress, Span},
    replay::{Replay, shards_for},
    report::{Matches, Profile, Report, Slowness, Totals},
    saved,
    waits::{PathLog, PathStep, WaitPass, Waited, Waiting},
};

/// Each that is not wanted is `None`, so that the replay is compiled only once.
type Observers<'a> = (
    (Option<Profile<'a>>, Option<Inspector<'a>>),
    ((Extent, Counters<'a>), (Option<Census<'a>>, Option<Timeline<'a>>)),
);
type Sinks<'a> = ((Option<Matches<'a>>, Option<Messages>), (Extent, Option<Arrows<'a>>));

#[derive(Clone, Copy)]
pub(crate) enum Slices<'a> {
    None,
    Count(&'a Selection),
    Write(&'a Selection, &'a Output),
}

pub(crate) enum Reading<'a> {
    /// It also fills in the answers that are missing.
    Whole {
        answers: &'a mut Answers,
        makes_checkpoints: bool,
    },
    Window(&'a Excerpt),
}

#[derive(Default)]
pub(crate) struct Passed {
    pub histogram: Histogram,
    pub arrows: u64,
    pub merged_calls: u64,
    pub path: Option<PathTrack>,
    pub checkpoints: Option<Checkpoints>,
}

fn end_period(pass: &mut WaitPass<Observers, Sinks>, writer: &mut CheckpointWriter) {
    let (mut state, mut extent, (observers, sinks)) = (Vec::new(), Span::EMPTY, pass.watchers());
    for (_, ((own, counters), _)) in observers {
        extent.extend(own.take());
        saved::save(&counters.totals, &mut state);
    }
    sinks.for_each(|(_, (own, _))| extent.extend(own.take()));
    extent.extend(pass.save(&mut state));
    writer.end_period(extent);
    writer.begin_period(&state, pass.calls_read());
}

fn read_whole(pass: &mut WaitPass<Observers, Sinks>, mut writer: Option<&mut CheckpointWriter>, progress: Progress) {
    while !pass.has_ended() {
        pass.round(progress);
        if let Some(writer) = &mut writer
            && writer.count_round(pass.calls_read())
            && !pass.has_ended()
        {
            end_period(pass, writer);
        }
    }
}

fn read_window(pass: &mut WaitPass<Observers, Sinks>, excerpt: &Excerpt, progress: Progress) -> Option<()> {
    for stretch in &excerpt.stretches {
        if let Some(mut state) = stretch.start.as_deref() {
            for (_, ((_, counters), _)) in pass.watchers().0 {
                counters.skip_to(saved::restore(&mut state)?, stretch.follows_earlier_calls);
            }
            pass.restore(state)?;
        }
        (0..stretch.rounds).for_each(|_| pass.round(progress));
    }
    Some(())
}

pub(crate) fn unreadable_checkpoint() -> io::Error {
    io::Error::other("a checkpoint of the trace cannot be read back")
}

/// The errors are those of scratch files.
pub(crate) fn replay(job: &Job, reading: Reading, slices: Slices, progress: Progress) -> io::Result<Passed> {
    let (waiting, collectives) = (Waiting::new(job), CollectiveChecker::new(job));
    let (answers, mut writer, excerpt) = match reading {
        Reading::Whole { answers, makes_checkpoints } => {
            (Some(answers), makes_checkpoints.then(CheckpointWriter::new), None)
        }
        Reading::Window(excerpt) => {
            waiting.places.restore(&mut &excerpt.places[..]).ok_or_else(unreadable_checkpoint)?;
            (None, None, Some(excerpt))
        }
    };
    let checks = answers.as_ref().is_some_and(|it| it.check.is_none());
    let reports = answers.as_ref().is_some_and(|it| it.wants_report && it.report.is_none());
    let (counted, written) = match slices {
        Slices::None => (None, None),
        Slices::Count(selection) => (Some(selection), None),
        Slices::Write(selection, output) => (None, Some((selection, output))),
    };
    let job_end = job.end();
    let new_observers = |member| -> Observers {
        let is_chosen = |selection: &Selection, member: &Member| selection.ranks[member.rank.0 as usize];
        let written = written.filter(|(selection, _)| is_chosen(selection, member));
        let timeline = written.map(|(selection, output)| Timeline::new(job, member, selection, job_end, output));
        let census = counted.filter(|selection| is_chosen(selection, member)).map(Census::new);
        let profile = reports.then(|| Profile::new(job, member, Totals::default()));
        let inspector = checks.then(|| Inspector::new(job, &collectives, member));
        ((profile, inspector), ((Extent::default(), Counters::new(member, written)), (census, timeline)))
    };
    let new_sinks = || -> Sinks {
        let arrows = written.map(|(selection, output)| Arrows::new(selection, output));
        ((reports.then(|| Matches::new(job)), checks.then(Messages::default)), (Extent::default(), arrows))
    };
    let waits = written.map(|(selection, output)| Waits::new(job, &waiting, selection, output));
    let log = (excerpt.is_none() && (written.is_some() || writer.is_some())).then(PathLog::without_segments);
    let steps = written.map(|(selection, output)| StepTrack::new(selection, output));
    let mut wait_sinks = (reports.then(|| Slowness::new(job, &waiting)), ((waits, steps), log));
    let (shards, mut is_read) = (excerpt.map_or_else(|| shards_for(&job.team), |it| it.shards), true);
    let Waited { replay: Replay { observers, sinks, leftovers }, summaries, unblamed, mut extent } = waiting
        .replay_with(shards, new_observers, new_sinks, &mut wait_sinks, |pass| match excerpt {
            Some(excerpt) => is_read = read_window(pass, excerpt, progress).is_some(),
            None => read_whole(pass, writer.as_mut(), progress),
        });
    is_read.then_some(()).ok_or_else(unreadable_checkpoint)?;

    let mut passed = Passed { path: written.map(|(selection, _)| PathTrack::new(selection)), ..Passed::default() };
    let (mut profiles, mut inspectors, mut timelines) = (Vec::new(), Vec::new(), Vec::new());
    for ((profile, inspector), ((mut own, counters), (census, timeline))) in observers {
        profiles.extend(profile);
        inspectors.extend(inspector);
        extent.extend(own.take());
        census.into_iter().for_each(|census| passed.histogram.add(&census.histogram));
        timelines.extend(timeline.map(|timeline| (timeline, counters)));
    }
    let finish = |(timeline, counters): (Timeline, Counters)| {
        counters.finish();
        timeline.finish()
    };
    for (arrows, merged_calls) in timelines.into_par_iter().map(finish).collect::<Vec<_>>() {
        (passed.arrows, passed.merged_calls) =
            (passed.arrows + arrows, passed.merged_calls.saturating_add(merged_calls));
    }
    let (mut matches, mut messages) = (Vec::new(), Vec::new());
    for ((own_matches, own_messages), (mut own, arrows)) in sinks {
        matches.extend(own_matches);
        messages.extend(own_messages);
        extent.extend(own.take());
        passed.arrows += arrows.map_or(0, Arrows::finish);
    }
    let (slowness, ((waits, steps), log)) = wait_sinks;
    steps.into_iter().for_each(StepTrack::finish);
    waits.into_iter().for_each(Waits::finish);

    let mut add_leg = |rank, span| {
        passed.path.iter_mut().for_each(|path| path.add_leg(rank, span));
        writer.iter_mut().for_each(|writer| writer.add_leg(rank, span));
    };
    excerpt.iter().flat_map(|it| &it.legs).for_each(|&(rank, span)| add_leg(rank, span));
    let walked = log.map(|log| {
        log.walk(&summaries, |step| {
            if let PathStep::Leg(location, span) = step {
                add_leg(waiting.locations[location].rank, span);
            }
        })
    });
    if let Some(answers) = answers {
        let depth = Depth::for_export(job);
        if checks {
            answers.check = Some(Check::from_replay(job, depth, &collectives, inspectors, messages, progress));
        }
        if let Some(slowness) = slowness {
            let replay = Replay { observers: profiles, sinks: matches, leftovers };
            let waited = Waited { replay, summaries, unblamed, extent };
            answers.report = Report::from_replay(job, &waiting, waited, slowness, progress);
        }
    }
    walked.transpose()?;
    if let Some(mut writer) = writer {
        writer.end_period(extent);
        let checkpoints = writer.finish(job, shards, &waiting.places);
        // A timeline that has been written is worth more than its checkpoints.
        passed.checkpoints = if written.is_some() { checkpoints.ok() } else { Some(checkpoints?) };
    }
    Ok(passed)
}
