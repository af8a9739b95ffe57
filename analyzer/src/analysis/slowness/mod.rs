//! Why a job is slow: its waits, their root causes, its critical path and its efficiency.

mod blame;
mod bursts;
mod debts;
mod efficiency;
mod lateness;
mod links;
mod path;
pub mod rows;
mod tally;
mod verdict;

use std::sync::Arc;

use blame::Blame;
pub use bursts::Bursts;
use links::Links;
use tally::Tally;

use super::{profile::Profile, report::Report};
use crate::{
    Job,
    units::time,
    waiting::{PathLog, Place, Presence, Stretch, Transit, Unblamed, Wait, WaitSink, Waiting},
};

pub struct Slowness<'a> {
    job: &'a Job,
    waiting: &'a Waiting<'a>,
    tally: Tally<'a>,
    blame: Blame<'a>,
    links: Links<'a>,
    path: PathLog,
}

impl WaitSink for Slowness<'_> {
    #[inline]
    fn stretch(&mut self, stretch: &Stretch) {
        self.blame.stretch(stretch);
        self.path.add_stretch(stretch);
    }

    #[inline]
    fn wait(&mut self, wait: &Wait) {
        self.tally.add(wait);
        self.blame.wait(wait);
        self.path.add_wait(wait);
    }

    fn short_wait(&mut self, wait: &Wait) {
        self.blame.meet(wait);
    }

    fn transit(&mut self, transit: &Transit) {
        self.links.add(transit);
    }
}

impl<'a> Slowness<'a> {
    pub fn new(job: &'a Job, waiting: &'a Waiting<'a>) -> Self {
        let (tally, links) = (Tally::new(&waiting.strands), Links::new(&waiting.strands));
        Self { job, waiting, tally, blame: Blame::new(job, waiting), links, path: PathLog::default() }
    }

    /// The time that was spent waiting at each place.
    pub fn by_place(&self) -> impl Iterator<Item = (Arc<Place>, u64)> {
        self.tally.by_place().into_iter().map(|(place, time_ns)| (self.waiting.places.get(place), time_ns))
    }

    /// Fills in its part of a report that has the rest.
    pub fn conclude(self, report: &mut Report, profiles: &[Profile], presences: &[Presence], unblamed: Unblamed) {
        let Self { job, waiting, tally, blame, links, path } = self;
        report.waits = tally.rows(&waiting.places);
        report.waiting_ns = report.waits.iter().fold(0, |sum, row| sum.saturating_add(row.time_ns));
        report.unblamed_ns = unblamed.uncertain_ns.saturating_add(unblamed.overtaken_ns);
        report.root_causes = blame.rows();
        let seen_ns = efficiency::fill_in(report, presences, &tally);
        match path::summarise(job, waiting, path, presences) {
            Ok(path) => report.critical_path = Some(path),
            Err(error) => report.notes.push(format!(
                "There is no critical path: its scratch file failed: {error}. TMPDIR says where that goes."
            )),
        }
        if unblamed.uncertain_ns > seen_ns / 1000 {
            let time = time(unblamed.uncertain_ns);
            report
                .notes
                .push(format!("Waits of {time} in all are within the clocks' uncertainty, and count as transfer."));
        }
        if unblamed.overtaken_ns > seen_ns / 1000 {
            let time = time(unblamed.overtaken_ns);
            report
                .notes
                .push(format!("Waits of {time} in all count as transfer: their partners completed too much later."));
        }
        if tally.has_assumed_waits() {
            let note = "Progress calls are not recorded, so a UCX or UCC program is taken to wait from its last call until a \
                        request completes, if that is soon after its partner came.";
            report.notes.push(note.into());
        }
        verdict::give(report, &verdict::Evidence { job, profiles, presences, blame: &blame, links: &links, seen_ns });
    }
}
