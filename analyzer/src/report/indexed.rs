//! The report as the index keeps it.

use borsh::{BorshDeserialize, BorshSerialize};
use rustc_hash::FxHashMap;

use super::{CallPath, Report};
use crate::{
    check::may_be_indexed,
    job::{Job, Parts, Progress},
};

const INDEX_NAME: &str = "report";

/// Each rank has rows of waits and root causes for the same few paths, so those rows give them by number.
#[derive(BorshSerialize, BorshDeserialize)]
struct Kept {
    report: Report,
    paths: Vec<CallPath>,
    path_numbers: Vec<u32>,
}

fn paths_of_rows(report: &mut Report) -> impl Iterator<Item = &mut CallPath> {
    let of_causes = report.root_causes.iter_mut().map(|row| &mut row.path);
    report.waits.iter_mut().map(|row| &mut row.path).chain(of_causes)
}

impl Kept {
    fn of(mut report: Report) -> Self {
        let (mut paths, mut numbers) = (Vec::new(), FxHashMap::default());
        let number = |path: &mut CallPath| {
            *numbers.entry(path.as_ptr()).or_insert_with(|| {
                paths.push(path.clone());
                paths.len() as u32 - 1
            })
        };
        let path_numbers = paths_of_rows(&mut report).map(number).collect();
        Self { report, paths, path_numbers }
    }

    fn into_report(self) -> Report {
        let Self { mut report, paths, path_numbers } = self;
        for (path, number) in paths_of_rows(&mut report).zip(path_numbers) {
            *path = paths.get(number as usize).cloned().unwrap_or_default();
        }
        report
    }
}

impl Report {
    pub fn of(job: &Job, progress: Progress) -> Self {
        Self::of_team(job, progress).expect("a job that has a team is reported by it")
    }

    /// Only the first worker gets it.
    pub fn of_team(job: &Job, progress: Progress) -> Option<Self> {
        Self::from_index(job).or_else(|| Some(Self::work_out(job, progress)?.written_to_index(job)))
    }

    pub(crate) fn from_index(job: &Job) -> Option<Self> {
        may_be_indexed(job).then(|| job.read_index(INDEX_NAME))?.map(Kept::into_report)
    }

    pub(super) fn written_to_index(self, job: &Job) -> Self {
        // The critical path's scratch file may have failed.
        if self.critical_path.is_none() || !may_be_indexed(job) {
            return self;
        }
        let kept = Kept::of(self);
        job.write_index(INDEX_NAME, &kept, &mut Parts::default());
        kept.into_report()
    }
}
