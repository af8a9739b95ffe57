//! Why a job is slow: its waits, their root causes, its critical path and its efficiency.

mod blame;
mod bursts;
mod code;
mod efficiency;
mod gain;
mod lateness;
mod links;
mod path;
mod reasons;
mod roles;
pub(crate) mod rows;
mod samples;
mod steps;
mod tally;
mod top;
mod verdict;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use blame::Blame;
pub(crate) use bursts::Bursts;
use links::Links;
use rows::RootCause;
pub(crate) use rows::Split;
use steps::StepTally;
use tally::Tally;

use super::{Profile, Report, callers::Callers};
use crate::{
    job::{Job, Nanos},
    saved::{self, Saved},
    units::time,
    waits::{
        LocationIndex, PathLog, PathSums, Place, RankStep, RankSummary, Segment, Step, Transit, Unblamed, Wait,
        WaitSink, Waiting,
        model::{Edge, Model, ModelLog},
    },
};

pub(crate) struct Slowness<'a> {
    job: &'a Job,
    waiting: &'a Waiting<'a>,
    tally: Tally<'a>,
    blame: Blame<'a>,
    links: Links<'a>,
    path: PathLog,
    /// Of the part of a running job that an earlier reading has logged.
    earlier_path: PathSums,
    steps: StepTally,
    /// `None` where the report predicts nothing, or is lent a model.
    model: Option<ModelLog<'a>>,
    lent_model: Option<&'a Model<'a>>,
}

impl WaitSink for Slowness<'_> {
    fn wants_edges(&self) -> bool {
        self.model.is_some()
    }

    fn rank_step(&mut self, location: LocationIndex, step: &RankStep) {
        self.steps.count(self.waiting.locations[location].rank);
        self.model.rank_step(location, step);
    }

    fn job_step(&mut self, step: &Step) {
        self.steps.add(step);
    }

    fn settled(&mut self, time: Nanos, edges: &mut Vec<Edge>) {
        self.model.settled(time, edges);
    }

    #[inline]
    fn segment(&mut self, segment: &Segment) {
        self.steps.segment(segment);
        self.model.segment(segment);
        self.blame.segment(segment);
        self.path.segment(segment);
    }

    #[inline]
    fn wait(&mut self, wait: &Wait) {
        self.tally.add(wait);
        self.blame.wait(wait);
        self.path.wait(wait);
    }

    fn short_wait(&mut self, wait: &Wait) {
        self.blame.note_in_step(wait);
    }

    fn transit(&mut self, transit: &Transit) {
        self.links.add(transit);
    }

    fn suspend(&mut self, starts: &[Nanos], out: &mut Vec<u8>) -> Option<()> {
        let Self { job: _, waiting, tally, blame, links, path, earlier_path, steps, model: _, lent_model: _ } = self;
        waiting.places.save(out);
        saved::save(steps, out);
        [tally as &dyn Saved, blame, links].into_iter().for_each(|part| part.save(out));
        earlier_path.followed_by(path, starts).ok().map(|sums| saved::save(&sums, out))
    }

    fn resume(&mut self, input: &mut &[u8]) -> Option<()> {
        self.waiting.places.restore(input)?;
        self.steps = saved::restore(input)?;
        [&mut self.tally as &mut dyn Saved, &mut self.blame, &mut self.links]
            .into_iter()
            .try_for_each(|it| it.restore(input))?;
        saved::restore(input).map(|sums| self.earlier_path = sums)
    }
}

impl<'a> Slowness<'a> {
    pub(crate) fn new(job: &'a Job, waiting: &'a Waiting<'a>) -> Self {
        let model = gain::is_predicted(job).then(|| ModelLog::new(&waiting.locations));
        Self { model, ..Self::without_model(job, waiting) }
    }

    /// For a replay that logs a model anyway, which it then lends.
    pub(crate) fn without_model(job: &'a Job, waiting: &'a Waiting<'a>) -> Self {
        let (tally, links) = (Tally::new(&waiting.locations), Links::new(&waiting.locations));
        Self {
            job,
            waiting,
            tally,
            blame: Blame::new(job, waiting),
            links,
            path: PathLog::default(),
            earlier_path: PathSums::default(),
            steps: StepTally::default(),
            model: None,
            lent_model: None,
        }
    }

    pub(crate) fn with_model(self, model: &'a Model<'a>) -> Self {
        Self { lent_model: gain::is_predicted(self.job).then_some(model), ..self }
    }

    /// The time that was spent waiting at each place.
    pub(crate) fn by_place(&self) -> impl Iterator<Item = (Arc<Place>, u64)> {
        self.tally.by_place().into_iter().map(|(place, time_ns)| (self.waiting.places.get(place), time_ns))
    }

    /// Fills in its part of a report that has the rest.
    pub(crate) fn conclude(
        self,
        report: &mut Report,
        profiles: &[Profile],
        summaries: &[RankSummary],
        unblamed: Unblamed,
    ) {
        let Self { job, waiting, tally, mut blame, links, path, earlier_path, steps, model, lent_model } = self;
        report.waits = tally.rows(&waiting.places);
        report.waiting_ns = report.waits.iter().fold(0, |sum, row| sum.saturating_add(row.time_ns));
        report.unblamed_ns = unblamed.uncertain_ns.saturating_add(unblamed.overtaken_ns);
        report.root_causes = blame.rows();
        join_paths(report);
        let seen_ns = efficiency::fill_in(report, profiles, summaries, &tally);
        report.roles = roles::roles(job, profiles, &report.per_rank);
        match path::summarise(job, waiting, path, &earlier_path, summaries) {
            Ok(path) => report.critical_path = Some(path),
            Err(error) => report.notes.push(format!(
                "There is no critical path: its scratch file failed: {error}. TMPDIR says where that goes."
            )),
        }
        if unblamed.uncertain_ns > seen_ns / 1000 {
            let time = time(unblamed.uncertain_ns);
            let note = format!("Waits of {time} in all are within the clocks' uncertainty, and count as transfer.");
            report.notes.push(note);
        }
        if unblamed.overtaken_ns > seen_ns / 1000 {
            let time = time(unblamed.overtaken_ns);
            let note = format!("Waits of {time} in all count as transfer: their partners completed too much later.");
            report.notes.push(note);
        }
        if tally.has_assumed_waits() {
            let note = "Progress calls are not recorded, so a UCX or UCC program is taken to wait from its last call until a \
                        request completes, if that is soon after its partner came.";
            report.notes.push(note.into());
        }
        let evidence = verdict::Evidence { job, profiles, summaries, blame: &blame, links: &links, seen_ns };
        verdict::give(report, &evidence);
        steps.conclude(report, waiting, &blame);
        let predicted = match (model, lent_model) {
            _ if report.efficiency.is_none() => Ok(()),
            (Some(log), _) => Model::fit(log, summaries).and_then(|model| gain::add(report, job, &model, summaries)),
            (_, lent) => lent.map_or(Ok(()), |model| gain::add(report, job, model, summaries)),
        };
        if let Err(error) = predicted {
            let note = format!("No gain is predicted: a scratch file failed: {error}. TMPDIR says where that goes.");
            report.notes.push(note);
        }
    }
}

/// Gives each path its delay cost, and paths and root causes the frame by which they are shown.
fn join_paths(report: &mut Report) {
    let callers = Callers::of(report.paths.iter().map(|row| (row.function.clone(), row.path.clone())));
    let mut costs = BTreeMap::<_, u64>::new();
    for cause in &mut report.root_causes {
        cause.caller = callers.find(&cause.function, &cause.path);
        let cost_ns = costs.entry((cause.function.clone(), cause.path.clone())).or_default();
        *cost_ns = cost_ns.saturating_add(cause.cost_ns);
    }
    for row in &mut report.paths {
        row.caller = callers.find(&row.function, &row.path);
        row.cost_ns = costs.remove(&(row.function.clone(), row.path.clone())).unwrap_or(0);
    }
}
