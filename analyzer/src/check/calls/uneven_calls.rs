//! Finds the collective call that some ranks made and others did not. Collectives pair up by their order alone, so the
//! fault shows only later, at a call that is not to blame.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Inspector;
use crate::{
    check::{Finding, Kind, Place, named, subject},
    job::{CallPath, GroupIndex, Nanos},
    ops::Origin,
};

/// A rank's collective calls from one origin on one group.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CallCount {
    pub origin: Origin,
    pub count: u64,
    pub first: Nanos,
}

/// Ranks that agree with each other at the collective where the fault showed.
pub(crate) struct Camp<'a> {
    pub ranks: BTreeSet<u32>,
    /// One of them, and its call there with its time, if it made one.
    pub inspector: &'a Inspector<'a>,
    pub call: Option<(Origin, Nanos)>,
    /// All of them have finished. A rank that has not may only be behind.
    pub has_run_through: bool,
}

type Key = (String, CallPath);
type Counts = BTreeMap<Key, CallCount>;

impl Camp<'_> {
    fn key(&self, origin: Origin) -> Key {
        let Inspector { job, member, .. } = self.inspector;
        (Place::of(job, member, origin).call, job.path(member, origin.site))
    }

    fn counts(&self, group: GroupIndex) -> Counts {
        let mut counts = Counts::new();
        for (_, calls) in self.inspector.collective_counts.iter().filter(|((own, _), _)| *own == group) {
            let sum = counts.entry(self.key(calls.origin)).or_insert(CallCount { count: 0, ..*calls });
            (sum.count, sum.first) = (sum.count + calls.count, sum.first.min(calls.first));
        }
        counts
    }
}

/// The calls by which `own` exceeds `other`.
fn surplus(own: &Counts, other: &Counts) -> Counts {
    let more = |(key, calls): (&Key, &CallCount)| {
        let count = calls.count.saturating_sub(other.get(key).map_or(0, |it| it.count));
        (count > 0).then(|| (key.clone(), CallCount { count, ..*calls }))
    };
    own.iter().filter_map(more).collect()
}

/// The calls that `more` made and `fewer` did not, if they account for the difference between the two.
fn extra_calls(group: GroupIndex, more: &Camp, fewer: &Camp) -> Option<(Key, CallCount)> {
    let (own, mut other) = (more.counts(group), fewer.counts(group));
    let (origin, shown_at) = more.call?;
    let (last, mut extra) = (more.key(origin), surplus(&own, &other));
    // The others have gone on by as many calls.
    if let Some(key) = fewer.call.map(|(call, _)| fewer.key(call)).filter(|key| surplus(&other, &own).contains_key(key))
    {
        other.entry(key).and_modify(|it| it.count -= 1);
    }
    let mut lacking = surplus(&other, &own);
    // Ranks may make one collective from different branches, as a root and the rest do.
    lacking.retain(|key, calls| {
        let is_twin =
            |(it, twin): &(&Key, &CallCount)| it.0 == key.0 && twin.count == calls.count && !other.contains_key(it);
        let twin = extra.iter().find(is_twin).filter(|_| !own.contains_key(key)).map(|(key, _)| key.clone());
        twin.and_then(|twin| extra.remove(&twin)).is_none()
    });
    let is_only = extra.len() == 1 && lacking.is_empty();
    let is_foreign = |key: &Key| !other.contains_key(key) && lacking.keys().all(|it| own.contains_key(it));
    let (key, calls) = extra.into_iter().filter(|(key, _)| is_only || is_foreign(key)).min_by_key(|it| it.1.first)?;
    // A root may run ahead through several collectives, and the later ones cannot be the cause.
    (calls.first <= shown_at).then_some(())?;
    let is_telling = match more.ranks.len().cmp(&fewer.ranks.len()) {
        // Where the fault showed at that very call, paths add nothing unless most ranks have finished without it.
        order if key == last => order.is_lt() && fewer.call.is_none() && fewer.has_run_through,
        order => order.is_ne() || other.contains_key(&last),
    };
    is_telling.then_some((key, calls))
}

/// The frame that tells this path from the rank's other paths through the same line.
fn telling_frame<'a>((call, path): &'a Key, counts: &Counts) -> Option<&'a crate::job::Frame> {
    let others = counts.keys().filter(|it| it.0 == *call && it.1 != *path);
    let depth =
        others.map(|(_, other)| path.iter().zip(&**other).take_while(|(one, other)| one == other).count()).max();
    path.get(depth.filter(|&depth| depth > 0)?)
}

/// `name` is the group's. The smaller camp is at fault. Of two equal ones, it is the one with a call that the other never makes.
pub(crate) fn explain(group: GroupIndex, name: &str, camps: [&Camp; 2]) -> Option<Finding> {
    camps.iter().all(|camp| camp.inspector.is_whole).then_some(())?;
    let orders = [camps, [camps[1], camps[0]]].into_iter();
    let mut found = orders.filter_map(|[more, fewer]| Some((more, fewer, extra_calls(group, more, fewer)?)));
    let (more, fewer, (key, calls)) = found.next().filter(|_| found.next().is_none())?;
    let Inspector { job, member, .. } = more.inspector;
    let (place, frame) = (Place::of(job, member, calls.origin), telling_frame(&key, &more.counts(group)).cloned());
    let what = frame.as_ref().map_or(place.to_string(), |frame| format!("{place}, called from {frame}"));
    let times = if calls.count == 1 { "once".into() } else { format!("{} times", calls.count) };
    let order = more.ranks.len().cmp(&fewer.ranks.len());
    let (culprits, fault) = match order {
        _ if order.is_gt() => {
            (fewer.ranks.clone(), format!("{} a collective {times}", subject(&fewer.ranks, "skips", "skip")))
        }
        _ if order.is_lt() || !fewer.counts(group).contains_key(&key) => {
            (more.ranks.clone(), format!("{} an extra collective {times}", subject(&more.ranks, "makes", "make")))
        }
        _ => {
            let fault =
                format!("a collective comes {times} more on {} than on {}", named(&more.ranks), named(&fewer.ranks));
            (&more.ranks | &fewer.ranks, fault)
        }
    };
    let message = format!("{fault} on {name}: {what}. From there on, each call is paired with the wrong one.");
    let shown = frame.map(|frame| Place { site: frame.site, ..place.clone() });
    let finding = Finding::new(Kind::CollectiveMismatch, calls.first, message, shown.iter().chain([&place]));
    Some(Finding { ranks: &more.ranks | &fewer.ranks, culprits, ..finding })
}
