//! Works out where in an iteration each call stands, once the loop is known.

use super::{
    plan::{Marker, Position, Role, Rule, StepPlan},
    search::{Found, Sequence, Sighting},
};
use crate::job::Frame;

/// Code that runs in fewer of the steps is an optional part.
const USUAL: f64 = 0.9;
const MAX_PARTS: usize = u64::BITS as usize;

/// The line, or else the offset in the function.
fn place_in_function(frame: &Frame) -> Option<u64> {
    match frame.site.rsplit_once("0x") {
        Some((_, rest)) => u64::from_str_radix(rest.split(' ').next()?, 16).ok(),
        None => frame.site.rsplit_once(':')?.1.parse().ok(),
    }
}

struct Phase<'a> {
    sequence: &'a Sequence,
    found: &'a Found,
    /// By leaf. Periods in which the loop was left are not counted.
    sightings: Vec<Sighting>,
    periods: usize,
}

impl<'a> Phase<'a> {
    fn new(sequence: &'a Sequence, found: &'a Found) -> Self {
        let (mut sightings, breaks) = (sequence.sightings(found), sequence.breaks(found));
        for &period in &breaks {
            let leaves =
                std::collections::BTreeSet::from_iter(sequence.calls[found.period(period)].iter().map(|it| it.leaf));
            leaves.into_iter().for_each(|leaf| sightings[leaf as usize].periods -= 1);
        }
        Self { sequence, found, sightings, periods: found.visits.len() - 1 - breaks.len() }
    }

    fn is_usual(&self, leaf: u32) -> bool {
        self.sightings[leaf as usize].periods as f64 >= USUAL * self.periods as f64
    }

    fn position(&self, leaf: u32) -> Position {
        let Sighting { is_before, is_after, periods } = self.sightings[leaf as usize];
        let takes_turns_with = |it: &Sighting| it.is_before && !it.is_after && it.periods + periods == self.periods;
        let comes_first = || {
            let depth = self.sequence.shared(leaf, self.found.leaf);
            let place = |leaf: u32| place_in_function(self.sequence.chains[leaf as usize].get(depth)?);
            place(leaf) < place(self.found.leaf)
        };
        match (is_before, is_after) {
            _ if periods == 0 => Position::Outside,
            _ if self.sequence.is_beneath(leaf, self.found) => Position::AfterMarker,
            (true, false) => Position::BeforeMarker,
            (false, true) => Position::AfterMarker,
            _ if !self.is_usual(leaf) && self.sightings.iter().any(takes_turns_with) || comes_first() => {
                Position::BeforeMarker
            }
            _ => Position::AfterMarker,
        }
    }

    /// The outermost function that only optional calls go through, with the line that calls it.
    fn part(&self, leaf: u32) -> Option<Frame> {
        let usual = (0..self.sightings.len() as u32).filter(|&it| self.is_usual(it));
        let depth = usual.map(|other| self.sequence.shared(leaf, other)).max()?;
        let chain = &self.sequence.chains[leaf as usize];
        Some(Frame { function: chain.get(depth + 1)?.function.clone(), site: chain[depth].site.clone() })
    }

    /// Whether the loop came to its first call without the time that usually lies between two iterations.
    fn computes_last(&self, positions: &[Position]) -> bool {
        let calls = &self.sequence.calls;
        let gap_before = |&visit: &u32| {
            let is_own = |at: &usize| positions[calls[*at].leaf as usize] == Position::BeforeMarker;
            let last = (0..visit as usize).rev().find(|at| !is_own(at))?;
            Some(calls[last + 1].span.begin.since(calls[last].span.end))
        };
        let mut gaps = Vec::from_iter(self.found.visits[1..].iter().filter_map(gap_before));
        gaps.sort_unstable();
        let period_ns =
            calls[self.found.visits[1] as usize].span.begin.since(calls[self.found.visits[0] as usize].span.begin);
        let usual_ns = gaps.get(gaps.len() / 2).copied().filter(|&it| it >= period_ns / 100);
        gap_before(&self.found.visits[0]).zip(usual_ns).is_some_and(|(first_ns, usual_ns)| first_ns < usual_ns / 2)
    }
}

/// Adds what one rank shows to what others have.
pub(super) fn add(plan: &mut StepPlan, sequence: &Sequence, phases: &[Found]) {
    let has_marker = plan.markers.iter().any(|marker| sequence.chains.iter().any(|it| it.starts_with(&marker.frames)));
    let leaves = 0..sequence.chains.len() as u32;
    let mut roles = vec![Role { position: Position::Outside, part: None }; leaves.len()];
    for (number, found) in (0..).zip(phases) {
        let phase = Phase::new(sequence, found);
        let positions = Vec::from_iter(leaves.clone().map(|leaf| phase.position(leaf)));
        for leaf in leaves.clone().filter(|&leaf| positions[leaf as usize] != Position::Outside) {
            let part = (!phase.is_usual(leaf)).then(|| phase.part(leaf)).flatten().and_then(|part| {
                plan.parts.extend((!plan.parts.contains(&part) && plan.parts.len() < MAX_PARTS).then(|| part.clone()));
                plan.parts.iter().position(|it| *it == part)
            });
            roles[leaf as usize] = Role { position: positions[leaf as usize], part: part.map(|it| it as u8) };
        }
        let frames = sequence.chains[found.leaf as usize][..found.depth].to_vec();
        // The last stage of a pipeline makes no other call between two of these.
        if found.rule == Rule::EachCall
            && let Some(marker) =
                plan.markers.iter_mut().find(|it| it.rule == Rule::Visit && frames.starts_with(&it.frames))
        {
            (marker.frames, marker.rule) = (frames, found.rule);
        } else if !has_marker {
            let computes_last = plan.markers.iter().find(|it| it.phase == number).map(|it| it.computes_last);
            let computes_last = computes_last.unwrap_or_else(|| phase.computes_last(&positions));
            plan.markers.push(Marker { frames, rule: found.rule, phase: number, computes_last });
        }
    }
    for (chain, role) in sequence.chains.iter().zip(roles) {
        plan.roles.entry(chain.clone()).or_insert(role);
    }
}
