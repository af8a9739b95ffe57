//! Pairs of hosts between which even the fastest message is slow, beside those of its size between other hosts.

use std::collections::BTreeMap;

use commtrace_format::size_class;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    job::{Nanos, Rank},
    saved::{Saved, saved_fields},
    waits::{LocationIndex, Locations, Transit},
};

const MAX_FLOWS: usize = 1 << 20;
const MIN_MESSAGES: u64 = 10;
const MIN_OTHER_PAIRS: usize = 2;
const MIN_RATIO: u64 = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Flow {
    /// Of the blocking intervals that ended with such a message.
    count: u64,
    last_end: Nanos,
    fastest_ns: u64,
    blocked_ns: u64,
}

pub(crate) struct SlowLink {
    /// The lowest rank on each.
    pub hosts: [Rank; 2],
    pub lost_ns: u64,
    /// At the size that lost most.
    pub min_bytes: u64,
    pub time_ns: u64,
    pub usual_ns: u64,
}

pub(crate) struct Links<'a> {
    locations: &'a Locations,
    flows: FxHashMap<(LocationIndex, LocationIndex, u8), Flow>,
}

impl Saved for Links<'_> {
    saved_fields! {
        values: flows;
        parts:;
        unsaved: locations;
    }
}

impl<'a> Links<'a> {
    pub(crate) fn new(locations: &'a Locations) -> Self {
        Self { locations, flows: FxHashMap::default() }
    }

    pub(crate) fn add(&mut self, &Transit { sender, under_way, interval, bytes }: &Transit) {
        let key = (sender, interval.location, size_class(bytes) as u8);
        if self.flows.len() >= MAX_FLOWS && !self.flows.contains_key(&key) {
            return;
        }
        let new = Flow { count: 0, last_end: Nanos(-1), fastest_ns: u64::MAX, blocked_ns: 0 };
        let flow = self.flows.entry(key).or_insert(new);
        flow.fastest_ns = flow.fastest_ns.min(interval.span.end.since(under_way));
        if std::mem::replace(&mut flow.last_end, interval.span.end) != interval.span.end {
            flow.count += 1;
            flow.blocked_ns =
                flow.blocked_ns.saturating_add(interval.span.end.since(under_way.max(interval.span.begin)));
        }
    }

    pub(crate) fn slow(&self, uncertainty_ns: u64) -> Vec<SlowLink> {
        let mut by_size: BTreeMap<u8, BTreeMap<[Rank; 2], Flow>> = BTreeMap::new();
        for (&(from, to, class), flow) in &self.flows {
            let (from, to) = (self.locations[from].host, self.locations[to].host);
            let merge = |sum: &mut Flow| {
                (sum.count, sum.fastest_ns) = (sum.count + flow.count, sum.fastest_ns.min(flow.fastest_ns));
                sum.blocked_ns = sum.blocked_ns.saturating_add(flow.blocked_ns);
            };
            by_size.entry(class).or_default().entry([from.min(to), from.max(to)]).and_modify(merge).or_insert(*flow);
        }
        let mut slow: BTreeMap<[Rank; 2], (u64, SlowLink)> = BTreeMap::new();
        for (class, mut pairs) in by_size {
            pairs.retain(|_, flow| flow.count >= MIN_MESSAGES);
            if pairs.len() <= MIN_OTHER_PAIRS {
                continue;
            }
            let times: Vec<_> = pairs.values().map(|flow| flow.fastest_ns).sorted().collect();
            let usual_ns = times[(times.len() - 1) / 2];
            let limit_ns =
                usual_ns.saturating_mul(MIN_RATIO).max(usual_ns.saturating_add(uncertainty_ns.saturating_mul(2)));
            for (hosts, flow) in pairs.into_iter().filter(|(_, flow)| flow.fastest_ns > limit_ns) {
                let spent_ns = flow.blocked_ns.min(flow.fastest_ns.saturating_mul(flow.count));
                let lost_ns = spent_ns.saturating_sub(usual_ns.saturating_mul(flow.count));
                let min_bytes = class.checked_sub(1).map_or(0, |bits| 1 << bits);
                let link = || SlowLink { hosts, lost_ns, min_bytes, time_ns: flow.fastest_ns, usual_ns };
                let (sum, worst) = slow.entry(hosts).or_insert((0, link()));
                *sum = sum.saturating_add(lost_ns);
                if lost_ns > worst.lost_ns {
                    *worst = link();
                }
            }
        }
        slow.into_values().map(|(lost_ns, link)| SlowLink { lost_ns, ..link }).collect()
    }
}
