//! Divides a kernel's time among the operations that it ran side by side, as it does those of one group.
//!
//! Each gets a part in proportion to its bytes. So all have the group's bandwidth, and the parts add up to the kernel's time.

use std::collections::VecDeque;

use crate::ops::Variety;

/// A kernel's channels may be heard of in any order, but not after so many later kernels.
const MAX_OPEN: usize = 64;

pub(crate) struct Share {
    pub variety: Variety,
    pub time_ns: u64,
    pub is_shared: bool,
}

struct Kernel {
    timers: [u64; 2],
    operations: Vec<(Variety, u64)>,
}

/// The latest kernels of one communicator. It runs one at a time, so operations whose timers overlap are in the same.
#[derive(Default)]
pub(crate) struct Kernels(VecDeque<Kernel>);

impl Kernels {
    pub(crate) fn add(&mut self, timers: [u64; 2], variety: Variety, bytes: u64, settled: impl FnMut(Share)) {
        let mut new = Kernel { timers, operations: vec![(variety, bytes)] };
        let overlaps = |it: &Kernel| it.timers[0] < timers[1] && timers[0] < it.timers[1];
        while let Some(mut other) = self.0.iter().rposition(overlaps).and_then(|at| self.0.remove(at)) {
            other.timers = [other.timers[0].min(new.timers[0]), other.timers[1].max(new.timers[1])];
            other.operations.append(&mut new.operations);
            new = other;
        }
        self.0.push_back(new);
        self.settle(MAX_OPEN, settled);
    }

    /// Gives out the shares of all but the newest `kept` kernels.
    pub(crate) fn settle(&mut self, kept: usize, mut settled: impl FnMut(Share)) {
        for Kernel { timers: [begin, end], operations } in self.0.drain(..self.0.len().saturating_sub(kept)) {
            let weight = |bytes: u64| u128::from(bytes.max(1));
            let (mut time_left, mut weight_left) =
                (u128::from(end.saturating_sub(begin)), operations.iter().map(|it| weight(it.1)).sum::<u128>());
            for &(variety, bytes) in &operations {
                let time = time_left * weight(bytes) / weight_left;
                (time_left, weight_left) = (time_left - time, weight_left - weight(bytes));
                settled(Share { variety, time_ns: time as u64, is_shared: operations.len() > 1 });
            }
        }
    }
}
