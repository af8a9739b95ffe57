//! The notes on work of NCCL, RCCL and HCCL whose times are missing or inexact.

use std::collections::BTreeSet;

use commtrace_format::{Layer, Layers, Milestone, ProfilerEvent, TimersOff};

use super::Notes;
use crate::{
    ops::{Rules, Timing},
    report::{Profile, Report, device_profile::DeviceProfile},
};

pub(crate) fn add(notes: &mut Notes, report: &Report) {
    notes.about(|profile| profile.member.trace.reached(Milestone::ProfilerWithoutMemory), |ranks| {
        format!(
            "Some or all kernels of {ranks} were not timed: this NCCL would crash unless /dev/shm has 40 MiB for each rank and communicator. Make that larger."
        )
    });
    let Notes { profiles, sentences: notes } = notes;
    let devices = || profiles.iter().map(|profile| &profile.totals.device);
    let total = |field: fn(&DeviceProfile) -> u64| devices().map(field).fold(0, u64::saturating_add);
    let [timed, untimed] =
        devices().fold([Layers::NONE; 2], |[timed, untimed], it| [timed.union(it.timed), untimed.union(it.untimed)]);
    for layer in untimed.iter() {
        let name = layer.name().to_uppercase();
        let in_layer = || profiles.iter().filter(|it| it.totals.device.untimed.contains(layer));
        let reasons = in_layer().filter_map(|it| why_untimed(it, layer)).collect::<BTreeSet<_>>();
        let why = match layer {
            _ if Rules::of(layer).has_process_groups => "The library beneath its process groups is not traced.".into(),
            _ if !Rules::of(layer).has_profiler => "It has no profiler interface.".into(),
            _ if !reasons.is_empty() => Vec::from_iter(reasons).join(" "),
            _ if timed.contains(layer) => format!(
                "They did not finish, or {name} gave no timers for them, as in some versions for symmetric kernels, copy-engine collectives and broadcasts."
            ),
            _ => format!(
                "{name} gave no timers. It has none for a single rank or before version 2.27, and none if its profiler plugin is switched off or taken by another."
            ),
        };
        let graphs = if total(|it| it.replays) == 0 { ", and replays of graphs are not seen" } else { "" };
        notes.push(match timed.contains(layer) {
            false => format!("Only enqueue times are known for {name}, so there is no bandwidth{graphs}. {why}"),
            true => format!("Only enqueue times are known for {} operations. {why}", total(|it| it.untimed_count)),
        });
    }
    if let count @ 1.. = total(|it| it.out_of_step) {
        notes.push(format!(
            "Only enqueue times are known for {count} operations: the library gave them the times of other kernels, or may have. NCCL before 2.32 does once a communicator has had an all-to-all or another send to itself, some versions after a broadcast or the replay of a graph, and 2.32 after a group of broadcasts from several roots."
        ));
    }
    if let count @ 1.. = total(|it| it.overwritten) {
        notes.push(format!(
            "Only enqueue times are known for {count} operations: NCCL's thread fell more than 64 kernels behind the GPU, so their timers may be those of later ones."
        ));
    }
    if report.collectives.iter().any(|row| row.grouped) {
        notes.push("Operations that ran side by side in one kernel, as a group's do, have one bandwidth: that kernel's time is divided among them by their bytes.".into());
    }
    if !timed.is_empty() && report.collectives.iter().any(|row| row.timing == Timing::Observed) {
        notes.push("Times on the device are those at which the host noticed each kernel start and stop.".into());
    }
    if let captured @ 1.. = total(|it| it.captured_calls) {
        let replays = total(|it| it.replays);
        notes.push(match timed.is_empty() {
            true => format!("{captured} calls were captured into graphs, which ran them at least {replays} times. Without timers, only replays that use the network are seen."),
            false => format!("{captured} calls were captured into graphs, which ran them {replays} times. Collectives count the runs; functions and messages count the calls. Timing their kernels slows graphs down; --gpu-detail calls does not."),
        });
    }
    if let count @ 1.. = total(|it| it.without_call) {
        notes.push(format!("{count} operations ran on a device with no call of their own, as a graph's do when it is replayed. Only collectives count them."));
    }
    if !report.collectives.is_empty() && report.dropped_calls > 0 {
        notes.push("Collectives and times on the device cover only what the size cap kept.".into());
    }
}

/// Why the process did not ask for timers, and how to get them.
fn why_untimed(profile: &Profile, layer: Layer) -> Option<String> {
    let trace = &profile.member.trace;
    let reason = trace.profiler_events.iter().find_map(|event| match event {
        ProfilerEvent::TimersOff(reason) => Some(reason),
        _ => None,
    })?;
    let version = trace.libraries.iter().find(|it| it.layer == layer).map(|it| &it.version).filter(|it| !it.is_empty());
    let library = format!("{} {}", layer.name().to_uppercase(), version.map_or("of an unknown version", |it| it));
    let (ask, or_upgrade) =
        ("--gpu-detail kernels", "NCCL 2.32.6 and 2.32.7 are timed by default, and --gpu-detail kernels");
    Some(match reason {
        TimersOff::ByChoice => "They were left out by --gpu-detail calls.".into(),
        TimersOff::NoInterface => format!("{library} has no timers to give; they came with 2.27."),
        TimersOff::Unsafe if Rules::of(layer).profiler_may_crash => format!(
            "Timers are off, since some builds of RCCL crash with any profiler plugin. To have them anyway, use {ask}, and under 2.27 also set NCCL_PROFILER_PLUGIN=libcommtrace.so."
        ),
        TimersOff::Unsafe => format!(
            "Timers are off, since with them {library} fails in a group of sends of mixed sizes, such as a mixture of experts makes. {or_upgrade} times a job that has no such group."
        ),
        TimersOff::Wrong => format!(
            "Timers are off, since {library} mixes them up after common calls, such as an all-to-all or a broadcast. {or_upgrade} shows those of this version that are right."
        ),
        TimersOff::Costly => format!(
            "Timers are off, since they slow the collectives of {library} by up to 13%, and are wrong after a broadcast. {or_upgrade} shows those of this version that are right."
        ),
        TimersOff::UnknownVersion => {
            format!("Timers are off, since they are not known to be safe in {library}. To have them anyway, use {ask}.")
        }
    })
}
