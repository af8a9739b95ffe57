//! The findings about how a job communicates.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use commtrace_format::Property;
use itertools::Itertools;

use super::{BURDEN, Evidence, FAULT, Judge, MIN_STAKE_NS};
use crate::{
    job::Rank,
    ops::Rules,
    report::{Split, WaitRow, slowness::bursts::TINY_BYTES},
    units::{bytes, counted, name_ranks, share, short_site, sum, time, whole_percent},
};

const MIN_BURST: u64 = 1000;

impl Judge<'_> {
    pub(super) fn slow_hosts(&mut self) {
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

    pub(super) fn blocked_sends(&mut self) {
        let mut sites: BTreeMap<_, (u64, u64, BTreeSet<u32>, BTreeSet<u32>)> = BTreeMap::new();
        let is_named =
            |kinds: &[&str], rank| self.findings.iter().any(|it| kinds.contains(&it.kind) && it.ranks.contains(&rank));
        // A sender that has nothing else to do, or whose receiver is slow anyway, would only wait elsewhere.
        let is_taken = |row: &WaitRow| {
            is_named(&["idle_role"], row.rank)
                || row.caused_by.is_some_and(|rank| is_named(&["straggler", "shared_core"], rank))
        };
        for row in self.report.waits.iter().filter(|row| row.is_blocked_send() && !is_taken(row)) {
            let (time_ns, size, senders, receivers) = sites.entry((&row.site, &row.function)).or_default();
            (*time_ns, *size) = (time_ns.saturating_add(row.unposted_ns()), row.bytes.max(*size));
            senders.insert(row.rank);
            receivers.extend(row.caused_by);
        }
        let worst = sites.into_iter().max_by_key(|(_, sum)| sum.0);
        let Some(((site, function), (time_ns, size, senders, receivers))) = worst else { return };
        let [senders, receivers] = [senders, receivers].map(Vec::from_iter);
        // The job cannot gain more than its busiest rank waits. What the senders gain, those who wait for them gain too.
        let busiest = self.report.per_rank.iter().map(|row| row.split).max_by_key(|split| split.computing_ns);
        let gain_ns = (time_ns / senders.len() as u64).min(busiest.unwrap_or_default().waiting_ns);
        let stake = self.stake(gain_ns.saturating_mul(self.ranks));
        let Some(part) = self.matters(stake, self.ranks, FAULT) else { return };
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
            "Sends block in {function} at {} until their receiver is ready, {why}. That costs {part} of the run. \
             Post the receives earlier on {}, or complete the sends later.",
            short_site(&self.report.name_site(site)),
            name_ranks(&receivers)
        );
        self.add("blocked_sends", stake, senders, Some(site), message);
    }

    pub(super) fn small_messages(&mut self) {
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

    pub(super) fn transfer(&mut self) {
        let (report, Split { transfer_ns, .. }) = (self.report, self.whole);
        let part = share(transfer_ns, self.whole.total_ns());
        let is_explained = self.has(&["slow_hosts", "small_messages", "shared_core"]);
        if part < BURDEN || transfer_ns < MIN_STAKE_NS || is_explained || report.efficiency.is_none() {
            return;
        }
        let on_host = report.per_rank.iter().all(|row| row.device_ns.is_none());
        let sites = report.sites.iter().filter(|row| !row.is_lifecycle && on_host);
        let worst = sites.max_by_key(|row| row.cost.time_ns.saturating_sub(row.cost.waiting_ns));
        let mostly = worst.map_or(String::new(), |row| {
            format!(", most of all in {} at {}", row.function, short_site(&report.name_site(&row.site)))
        });
        let is_all_seen = report.complete && report.unblamed_ns <= transfer_ns / 10;
        let in_calls_ns = sum(report.root_causes.iter().filter(|it| it.inside_call).map(|it| it.cost_ns));
        let is_uneven = self.has(&["straggler", "passing_delay"]) && in_calls_ns > report.waiting_ns / 2;
        let what = if is_uneven {
            "Communication, which is slower on some ranks than on others,"
        } else if is_all_seen {
            "Communication itself, with no late partner,"
        } else {
            "Communication, with waits that the trace cannot show,"
        };
        let message = format!("{what} takes {} of the run{mostly}.", whole_percent(part));
        self.add("transfer", transfer_ns, Vec::new(), worst.map(|row| &*row.site), message);
    }
}
