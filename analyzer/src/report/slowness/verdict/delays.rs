//! The findings about ranks that make others wait.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_format::Reason;
use itertools::Itertools;

use super::{
    DISTURBANCE, Evidence, FAULT, Judge, MIN_STAKE_NS,
    wording::{explain, explain_beyond, task},
};
use crate::{
    job::Rank,
    report::{
        Role, RootCause,
        slowness::lateness::{Delays, Lateness},
    },
    units::{counted, name_ranks, sentence, share, short_name, sum, time, whole_percent},
};

const MIN_BALANCE: f64 = 0.85;
/// A role whose ranks wait for this much of their time is idle.
const IDLE_ROLE: f64 = 0.3;
/// A rank with less of the worst rank's cost is not worth a word.
const MINOR_RANK: f64 = 0.2;
/// A rank is slower than its peers if it computes longer than they do by this much of its delays.
const OWN_DELAY: f64 = 0.25;

impl Role {
    /// `ranks 4-7, which run solve,`
    fn subject(&self) -> String {
        let verb = if self.ranks.len() == 1 { "runs" } else { "run" };
        let what = self.function.as_deref().map_or("other code".into(), short_name);
        format!("{}, which {verb} {what},", name_ranks(&self.ranks))
    }

    fn idle_share(&self) -> f64 {
        share(self.waiting_ns, sum([self.computing_ns, self.transfer_ns, self.waiting_ns]))
    }

    fn idleness(&self) -> String {
        let verb = if self.ranks.len() == 1 { "is" } else { "are" };
        sentence(format!("{} {verb} idle for {} of the run", self.subject(), whole_percent(self.idle_share())))
    }

    fn has(&self, rank: u32) -> bool {
        self.ranks.binary_search(&rank).is_ok()
    }
}

/// The ranks that have a notable part of the cost of these causes.
fn main_ranks(causes: &[&RootCause]) -> Vec<u32> {
    let costs = causes.iter().map(|it| (it.rank, it.cost_ns)).into_grouping_map().reduce(|a, _, b| a.saturating_add(b));
    let most = costs.values().copied().max().unwrap_or(0);
    costs.into_iter().filter(|&(_, cost_ns)| share(cost_ns, most) >= MINOR_RANK).map(|it| it.0).sorted().collect()
}

impl Judge<'_> {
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

    fn others(&self) -> &'static str {
        if self.ranks == 2 { "the other rank" } else { "the other ranks" }
    }

    /// The cost of some delays, with its share of the other ranks' time if that is at least `least`.
    fn cost_to_others(&self, cost_ns: u64, least: f64) -> Option<(u64, String)> {
        let stake = self.stake(cost_ns);
        Some((stake, self.matters(stake, self.ranks.saturating_sub(1), least)?))
    }

    pub(super) fn late_start(&mut self) {
        let causes = Vec::from_iter(self.report.root_causes.iter().filter(|cause| cause.is_start_up));
        let Some((stake, part)) = self.cost_to_others(sum(causes.iter().map(|it| it.cost_ns)), DISTURBANCE) else {
            return;
        };
        let (ranks, RootCause { function, site, delay_ns, .. }) = (main_ranks(&causes), causes[0]);
        let (who, delay, others) = (name_ranks(&ranks), time(*delay_ns), self.others());
        let message = format!(
            "{who} left {function} {delay} late, which cost {others} {part} of the run. That is a delay of the start-up, and happens once."
        );
        self.add("late_start", stake, ranks, Some(site), sentence(message));
    }

    pub(super) fn shared_cores(&mut self) {
        let is_descheduled = |cause: &&RootCause| cause.reason == Reason::Descheduled && !cause.is_start_up;
        let causes = Vec::from_iter(self.report.root_causes.iter().filter(is_descheduled));
        let (stake, late) = (self.stake(sum(causes.iter().map(|it| it.cost_ns))), main_ranks(&causes));
        let Some(part) = self.matters(stake, self.ranks, FAULT) else { return };
        let Evidence { job, blame, .. } = self.evidence;
        let Some(worst) = job.member(Rank(causes[0].rank)) else { return };
        let (cpus, host) = (blame.cpus_of(worst.rank), worst.host().0);
        let is_beside = |it: &&crate::job::Member| it.host() == worst.host() && blame.cpus_of(it.rank) == cpus;
        let sharers = Vec::from_iter(job.members.iter().filter(is_beside).map(|it| it.rank.0));
        let place = match cpus {
            [] => host.into(),
            _ => format!("{} of {host}", name_ranks(cpus).replacen("rank", "CPU", 1)),
        };
        let (ranks, what, advice) = match (1..sharers.len()).contains(&cpus.len()) {
            true => {
                let what = format!("{} take turns on {place}", name_ranks(&sharers));
                (sharers.into_iter().merge(late).dedup().collect(), what, "Give each rank a core of its own.".into())
            }
            false => {
                let verbs = if late.len() == 1 { "is late because it waits" } else { "are late because they wait" };
                let what = format!("{} {verbs} for a core", name_ranks(&late));
                (late, what, format!("Other threads or processes run on {place}."))
            }
        };
        self.add(
            "shared_core",
            stake,
            ranks,
            None,
            sentence(format!("{what}, which costs {part} of the run. {advice}")),
        );
    }

    /// Returns whether several overloaded ranks take turns at being the last.
    pub(super) fn late_ranks(&mut self) -> bool {
        let (lateness, (.., heavy)) = (Lateness::new(self.report, self.evidence.blame, self.ranks), self.load());
        let taking_turns =
            self.is_uneven() && lateness.is_steady(&heavy) && !heavy.iter().any(|&rank| lateness.is_steady(&[rank]));
        for (rank, causes) in lateness.late_ranks() {
            if !self.is_late_for_its_role(rank, causes) || self.only_receives_late(rank, causes) {
                continue;
            }
            let (recurring, rare): (Vec<_>, Vec<_>) = causes.iter().partition(|cause| Lateness::recurs(cause));
            let steady = Delays::of(&recurring).filter(|_| lateness.is_steady(&[rank]));
            let is_straggler = steady.is_some_and(|delays| self.straggler(&delays));
            let passing = Delays::of(if is_straggler { &rare } else { causes });
            let is_one_of_many =
                |it: &Delays| taking_turns && heavy.binary_search(&rank).is_ok() && Lateness::recurs(it.first);
            if let Some(delays) = passing.filter(|it| !is_one_of_many(it)) {
                self.passing_delay(&delays);
            }
        }
        taking_turns
    }

    /// Ranks of another role may wait for it only because it is the one that talks to them.
    fn is_late_for_its_role(&self, rank: u32, causes: &[&RootCause]) -> bool {
        let Some(role) = self.report.roles.iter().find(|role| role.has(rank) && role.ranks.len() > 1) else {
            return true;
        };
        self.computes_longer(rank, causes, |peer| role.has(peer))
    }

    /// Its delays block the sends of ranks that have as much work as it has, so the order of the calls is at fault.
    fn only_receives_late(&self, rank: u32, causes: &[&RootCause]) -> bool {
        let blocked = self.report.waits.iter().filter(|row| row.is_blocked_send() && row.caused_by == Some(rank));
        let (senders, times): (BTreeSet<_>, Vec<_>) = blocked.map(|row| (row.rank, row.unposted_ns())).unzip();
        sum(times) > sum(causes.iter().map(|it| it.total_delay_ns())) / 2
            && !self.computes_longer(rank, causes, |peer| senders.contains(&peer))
    }

    /// Whether its own work over the run, against the median of its peers', accounts for its delays.
    fn computes_longer(&self, rank: u32, causes: &[&RootCause], is_peer: impl Fn(u32) -> bool) -> bool {
        let rows = || self.report.per_rank.iter().map(|row| (row.rank, row.split.computing_ns));
        let peers = Vec::from_iter(rows().filter(|&(it, _)| it != rank && is_peer(it)).map(|it| it.1).sorted());
        let [own_ns, usual_ns] = [rows().find(|it| it.0 == rank).map(|it| it.1), peers.get(peers.len() / 2).copied()];
        let excess_ns = own_ns.unwrap_or(0).saturating_sub(usual_ns.unwrap_or(0));
        share(excess_ns, sum(causes.iter().map(|it| it.total_delay_ns()))) >= OWN_DELAY
    }

    /// False if it costs too little.
    fn straggler(&mut self, Delays { first, causes, cost_ns }: &Delays) -> bool {
        let Some((stake, part)) = self.cost_to_others(*cost_ns, FAULT) else { return false };
        // Delays before several calls of one step add up.
        let (delay_ns, frequency) = match self.comes_each_step(first) {
            true => (sum(causes.iter().map(|it| it.total_delay_ns())) / first.delays, "in each step".into()),
            false => (first.delay_ns, format!("at intervals, {} in all", counted(first.delays, "time"))),
        };
        let (rank, delay, others, task) = (first.rank, time(delay_ns), self.others(), task(causes));
        let why = explain_beyond("It", causes, &task);
        let mut message =
            format!("Rank {rank} is {delay} late {frequency}{task}, which costs {others} {part} of the run. {why}");
        if let Some(role) = self.idlest_role().filter(|_| self.report.roles.iter().any(|role| role.ranks == [rank])) {
            message += &format!(" {}.", role.idleness());
        }
        self.add("straggler", stake, vec![rank], Some(&first.site), message);
        true
    }

    fn passing_delay(&mut self, Delays { first, causes, cost_ns }: &Delays) {
        let Some((stake, part)) = self.cost_to_others(*cost_ns, DISTURBANCE) else { return };
        let times = if first.delays == 1 { "once".into() } else { counted(first.delays, "time") };
        let (rank, delay, others, why) = (first.rank, time(first.delay_ns), self.others(), explain("It", causes));
        let message = format!(
            "Rank {rank} was late {times}, by {delay}, but not steadily. That cost {others} {part} of the run. {why}"
        );
        self.add("passing_delay", stake, vec![rank], Some(&first.site), message);
    }

    /// Whether the rank makes some call about as often as it is late. The one after the delay may come several times a step.
    fn comes_each_step(&self, cause: &RootCause) -> bool {
        let Evidence { job, profiles, .. } = self.evidence;
        let about_as_often = cause.delays - cause.delays / 4..=cause.delays.saturating_mul(2);
        let own = job.member_index(Rank(cause.rank)).into_iter().flat_map(|index| profiles[index].sites_in_layouts());
        own.filter(|(_, layout)| layout.is_own()).any(|(site, _)| about_as_often.contains(&site.total.count))
    }

    /// A rank whose own calls take longer than the others' do, for a reason that the trace does not have.
    pub(super) fn slow_calls(&mut self) {
        let is_chosen = |it: &&RootCause| it.inside_call && !it.has_own_finding() && !it.on_device;
        let by_rank = self.report.root_causes.iter().filter(is_chosen).into_group_map_by(|it| it.rank);
        let worst = by_rank
            .values()
            .filter_map(|it| Delays::of(it))
            .find(|it| share(it.cost_ns, self.report.waiting_ns) > 0.75);
        if let Some(delays) = worst.filter(|_| !self.has(&["slow_hosts"])) {
            (!Lateness::recurs(delays.first) || !self.straggler(&delays)).then(|| self.passing_delay(&delays));
        }
    }

    pub(super) fn idle_ranks(&mut self) {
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

    /// The role with the most waiting, if it is idle and another is not.
    fn idlest_role(&self) -> Option<&Role> {
        let roles = &self.report.roles;
        let is_idle = |role: &&Role| {
            role.idle_share() >= IDLE_ROLE && roles.iter().any(|it| it.idle_share() <= role.idle_share() / 2.0)
        };
        roles.iter().filter(is_idle).max_by_key(|role| role.waiting_ns.saturating_mul(role.ranks.len() as u64))
    }

    pub(super) fn idle_role(&mut self) {
        let Some(role) = self.idlest_role() else { return };
        let stake = self.stake(role.waiting_ns.saturating_mul(role.ranks.len() as u64));
        let busiest = self.report.roles.iter().max_by_key(|it| it.computing_ns).filter(|it| it.ranks != role.ranks);
        let Some((part, busiest)) = self.matters(stake, self.ranks, FAULT).zip(busiest) else { return };
        let verb = if busiest.ranks.len() == 1 { "has" } else { "have" };
        let message = format!(
            "{}. The work is split unevenly between roles: {} {verb} {} of it per rank, against {}. That costs the job {part} of its time.",
            role.idleness(),
            busiest.subject(),
            time(busiest.computing_ns),
            time(role.computing_ns)
        );
        self.add("idle_role", stake, role.ranks.clone(), None, message);
    }

    /// What no one rank and no link explains.
    pub(super) fn scattered_waiting(&mut self, taking_turns: bool) {
        let report = self.report;
        let mut places: BTreeMap<_, (u64, &RootCause)> = BTreeMap::new();
        let is_named =
            |rank| self.findings.iter().any(|it| it.kind != "blocked_sends" && it.ranks.binary_search(&rank).is_ok());
        let unnamed = || report.root_causes.iter().filter(|cause| !is_named(cause.rank) && !cause.is_start_up);
        for cause in unnamed() {
            let (cost, _) = places.entry((&cause.path, &cause.function, cause.inside_call)).or_insert((0, cause));
            *cost = cost.saturating_add(cause.cost_ns);
        }
        let worst = places.into_values().max_by_key(|&(cost, _)| cost).map(|(_, cause)| cause);
        let (site, mostly) =
            (worst.map(|it| &*it.site), worst.map_or(String::new(), |it| format!(", most of all {}", it.place())));

        let what_ran = |who, is_chosen: &dyn Fn(&RootCause) -> bool| {
            let causes = Vec::from_iter(unnamed().filter(|it| !it.inside_call && is_chosen(it)));
            causes.iter().any(|it| !it.code.is_empty()).then(|| format!(" {}", explain(who, &causes)))
        };

        let (mean, most, ranks) = self.load();
        let idle = most.saturating_sub(mean).saturating_mul(self.ranks);
        let is_explained = self.has(&["straggler", "passing_delay", "idle", "shared_core"]);
        let is_uneven = (taking_turns || self.is_uneven() && !is_explained) && !self.has(&["idle_role"]);
        // A rank that is through idles until the last is.
        let idle_share = share(idle, report.active_ns.saturating_mul(self.ranks));
        // A late start that is too small for a finding of its own is no noise either.
        let start_up_ns = sum(report.root_causes.iter().filter(|it| it.is_start_up).map(|it| it.cost_ns));
        let left = self.stake(u64::MAX).min(self.whole.waiting_ns.saturating_sub(start_up_ns));
        if is_uneven && idle >= MIN_STAKE_NS && idle_share >= DISTURBANCE {
            let why =
                what_ran(if ranks.len() == 1 { "It" } else { "They" }, &|it| ranks.binary_search(&it.rank).is_ok());
            let message = format!(
                "The load is uneven: it is highest on {}, at up to {} of computing against a mean of {}. That costs {} of the run.{}",
                name_ranks(&ranks),
                time(most),
                time(mean),
                whole_percent(idle_share),
                why.unwrap_or_default()
            );
            self.add("imbalance", idle, ranks, site, message);
        } else if let Some(part) = self.matters(left, self.ranks, DISTURBANCE) {
            let is_at_worst = |it: &RootCause| worst.is_some_and(|worst| worst.path == it.path);
            let why = what_ran("The late ranks", &is_at_worst).unwrap_or_default();
            let message = match self.findings.is_empty() {
                true => format!(
                    "The ranks wait for {part} of the run, but none is steadily late: the delay moves from rank to rank{mostly}.{why}"
                ),
                false => format!(
                    "The ranks wait for another {part} of the run, for delays that move from rank to rank{mostly}.{why}"
                ),
            };
            self.add("noise", left, Vec::new(), site, message);
        }
    }
}
