//! Who sent how much to whom, and what became of the messages.

use std::collections::BTreeMap;

use commtrace_format::{Direction, Total};

use super::{
    profile::Profile,
    report::{Messages, Pair, SizeClass},
};
use crate::model::{End, Leftovers, MessageSink, Rank};

#[derive(Default)]
pub struct Matches {
    pub count: u64,
    /// Messages that seem to arrive before they were sent.
    pub early: u64,
}

impl MessageSink for Matches {
    #[inline]
    fn message(&mut self, _: Rank, _: Rank, send: &End, receive: &End) {
        self.count += 1;
        self.early += u64::from(receive.call.end < send.call.begin);
    }
}

pub fn messages(profiles: &[Profile], matched: u64, leftovers: Leftovers) -> Messages {
    let mut pairs: BTreeMap<(Rank, Rank), Total> = BTreeMap::new();
    let mut to_unnamed = 0u64;
    let mut by_size = Vec::new();
    for profile in profiles {
        let own = profile.member.rank;
        for (&(direction, peer), &total) in &profile.peers {
            let pair = match (direction, peer) {
                (Direction::Send, Some(peer)) => (own, peer),
                (Direction::Receive, Some(peer)) => (peer, own),
                (Direction::Send, None) => {
                    to_unnamed = to_unnamed.saturating_add(total.count);
                    continue;
                }
                (Direction::Receive, None) => continue,
            };
            // The end that saw more has the better count. Where they tie the sender's bytes win, being never fewer.
            let known = pairs.entry(pair).or_default();
            if (total.count, total.bytes) > (known.count, known.bytes) {
                *known = total;
            }
        }
        by_size.resize(profile.sent_by_size.len(), Total::default());
        by_size.iter_mut().zip(&profile.sent_by_size).for_each(|(sum, &total)| sum.add(total));
    }
    let all = pairs.values().fold(to_unnamed, |sum, total| sum.saturating_add(total.count));
    let size_class = |(class, total): (u32, Total)| {
        let max_bytes = u64::MAX.checked_shr(u64::BITS - class).unwrap_or(0);
        SizeClass { min_bytes: max_bytes - max_bytes / 2, max_bytes, count: total.count, bytes: total.bytes }
    };
    Messages {
        matched,
        unmatched_sends: leftovers.sends,
        unmatched_receives: leftovers.receives,
        unknown: all.saturating_sub(matched + leftovers.sends),
        pairs: pairs
            .into_iter()
            .map(|((from, to), Total { count, bytes })| Pair { from: from.0, to: to.0, count, bytes })
            .collect(),
        sizes: (0..).zip(by_size).filter(|(_, total)| total.count > 0).map(size_class).collect(),
    }
}
