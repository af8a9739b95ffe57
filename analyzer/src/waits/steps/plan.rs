//! Which calls begin, continue and end a step. It names them by their frames, so that it holds for every rank.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::LocationId;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    cutter::{counts_in_steps, variant_of},
    roles,
    search::{self, Call, Sequence},
};
use crate::{
    job::{Frame, Job, Member, Nanos, Parts, Span},
    ops::{CallView, Observer, Origin, Region},
    replay::replay_sample,
    trace::Gap,
    units::{share, sum},
};

const INDEX_NAME: &str = "steps";
/// Of a rank with more calls, only some chunks are read.
const MAX_CALLS_READ: u64 = 1 << 19;
/// A chunk with more is mostly failed polls, which cost nothing to read.
const MAX_CALLS_OF_CHUNK: u64 = 1 << 16;
const MAX_REGIONS: usize = 256;
/// A region with one of these in its name is meant as a step.
const STEP_WORDS: [&str; 3] = ["step", "iter", "batch"];

/// A call's frames from the outermost in, and last the function that it calls.
pub(super) type Chain = Vec<Frame>;

/// Which of the calls beneath a marker's frames begin an iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) enum Rule {
    /// Each that follows a call from elsewhere.
    Visit,
    EachCall,
    /// Each with the partner, tag or size that the first had.
    LikeFirst,
}

/// Code that runs once in each step.
#[derive(Clone, Debug, PartialEq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) struct Marker {
    pub frames: Chain,
    pub rule: Rule,
    pub phase: u8,
    /// The time between two iterations' calls belongs to the first of them.
    pub computes_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) enum Position {
    Outside,
    BeforeMarker,
    AfterMarker,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) struct Role {
    pub position: Position,
    /// The number of the optional part that the call is in.
    pub part: Option<u8>,
}

#[derive(Default, Hash, BorshSerialize, BorshDeserialize)]
pub(crate) struct StepPlan {
    /// Where the program marks its steps itself, there are no markers.
    pub region: Option<String>,
    pub(super) markers: Vec<Marker>,
    pub(super) roles: BTreeMap<Chain, Role>,
    /// Code that runs in only some steps.
    pub parts: Vec<Frame>,
}

/// Without the number that some programs give each step's region.
pub(super) fn region_name(name: &str) -> &str {
    name.trim_end_matches(|it: char| it.is_ascii_digit() || " #_-:=".contains(it))
}

pub(super) fn chain_of(job: &Job, member: &Member, origin: &Origin) -> Chain {
    let function = member.trace.functions.get(origin.function).map(|it| it.name.clone()).unwrap_or_default();
    job.path(member, origin.site).iter().rev().cloned().chain([Frame { function, site: String::new() }]).collect()
}

#[derive(Default)]
struct Thread {
    calls: Vec<Call>,
    gaps: Vec<u32>,
    /// The time that its gaps took, which is left out of its calls' times.
    skipped_ns: u64,
}

#[derive(Default)]
struct Reader {
    /// What ends later is not read.
    until: Nanos,
    origins: Vec<Option<Origin>>,
    threads: BTreeMap<LocationId, Thread>,
    /// Each with its count, its time, and the span of all.
    regions: FxHashMap<String, (u64, u64, Span)>,
}

impl Observer for Reader {
    #[inline]
    fn call(&mut self, view: &CallView) {
        if counts_in_steps(view) && view.span.end <= self.until {
            self.origins.resize(self.origins.len().max(view.origin.number + 1), None);
            self.origins[view.origin.number] = Some(*view.origin);
            let Thread { calls, skipped_ns, .. } = self.threads.entry(view.location).or_default();
            let [begin, end] = [view.span.begin, view.span.end].map(|time| Nanos(time.0 - *skipped_ns as i64));
            calls.push(Call { leaf: view.origin.number as u32, variant: variant_of(view), span: Span { begin, end } });
        }
    }

    fn region(&mut self, region: &Region) {
        let name = region_name(region.name);
        if region.span.end > self.until {
            return;
        }
        if self.regions.len() < MAX_REGIONS && !self.regions.contains_key(name) {
            self.regions.insert(name.into(), (0, 0, Span::EMPTY));
        }
        if let Some((count, time_ns, extent)) = self.regions.get_mut(name) {
            let skipped_ns = self.threads.get(&region.location).map_or(0, |it| it.skipped_ns);
            (*count, *time_ns) = (*count + 1, time_ns.saturating_add(region.span.length()));
            let end = Nanos(region.span.end.0 - skipped_ns as i64);
            extent.extend(Span { begin: Nanos(end.0 - region.span.length() as i64), end });
        }
    }

    fn gap(&mut self, location: LocationId, span: Span, _: &Gap) {
        let Thread { calls, gaps, skipped_ns } = self.threads.entry(location).or_default();
        if span.begin <= self.until {
            gaps.push(calls.len() as u32);
            *skipped_ns =
                skipped_ns.saturating_add(span.end.min(self.until).since(span.begin)).min(Nanos::LIMIT as u64);
        }
    }
}

impl Reader {
    /// Of those whose names say so, or else of all, the one that is entered most often and fills half of the time.
    fn region_of_steps(&self, is_named: bool) -> Option<String> {
        let run_ns = self
            .threads
            .values()
            .filter_map(|Thread { calls, .. }| Some(calls.last()?.span.begin.since(calls[0].span.end)));
        let run_ns = run_ns.max().unwrap_or(0);
        let fits = |(name, (count, time_ns, extent)): &(&String, &(u64, u64, Span))| match is_named {
            true => {
                STEP_WORDS.iter().any(|word| name.to_lowercase().contains(word))
                    && *count >= 2
                    && share(*time_ns, extent.length()) >= 0.5
            }
            false => *count >= search::MIN_STEPS as u64 && share(*time_ns, run_ns) >= 0.5,
        };
        // Of two such regions the outer is the step, and the inner an iteration of its solver or a microbatch.
        self.regions.iter().filter(fits).max_by_key(|&(name, it)| (it.1, name)).map(|(name, _)| name.clone())
    }

    /// Of the thread with the most calls, with the share of its time that was read.
    fn into_sequence(self, job: &Job, member: &Member) -> Option<(Sequence, f64)> {
        let Thread { calls, gaps, skipped_ns } = self.threads.into_values().rev().max_by_key(|it| it.calls.len())?;
        let read_ns = calls.last()?.span.begin.since(calls[0].span.end).max(1);
        let chains = self.origins.iter().map(|it| it.map(|it| chain_of(job, member, &it)).unwrap_or_default());
        Some((Sequence::new(chains.collect(), calls, gaps), share(read_ns, read_ns.saturating_add(skipped_ns))))
    }
}

impl StepPlan {
    pub(crate) fn of(job: &Job) -> Self {
        let is_kept = job.is_long() && job.team.size() == 1;
        is_kept.then(|| job.read_index(INDEX_NAME)).flatten().unwrap_or_else(|| {
            let plan = Self::work_out(job);
            is_kept.then(|| job.write_index(INDEX_NAME, &plan, &mut Parts::default()));
            plan
        })
    }

    fn work_out(job: &Job) -> Self {
        // The first and the last rank often have a role of their own.
        let size = job.members.len();
        let members =
            Vec::from_iter([size / 2, 0, 1, size - 1].into_iter().unique().filter_map(|it| job.members.get(it)));
        // A running job's report is read on from a saved state, for as long as the plan stays the same.
        let until = Nanos(if job.has_lasting_clock { (job.time_scale() / 2) as i64 } else { Nanos::LIMIT });
        let calls_of = |member: &&Member| {
            sum(member
                .trace
                .headers()
                .filter(|it| member.clock.time(it.start) <= until)
                .map(|it| it.calls.min(MAX_CALLS_OF_CHUNK)))
        };
        let period = members.iter().map(calls_of).max().unwrap_or(0).div_ceil(MAX_CALLS_READ).max(1);
        let readers = replay_sample(job, &members, period, |_| Reader { until, ..Reader::default() });
        let [named, other] = [true, false].map(|is_named| readers.iter().find_map(|it| it.region_of_steps(is_named)));
        if named.is_some() {
            return Self { region: named, ..Self::default() };
        }
        let sequences =
            readers.into_iter().zip(members).filter_map(|(reader, member)| reader.into_sequence(job, member));
        let sequences = Vec::from_iter(sequences);
        let own_choice = |(sequence, share_read): &(Sequence, f64)| {
            let phases = search::phases(sequence, |_| true);
            ((phases.iter().map(|it| it.visits.len()).sum::<usize>() as f64 / share_read) as usize, phases)
        };
        let found = Vec::from_iter(sequences.iter().map(own_choice));
        // Each rank was read at other times, so their counts are only estimates.
        let agree =
            if period > 1 { |one: usize, other: usize| one.abs_diff(other) <= one.min(other) / 3 } else { agree };
        // A rank that serves others may have chosen its loop over their requests.
        let with_count = |count: usize| {
            Vec::from_iter(sequences.iter().zip(&found).map(|((sequence, _), (own, phases))| {
                match agree(*own, count) {
                    true => phases.clone(),
                    false => search::phases(sequence, |it| period == 1 && agree(it, count)),
                }
            }))
        };
        let counts = Vec::from_iter(found.iter().map(|it| it.0).filter(|&it| it > 0));
        let of_all = || counts.iter().map(|&it| with_count(it)).find(|it| it.iter().all(|it| !it.is_empty()));
        let Some(agreed) = agreed_count(&counts, agree).map(with_count).or_else(of_all) else {
            return Self { region: other, ..Self::default() };
        };
        let mut plan = Self::default();
        for (phases, (sequence, _)) in agreed.iter().zip(&sequences).filter(|it| !it.0.is_empty()) {
            roles::add(&mut plan, sequence, phases);
        }
        plan
    }

    /// The line of the program's loop at which a step is counted.
    pub(crate) fn site(&self, phase: u8) -> Option<&Frame> {
        self.markers.iter().find(|it| it.phase == phase)?.frames.iter().rfind(|it| !it.site.is_empty())
    }

    pub(crate) fn stamp(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// The ranks of a job that was ended have not all come equally far.
pub(crate) fn agree(one: usize, other: usize) -> bool {
    one.abs_diff(other) <= 2.max(one / 100)
}

/// That of most ranks, or else one of which the others' are multiples, as those of a rank that serves several.
fn agreed_count(counts: &[usize], agree: fn(usize, usize) -> bool) -> Option<usize> {
    let of_most =
        counts.iter().find(|&&it| 2 * counts.iter().filter(|&&other| agree(it, other)).count() > counts.len());
    of_most.or(counts.iter().min().filter(|&&least| counts.iter().all(|it| it.is_multiple_of(least)))).copied()
}
