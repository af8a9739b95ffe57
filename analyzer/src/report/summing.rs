//! Makes the [`Report`] from the ranks' profiles.

use std::collections::BTreeMap;

use commtrace_format::{Action, Layer, Layers};
use itertools::Itertools;

use super::{
    Profile, Totals, collectives, communicators, costs::Costs, findings::findings, notes::notes, protocols, traffic,
    traffic::MessageCounts, *,
};
use crate::{
    check::resumption,
    job::{Conclusion, Job, Progress, Rank},
    ops::Rules,
    replay::{Replay, Resumption, shards_for},
    saved,
    units::sum,
    waits::{RankSummary, WaitPass, Waited, Waiting},
};

impl Report {
    /// Only the first worker gets it.
    pub(super) fn work_out(job: &Job, progress: Progress) -> Option<Self> {
        let waiting = Waiting::new(job);
        let mut slowness = Slowness::new(job, &waiting);
        let new_profile = |member| Profile::new(job, member, Totals::default());
        let resumption = resumption(job, "report-so-far", waiting.step_plan.stamp());
        let shards = resumption.as_ref().map_or_else(|| shards_for(&job.team), |it| it.shards);
        let read = |pass: &mut WaitPass<_, _>| read_on(pass, resumption, progress);
        let waited = waiting.replay_with(shards, new_profile, || Matches::new(job), &mut slowness, read);
        Self::sum_up(job, &waiting, waited, slowness, progress)
    }

    /// From a replay of the whole job that other analyses have shared.
    pub(crate) fn from_replay(
        job: &Job,
        waiting: &Waiting,
        waited: Waited<Profile, Matches>,
        slowness: Slowness,
        progress: Progress,
    ) -> Option<Self> {
        Some(Self::sum_up(job, waiting, waited, slowness, progress)?.written_to_index(job))
    }

    fn sum_up(
        job: &Job,
        waiting: &Waiting,
        waited: Waited<Profile, Matches>,
        slowness: Slowness,
        progress: Progress,
    ) -> Option<Self> {
        let Waited { replay: Replay { observers, sinks, leftovers }, summaries, unblamed, .. } = waited;
        let (profiles, counts) = gather(job, observers, MessageCounts::of(sinks, leftovers))?;
        let conclusion = Conclusion::of(job, progress);
        let mut costs = Costs::of(job, &profiles);
        for &(place, time_ns) in summaries.iter().flat_map(|summary| &summary.between_polls) {
            costs.add(&waiting.places.get(place), Cost { time_ns, ..Cost::default() });
        }
        for (place, waiting_ns) in slowness.by_place() {
            costs.add(&place, Cost { waiting_ns, ..Cost::default() });
        }
        let loops = summaries.iter().flat_map(|it| &it.loops).map(|ends| ends.map(|id| waiting.places.get(id)));
        costs.share_waits(&loops.collect());
        let (functions, sites, paths) = costs.into_rows();
        let total = |field: fn(&Profile) -> u64| sum(profiles.iter().map(field));
        let per_rank: Vec<_> =
            profiles.iter().zip(&summaries).map(|(profile, it)| rank_row(job, profile, it)).collect();
        let missing_ranks: Vec<_> = (0..job.size).filter(|&rank| job.member(Rank(rank)).is_none()).collect();
        let is_whole = |Profile { member, totals, .. }: &Profile| {
            member.trace.is_complete() && !totals.has_loss && totals.dropped_calls == 0
        };
        let layers = job.layers();
        let messages = layers.iter().filter(|&layer| Rules::of(layer).has_messages);
        let messages = messages.map(|layer| (layer.name(), traffic::messages(layer, &profiles, &counts)));
        let libraries = libraries(job);
        let runtime = job.members.iter().find_map(|member| Some(member.trace.world.as_ref()?.runtime.clone()));
        // A program that has a library for devices is known by it, and else by the one that the others lie beneath.
        let of_layer = |layer: Layer| libraries.iter().rfind(|it| it.layer == layer.name());
        let main = layers.iter().filter(|it| it.enqueues()).filter_map(of_layer).last();
        let torch = || Layers::ALL.iter().filter(|&it| Rules::of(it).has_process_groups).find_map(of_layer);
        let runtime = runtime.or_else(|| {
            let (name, library) = match main.is_none().then(torch).flatten() {
                Some(library) => ("PyTorch".into(), library),
                None => main.or(libraries.first()).map(|it| (it.layer.to_uppercase(), it))?,
            };
            Some(format!("{name} {}", library.version).trim_end().into())
        });
        let mut report = Self {
            schema: 1,
            program: job.program(),
            runtime: runtime.unwrap_or_default(),
            ranks: job.size,
            complete: missing_ranks.is_empty() && profiles.iter().all(is_whole),
            outcome: conclusion.outcome,
            calls: sum(per_rank.iter().map(|rank| rank.calls)),
            inner_calls: total(|profile| profile.calls(true)),
            lost_calls: total(|profile| profile.totals.lost_calls),
            dropped_calls: total(|profile| profile.totals.dropped_calls),
            paused_calls: total(|profile| profile.totals.paused_calls),
            undecoded_calls: total(|profile| profile.totals.undecoded_calls),
            duration_ns: job.end().since(Default::default()),
            hosts: job.members.iter().map(|member| member.host()).unique().map(|(name, ..)| name.into()).collect(),
            missing_ranks,
            functions,
            sites,
            paths,
            per_rank,
            regions: regions(&profiles),
            messages: messages.collect(),
            accesses: traffic::accesses(&profiles),
            access_sizes: layers.iter().map(|layer| (layer.name(), traffic::access_sizes(layer, &profiles))).collect(),
            communicators: collectives::communicators(job, &profiles),
            collectives: collectives::collectives(job, &profiles, &counts.lateness),
            mpi_communicators: communicators::rows(job, &profiles),
            runtime_log: collectives::log(job),
            protocols: protocols::rows(job, &profiles),
            tagged_sizes: protocols::tagged_sizes(&profiles),
            libraries,
            network: network::rows(job),
            settings: job
                .members
                .iter()
                .find_map(|it| Some(it.trace.world.as_ref()?.settings.clone()))
                .unwrap_or_default(),
            clock: clock_summary(job, counts.early),
            attempt: job.attempt,
            attempts: job.attempts.clone(),
            ..Self::default()
        };
        report.findings = findings(job, &report);
        report.findings.extend(network::findings(&report));
        report.notes = notes(job, &report, &profiles);
        slowness.conclude(&mut report, &profiles, &summaries, unblamed);
        job.separate_worlds().inspect(|message| report.lead_with_separate_worlds(message));
        report.lead_with(conclusion);
        job.sources.store();
        Some(report)
    }
}

/// Reads to the end of the trace: from its start, or from where an earlier reading of the running job stood.
fn read_on(pass: &mut WaitPass<Profile, Matches>, mut resumption: Option<Resumption>, progress: Progress) {
    if let Some(state) = resumption.as_mut().and_then(|it| it.state.take()) {
        let mut input = &state[..];
        saved::restore_all(pass.watchers(), &mut input).and_then(|()| pass.resume(input)).expect(saved::RESTORES);
    }
    while !pass.has_ended() {
        if let Some(resumption) = &mut resumption {
            resumption.save_if_due(pass.horizon(), |out| {
                saved::save_all(pass.watchers(), out);
                pass.suspend(out)
            });
        }
        pass.round(progress);
    }
}

/// Brings every worker's profiles to the first, with the damage that it came upon in reading them.
fn gather<'a>(job: &'a Job, own: Vec<Profile>, counts: MessageCounts) -> Option<(Vec<Profile<'a>>, MessageCounts)> {
    let own: Vec<_> = own.into_iter().map(|profile| (profile.member.trace.damage(), profile.totals)).collect();
    let (ranks, counts): (Vec<_>, Vec<_>) = job.team.gather((own, counts))?.into_iter().unzip();
    let profiles = job.members.iter().zip(ranks.into_iter().flatten()).map(|(member, (damage, totals))| {
        damage.into_iter().for_each(|note| member.trace.note_damage(note));
        Profile::new(job, member, totals)
    });
    Some((profiles.collect(), counts.into_iter().fold(MessageCounts::default(), MessageCounts::plus)))
}

fn rank_row(job: &Job, profile: &Profile, summary: &RankSummary) -> RankRow {
    let (member, (first, last)) = (profile.member, profile.member.span());
    let open_call = |&(function, site)| {
        let function = member.trace.functions.get(function)?.name.clone();
        Some(OpenCall { function, site: job.source(member, site).to_string() })
    };
    let in_calls_ns = member.clock.duration(profile.busy(Action::is_communication).since(profile.totals.nested));
    RankRow {
        rank: member.rank.0,
        host: member.trace.description.host.clone(),
        pid: member.trace.description.pid,
        calls: profile.calls(false),
        duration_ns: last.since(first),
        startup_ns: member.clock.duration(profile.busy(|action| action == Action::Lifecycle)),
        communication_ns: sum(summary.between_polls.iter().map(|&(_, time_ns)| time_ns).chain([in_calls_ns])),
        device_ns: profile.totals.device.busy_ns(),
        split: Split::default(),
        ending: member.trace.ending(),
        open_calls: profile.totals.open_calls.iter().filter_map(open_call).collect(),
    }
}

fn libraries(job: &Job) -> Vec<LibraryRow> {
    let mut rows = BTreeMap::new();
    for library in
        job.members.iter().flat_map(|member| &member.trace.libraries).filter(|it| !Rules::of(it.layer).is_component)
    {
        rows.entry((library.layer, &library.version, &library.path)).or_insert_with(|| LibraryRow {
            layer: library.layer.name(),
            version: library.version.clone(),
            path: String::from_utf8_lossy(&library.path).into(),
            settings: library.settings.clone(),
        });
    }
    rows.into_values().collect()
}

fn regions(profiles: &[Profile]) -> Vec<RegionRow> {
    let mut by_name: BTreeMap<&str, RegionRow> = BTreeMap::new();
    for (name, row) in profiles.iter().flat_map(|profile| &profile.totals.regions) {
        by_name.entry(name).or_insert_with(|| RegionRow { name: name.clone(), ..RegionRow::default() }).add(row);
    }
    by_name.into_values().sorted_by_key(|row| std::cmp::Reverse(row.time_ns)).collect()
}

fn clock_summary(job: &Job, early_messages: u64) -> ClockSummary {
    // Domains are numbered in the order of their first ranks.
    let domains = job.members.iter().unique_by(|member| member.domain).zip(&job.alignment.corrections);
    let corrections = Vec::from_iter(domains.map(|(member, correction)| ClockCorrection {
        host: member.trace.description.host.clone(),
        offset_ns: correction.offset.round() as i64,
        drift_ppm: correction.drift * 1e6,
    }));
    let uncertainty_ns = job.alignment.uncertainty_ns;
    ClockSummary { domains: corrections.len(), uncertainty_ns, early_messages, corrections }
}
