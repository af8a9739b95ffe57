//! What makes the job slow, in sentences, each with the time at stake. `docs/waiting.md` lists the evidence for each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use commtrace_format::{Action, Milestone, ProfilerEvent, Property};
use itertools::Itertools;

use super::{
    Blame, Links, RootCause, Split,
    bursts::TINY_BYTES,
    lateness::{Delays, Lateness},
};
use crate::{
    job::{Job, Rank},
    ops::Rules,
    report::{Finding, Profile, Report, rows::Outcome},
    units::{bytes, counted, name_ranks, share, sum, time, whole_percent},
    waits::{RankSummary, WaitKind},
};

const MAX_FINDINGS: usize = 5;
/// Less time than this is no evidence of anything.
const MIN_STAKE_NS: u64 = 1_000_000;
/// The least shares of the ranks' time that are worth a finding: for a definite fault, for a passing or scattered one,
/// and for communication that has no fault.
const FAULT: f64 = 0.05;
const DISTURBANCE: f64 = 0.10;
const BURDEN: f64 = 0.25;
const MIN_BALANCE: f64 = 0.85;
const MIN_BURST: u64 = 1000;

pub(crate) struct Evidence<'a> {
    pub job: &'a Job,
    pub profiles: &'a [Profile<'a>],
    pub summaries: &'a [RankSummary],
    pub blame: &'a Blame<'a>,
    pub links: &'a Links<'a>,
    /// The time, over all ranks, in which waits could be seen.
    pub seen_ns: u64,
}

struct Judge<'a> {
    report: &'a Report,
    evidence: &'a Evidence<'a>,
    /// Over the ranks that communicate, of which there are `ranks`.
    whole: Split,
    ranks: u64,
    findings: Vec<Finding>,
}

pub(crate) fn give(report: &mut Report, evidence: &Evidence) {
    let splits = || report.per_rank.iter().map(|row| row.split).filter(|split| split.total_ns() > 0);
    // A third each, so that their total cannot overflow.
    let [computing_ns, transfer_ns, waiting_ns] =
        [|it: Split| it.computing_ns, |it: Split| it.transfer_ns, |it: Split| it.waiting_ns]
            .map(|part| sum(splits().map(part)).min(u64::MAX / 3));
    let whole = Split { computing_ns, transfer_ns, waiting_ns };
    let mut judge = Judge { report, evidence, whole, ranks: splits().count() as u64, findings: Vec::new() };
    let taking_turns = judge.late_ranks();
    judge.slow_hosts();
    judge.idle_ranks();
    judge.scattered_waiting(taking_turns);
    judge.blocked_sends();
    judge.small_messages();
    judge.transfer();
    judge.findings.sort_by_key(|finding| Reverse(finding.time_ns));
    judge.findings.truncate(MAX_FINDINGS);
    let (verdict, healthy) =
        judge.findings.first().map_or_else(|| judge.without_findings(), |first| (first.message.clone(), false));
    let findings = judge.findings;
    report.findings.splice(..0, findings);
    (report.verdict, report.healthy) = (verdict, healthy);
}

impl Judge<'_> {
    fn add(&mut self, kind: &'static str, time_ns: u64, ranks: Vec<u32>, site: Option<&str>, message: String) {
        self.findings.push(Finding { kind, message, time_ns: Some(time_ns), ranks, site: site.map(String::from) });
    }

    fn has(&self, kinds: &[&str]) -> bool {
        self.findings.iter().any(|finding| kinds.contains(&finding.kind))
    }

    /// Its share of the time of so many ranks, if that is at least `least`.
    fn matters(&self, time_ns: u64, ranks: u64, least: f64) -> Option<String> {
        let share = share(time_ns, (self.evidence.seen_ns / self.ranks.max(1)).saturating_mul(ranks));
        (time_ns >= MIN_STAKE_NS && share >= least).then(|| whole_percent(share))
    }

    /// A helper thread may wait all the time at no cost, so no stake is higher than the waiting of the ranks' main locations.
    fn stake(&self, waiting_ns: u64) -> u64 {
        waiting_ns.min(self.whole.waiting_ns)
    }

    /// The mean time of computing, the greatest, and the ranks that are nearer to that.
    fn load(&self) -> (u64, u64, Vec<u32>) {
        let (rows, mean) = (&self.report.per_rank, self.whole.computing_ns / self.ranks.max(1));
        let most = rows.iter().map(|row| row.split.computing_ns).max().unwrap_or(0);
        let heavy = rows.iter().filter(|row| row.split.computing_ns > mean.midpoint(most));
        (mean, most, heavy.map(|row| row.rank).collect())
    }

    fn is_uneven(&self) -> bool {
        self.report.efficiency.is_some_and(|it| it.load_balance < MIN_BALANCE)
    }

    /// Returns whether several overloaded ranks take turns at being the last.
    fn late_ranks(&mut self) -> bool {
        let (lateness, (.., heavy)) = (Lateness::new(self.report, self.evidence.blame, self.ranks), self.load());
        let taking_turns =
            self.is_uneven() && lateness.is_steady(&heavy) && !heavy.iter().any(|&rank| lateness.is_steady(&[rank]));
        let others = if self.ranks == 2 { "the other rank" } else { "the other ranks" };
        for (rank, causes) in lateness.late_ranks() {
            let part_of = |judge: &Self, delays: &Delays, least| {
                judge.matters(judge.stake(delays.cost_ns), judge.ranks.saturating_sub(1), least)
            };
            let (recurring, rare): (Vec<_>, Vec<_>) = causes.iter().partition(|cause| Lateness::recurs(cause));
            let steady = Delays::of(&recurring).filter(|_| lateness.is_steady(&[rank]));
            let steady = steady.and_then(|delays| Some((part_of(self, &delays, FAULT)?, delays)));
            let passing = Delays::of(if steady.is_some() { &rare } else { causes });
            if let Some((part, Delays { first, cost_ns, place })) = steady {
                let frequency = match self.comes_each_step(first) {
                    true => "per step".into(),
                    false => format!("at intervals, {} in all", counted(first.delays, "time")),
                };
                let delay = time(first.delay_ns);
                let message = format!(
                    "Rank {rank} is late by {delay} {frequency}, {place}. That costs {others} {part} of the run."
                );
                self.add("straggler", self.stake(cost_ns), vec![rank], Some(&first.site), message);
            }
            let passing = passing
                .filter(|it| !(taking_turns && heavy.binary_search(&rank).is_ok() && Lateness::recurs(it.first)));
            if let Some((part, Delays { first, cost_ns, place })) =
                passing.and_then(|delays| Some((part_of(self, &delays, DISTURBANCE)?, delays)))
            {
                let times = if first.delays == 1 { "once".into() } else { counted(first.delays, "time") };
                let message = format!(
                    "Rank {rank} was late {times}, by {}, {place}, but not steadily. That cost {others} {part} of the run.",
                    time(first.delay_ns)
                );
                self.add("passing_delay", self.stake(cost_ns), vec![rank], Some(&first.site), message);
            }
        }
        taking_turns
    }

    /// Whether the rank makes some call about as often as it is late. The one after the delay may come several times a step.
    fn comes_each_step(&self, cause: &RootCause) -> bool {
        let Evidence { job, profiles, .. } = self.evidence;
        let about_as_often = cause.delays - cause.delays / 4..=cause.delays.saturating_mul(2);
        let own = job.member_index(Rank(cause.rank)).into_iter().flat_map(|index| profiles[index].sites_in_layouts());
        own.filter(|(_, layout)| layout.is_own()).any(|(site, _)| about_as_often.contains(&site.total.count))
    }

    fn slow_hosts(&mut self) {
        let Evidence { job, links, .. } = self.evidence;
        for link in links.slow(job.alignment.uncertainty_ns.unwrap_or(u64::MAX)) {
            let hosts = link.hosts.map(|rank| job.member(rank).map(|member| member.host()));
            let on_them = job.members.iter().filter(|member| hosts.contains(&Some(member.host())));
            let ranks: Vec<_> = on_them.map(|member| member.rank.0).collect();
            let Some(part) = self.matters(link.lost_ns, ranks.len() as u64, FAULT) else { continue };
            // Those who wait for these ranks pay for it too.
            let passed_on =
                self.report.root_causes.iter().filter(|it| it.inside_call && ranks.binary_search(&it.rank).is_ok());
            let stake = link.lost_ns.saturating_add(sum(passed_on.map(|cause| cause.cost_ns)));
            let [first, second] = hosts.map(|host| host.map_or("", |(name, ..)| name));
            let message = format!(
                "Messages between {first} and {second} are slow: at {} the fastest took {}, against {} between other hosts. \
                 That costs their ranks {part} of the run.",
                bytes(link.min_bytes),
                time(link.time_ns),
                time(link.usual_ns)
            );
            self.add("slow_hosts", stake, ranks, None, message);
        }
    }

    fn idle_ranks(&mut self) {
        let ranks = self.report.per_rank.iter().zip(self.evidence.summaries);
        let usages = ranks.filter_map(|(row, it)| Some((row.rank, it.usage?)));
        let idle = usages.filter(|(_, usage)| share(usage.idle_ns, usage.time_ns) >= DISTURBANCE);
        let (ranks, times): (Vec<_>, Vec<_>) = idle.map(|(rank, usage)| (rank, usage.idle_ns)).unzip();
        let time_ns = sum(times);
        let Some(part) = self.matters(time_ns, self.ranks, DISTURBANCE) else { return };
        let message = format!(
            "For {part} of the run there is nothing to do: that time goes to sleep between polls that find nothing, on {}.",
            name_ranks(&ranks)
        );
        self.add("idle", time_ns, ranks, None, message);
    }

    /// What no one rank and no link explains.
    fn scattered_waiting(&mut self, taking_turns: bool) {
        let report = self.report;
        let explained = sum(self.findings.iter().filter_map(|finding| finding.time_ns));
        let left = self.whole.waiting_ns.saturating_sub(explained);
        let mut places: BTreeMap<_, (u64, &RootCause)> = BTreeMap::new();
        let is_named = |rank| self.findings.iter().any(|finding| finding.ranks.binary_search(&rank).is_ok());
        for cause in report.root_causes.iter().filter(|cause| !is_named(cause.rank)) {
            let (cost, _) = places.entry((&cause.site, &cause.function, cause.inside_call)).or_insert((0, cause));
            *cost = cost.saturating_add(cause.cost_ns);
        }
        let worst = places.into_values().max_by_key(|&(cost, _)| cost).map(|(_, cause)| cause);
        let (site, mostly) =
            (worst.map(|it| &*it.site), worst.map_or(String::new(), |it| format!(", most of all {}", it.place())));

        let (mean, most, ranks) = self.load();
        let idle = most.saturating_sub(mean).saturating_mul(self.ranks);
        let is_uneven = taking_turns || self.is_uneven() && !self.has(&["straggler", "passing_delay", "idle"]);
        // A rank that is through idles until the last is.
        let idle_share = share(idle, report.active_ns.saturating_mul(self.ranks));
        if is_uneven && idle >= MIN_STAKE_NS && idle_share >= DISTURBANCE {
            let message = format!(
                "The load is uneven: it is highest on {}, at up to {} of computing against a mean of {}. That costs {} of the run.",
                name_ranks(&ranks),
                time(most),
                time(mean),
                whole_percent(idle_share)
            );
            self.add("imbalance", idle, ranks, site, message);
        } else if let Some(part) = self.matters(left, self.ranks, DISTURBANCE) {
            let message = match self.findings.is_empty() {
                true => format!(
                    "The ranks wait for {part} of the run, but none is steadily late: the delay moves from rank to rank{mostly}."
                ),
                false => format!(
                    "The ranks wait for another {part} of the run, for delays that move from rank to rank{mostly}."
                ),
            };
            self.add("noise", left, Vec::new(), site, message);
        }
    }

    fn blocked_sends(&mut self) {
        let mut sites: BTreeMap<_, (u64, u64, BTreeSet<u32>, BTreeSet<u32>)> = BTreeMap::new();
        for row in self.report.waits.iter().filter(|row| row.kind == WaitKind::LateReceiver && !row.on_device) {
            let (time_ns, size, senders, receivers) = sites.entry((&row.site, &row.function)).or_default();
            (*time_ns, *size) = (time_ns.saturating_add(row.time_ns), row.bytes.max(*size));
            senders.insert(row.rank);
            receivers.extend(row.caused_by);
        }
        let worst = sites.into_iter().max_by_key(|(_, sum)| sum.0);
        let Some(((site, function), (time_ns, size, senders, receivers))) = worst else { return };
        let [senders, receivers] = [senders, receivers].map(Vec::from_iter);
        let Some(part) = self.matters(self.stake(time_ns), self.ranks, FAULT) else { return };
        let layouts = self.evidence.job.members.iter().flat_map(|member| member.trace.functions.iter());
        let mut synchronous = layouts.filter(|it| it.is(Property::Synchronous) && Rules::of(it.layer).may_buffer_sends);
        let why = match synchronous.any(|it| it.name == *function) {
            true => "as a synchronous send must".into(),
            false if size <= TINY_BYTES => {
                "as small ones do that are synchronous or find the runtime's buffers full".into()
            }
            false => format!("as messages do that go by rendezvous; these have up to {}", bytes(size)),
        };
        let message = format!(
            "Sends block in {function} at {site} until their receiver is ready, {why}. That is {part} of the run. \
             Post the receives earlier on {}, or complete the sends later.",
            name_ranks(&receivers)
        );
        self.add("blocked_sends", self.stake(time_ns), senders, Some(site), message);
    }

    fn small_messages(&mut self) {
        let Evidence { job, profiles, .. } = self.evidence;
        let all = profiles.iter().flat_map(|it| it.totals.bursts.by_peer.iter().map(|burst| (it.member, burst)));
        let bursts = Vec::from_iter(all.filter(|(_, (_, burst))| burst.count >= MIN_BURST));
        let senders: Vec<_> = bursts.iter().map(|(member, _)| member.rank.0).dedup().collect();
        let time_ns = sum(bursts.iter().map(|(_, (_, burst))| burst.time_ns));
        let worst = bursts.iter().max_by_key(|(member, (peer, burst))| (burst.time_ns, Reverse((member.rank, **peer))));
        let Some(&(member, (&(group, peer), burst))) = worst else { return };
        let Some(part) = self.matters(time_ns, senders.len() as u64, FAULT) else { return };
        let (site, Rank(rank)) = (job.line(member, burst.origin.site).to_string(), member.rank);
        let peer = job.peer_rank(member, group, peer).map_or("one peer".into(), |peer| format!("rank {}", peer.0));
        let whose =
            if senders.len() == 1 { "its time".into() } else { format!("the time of {}", name_ranks(&senders)) };
        let message = format!(
            "Rank {rank} sends {} of about {} to {peer}, one after another, at {site}. Such sends take {part} of {whose}; \
             pack them into fewer messages.",
            counted(burst.count, "tiny message"),
            bytes(burst.bytes / burst.count)
        );
        self.add("small_messages", time_ns, senders, Some(&site), message);
    }

    fn transfer(&mut self) {
        let (report, Split { transfer_ns, .. }) = (self.report, self.whole);
        let part = share(transfer_ns, self.whole.total_ns());
        let is_explained = self.has(&["slow_hosts", "small_messages"]);
        if part < BURDEN || transfer_ns < MIN_STAKE_NS || is_explained || report.efficiency.is_none() {
            return;
        }
        let on_host = report.per_rank.iter().all(|row| row.device_ns.is_none());
        let sites = report.sites.iter().filter(|row| !row.is_lifecycle && on_host);
        let worst = sites.max_by_key(|row| row.cost.time_ns.saturating_sub(row.cost.waiting_ns));
        let mostly = worst.map_or(String::new(), |row| format!(", most of all in {} at {}", row.function, row.site));
        let is_all_seen = report.complete && report.unblamed_ns <= transfer_ns / 10;
        let what = if is_all_seen {
            "Communication itself, with no late partner,"
        } else {
            "Communication, with waits that the trace cannot show,"
        };
        let message = format!("{what} takes {} of the run{mostly}.", whole_percent(part));
        self.add("transfer", transfer_ns, Vec::new(), worst.map(|row| &*row.site), message);
    }

    /// Where much of the run may be waiting that cannot be seen.
    fn blind_spot(&self) -> Option<String> {
        let Evidence { profiles, summaries, .. } = self.evidence;
        let part = |time_ns| {
            Some(share(time_ns, self.whole.total_ns()).min(1.0)).filter(|&it| it >= DISTURBANCE).map(whole_percent)
        };
        let in_files =
            profiles.iter().map(|it| it.member.clock.duration(it.busy(|action| action == Action::FileAccess)));
        let polling = summaries.iter().filter_map(|it| it.usage).map(|usage| usage.loose_polls_ns - usage.idle_ns);
        let is_untimed = |Profile { member, totals, .. }: &Profile| {
            let is_off = member.trace.profiler_events.iter().any(|it| matches!(it, ProfilerEvent::TimersOff(_)));
            totals.device.out_of_step + totals.device.overwritten > 0
                || is_off && totals.device.untimed_count > 0
                || member.trace.reached(Milestone::ProfilerWithoutMemory)
        };
        if profiles.iter().any(is_untimed) {
            return Some("some work on the GPUs has only enqueue times, so its waits cannot be seen".into());
        }
        if let Some(part) = part(sum(in_files)) {
            return Some(format!("{part} of the run is file I/O, in which waits cannot be seen"));
        }
        part(sum(polling))
            .map(|part| format!("for {part} of the run the ranks poll with pauses, which may be work or waiting"))
    }

    /// With whether the job is healthy.
    fn without_findings(&self) -> (String, bool) {
        let (report, Split { computing_ns, transfer_ns, waiting_ns }) = (self.report, self.whole);
        let [computing, transfer, waiting] =
            [computing_ns, transfer_ns, waiting_ns].map(|it| whole_percent(share(it, self.whole.total_ns())));
        let split = format!("spend {computing} of the run computing, {transfer} in transfer and {waiting} waiting");
        let doubt = match self.blind_spot() {
            _ if self.ranks == 0 => "The job does not communicate.".into(),
            _ if report.efficiency.is_none() => {
                "Only enqueue times are known, so waiting on the GPUs cannot be seen.".into()
            }
            Some(spot) => format!("Nothing stands out, but {spot}."),
            _ if report.outcome == Outcome::Running && report.missing_ranks.is_empty() => {
                return (format!("So far it is healthy: its ranks {split}."), true);
            }
            _ if !report.complete => format!("Nothing stands out in the part that was traced: its ranks {split}."),
            _ if share(computing_ns, self.whole.total_ns()) < 1.0 - BURDEN - DISTURBANCE => {
                let time = time(transfer_ns + waiting_ns);
                return (format!("Nothing stands out: communication takes only {time} over all ranks."), true);
            }
            _ => return (format!("The job is healthy: its ranks {split}."), true),
        };
        (doubt, false)
    }
}
