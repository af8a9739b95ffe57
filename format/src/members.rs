//! A group's members, as runs of evenly spaced world ranks. Most groups are one run, however large.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Run {
    /// The position in the group that follows this run's last.
    end: u32,
    first: u32,
    step: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Members(Vec<Run>);

impl Members {
    /// Ranks `0..size`.
    pub fn world(size: u32) -> Self {
        Self(vec![Run { end: size, first: 0, step: 1 }])
    }

    pub fn runs(&self) -> usize {
        self.0.len()
    }

    /// The world rank at `position`.
    pub fn get(&self, position: u32) -> Option<u32> {
        let index = self.0.partition_point(|run| run.end <= position);
        let run = self.0.get(index)?;
        let start = index.checked_sub(1).map_or(0, |previous| self.0[previous].end);
        (i64::from(run.first) + i64::from(position.checked_sub(start)?) * i64::from(run.step)).try_into().ok()
    }
}

impl FromIterator<u32> for Members {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        let (mut previous, mut run_length) = (0, 0);
        for (position, rank) in (0..).zip(ranks) {
            let step = rank.wrapping_sub(previous) as i32;
            match runs.last_mut() {
                Some(run) if run_length == 1 || run.step == step => (run.end, run.step) = (position + 1, step),
                _ => {
                    runs.push(Run { end: position + 1, first: rank, step: 0 });
                    run_length = 0;
                }
            }
            (previous, run_length) = (rank, run_length + 1);
        }
        Self(runs)
    }
}
