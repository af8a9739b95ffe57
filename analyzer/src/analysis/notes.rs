//! The report's sentences about whatever is missing, damaged or estimated.

use std::collections::BTreeSet;

use commtrace_format::{Layer, Layers, Milestone};

use super::{
    profile::Profile,
    report::{Ending, Report, Timing, name_ranks},
};
use crate::{Job, trace::MAX_WARNINGS};

/// Files beyond this many are counted, not named.
const MAX_DAMAGE_NOTES: usize = 20;

pub fn notes(job: &Job, report: &Report, profiles: &[Profile]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut about = |chosen: &dyn Fn(&Profile) -> bool, sentence: &dyn Fn(String) -> String| {
        let ranks: Vec<_> =
            profiles.iter().filter(|profile| chosen(profile)).map(|profile| profile.member.rank.0).collect();
        notes.extend((!ranks.is_empty()).then(|| sentence(name_ranks(&ranks))));
    };
    for (ending, runtime, what) in [
        (Ending::Aborted, Some(Layer::Mpi), "MPI_Abort was called by"),
        (Ending::Aborted, Some(Layer::Shmem), "shmem_global_exit was called by"),
        (Ending::Exited, Some(Layer::Mpi), "MPI_Finalize was never called by"),
        (Ending::Exited, Some(Layer::Shmem), "shmem_finalize was never called by"),
        (Ending::Exited, Some(Layer::Program), "Exited with an error:"),
        (Ending::Unfinished, None, "Killed, crashed or still running:"),
    ] {
        let is_chosen = |Profile { member, .. }: &Profile| {
            let own = [Layer::Shmem, Layer::Mpi].into_iter().find(|&layer| member.trace.layers().contains(layer));
            member.trace.ending() == ending && runtime.is_none_or(|it| it == own.unwrap_or(Layer::Program))
        };
        about(&is_chosen, &|ranks| format!("{what} {ranks}."));
    }
    about(&|profile| profile.totals.has_loss, &|ranks| {
        format!(
            "At least {} calls of {ranks} were lost to a full disk or a damaged file; their later messages are unknown.",
            report.lost_calls
        )
    });
    let lacks_thread = |profile: &Profile| profile.member.trace.reached(Milestone::ThreadUnrecorded);
    about(&lacks_thread, &|ranks| format!("Calls of {ranks} were lost: there was no room for a thread's buffer."));
    let lacks_tail = |profile: &Profile| !profile.member.trace.has_tail() && !lacks_thread(profile);
    let is_spooled = |profile: &Profile| profile.member.trace.description.spool.is_some();
    about(&|profile| lacks_tail(profile) && is_spooled(profile), &|ranks| {
        format!(
            "The tail of {ranks}, about a second, may be missing: it is on the node. A report run there collects it."
        )
    });
    about(&|profile| lacks_tail(profile) && !is_spooled(profile), &|ranks| {
        format!("The tail of {ranks} may be missing: a file is gone, cut off or damaged.")
    });
    about(&|profile| profile.totals.dropped_calls > 0, &|ranks| {
        let calls = report.dropped_calls;
        format!(
            "The size cap dropped the oldest {calls} calls of {ranks}. They count in the totals, but are not matched."
        )
    });
    about(&|profile| profile.totals.paused_calls > 0, &|ranks| {
        format!("Recording was paused for {} calls of {ranks}; they are in no total.", report.paused_calls)
    });
    about(&|profile| profile.totals.undecoded_calls > 0, &|ranks| {
        format!(
            "{} calls of {ranks} used a communicator, endpoint, datatype or parameter that is not known, so their peers or bytes are unknown.",
            report.undecoded_calls
        )
    });
    about(&|profile| profile.member.trace.log.len() >= MAX_WARNINGS, &|ranks| {
        format!("Only the first {MAX_WARNINGS} warnings of {ranks} are shown; NCCL's log has the rest.")
    });
    about(&|profile| profile.totals.assumed_sizes > 0, &|ranks| {
        format!("MPICH does not say what MPI_Isendrecv received, so for {ranks} the buffer's size is counted.")
    });
    about(&|profile| profile.member.trace.reached(Milestone::ProfilerWithoutRoom), &|ranks| {
        format!(
            "Some or all kernels of {ranks} were not timed: this NCCL would crash unless /dev/shm has 40 MiB for each rank and communicator. Make that larger."
        )
    });

    notes.extend(device_notes(report, profiles));
    let unknown = job.members.iter().flat_map(|member| &member.trace.libraries).filter(|library| !library.is_known);
    let unknown: BTreeSet<_> = unknown.map(|library| (library.layer.name(), &library.version)).collect();
    notes.extend(unknown.into_iter().map(|(layer, version)| {
        format!(
            "The {layer} layer does not know version {version} of its library, so its calls were passed on unrecorded."
        )
    }));
    if !report.missing_ranks.is_empty() {
        let ranks = name_ranks(&report.missing_ranks);
        notes.push(
            match job.members.iter().map(|member| &member.trace.description.traced_ranks).find(|list| !list.is_empty())
            {
                Some(list) => format!("No trace of {ranks}: only ranks {list} were to be traced."),
                None => {
                    format!("No trace of {ranks}: not preloaded, written to another directory, or the file is gone.")
                }
            },
        );
    }
    let mut damage: Vec<_> =
        job.members.iter().flat_map(|member| member.trace.damage()).chain(job.notes.iter().cloned()).collect();
    damage.sort();
    damage.dedup();
    let unnamed = damage.len().saturating_sub(MAX_DAMAGE_NOTES);
    notes.extend(damage.into_iter().take(MAX_DAMAGE_NOTES));
    notes.extend((unnamed > 0).then(|| format!("{unnamed} more files are damaged.")));

    let clock = &report.clock;
    if clock.early_messages > 0 {
        notes.push(format!(
            "{} messages seem to arrive before they were sent: a clock did not run steadily.",
            clock.early_messages
        ));
    } else if clock.uncertainty_ns.is_none() {
        notes.push(
            "Some hosts had no traffic in both directions, so their times are only as good as their wall clocks."
                .into(),
        );
    }
    notes.extend(job.sources.notes());
    notes
}

fn device_notes(report: &Report, profiles: &[Profile]) -> Vec<String> {
    let devices = || profiles.iter().map(|profile| &profile.totals.device);
    let total =
        |field: fn(&super::device_profile::DeviceProfile) -> u64| devices().map(field).fold(0, u64::saturating_add);
    let [timed, untimed] =
        devices().fold([Layers::NONE; 2], |[timed, untimed], it| [timed.union(it.timed), untimed.union(it.untimed)]);
    let mut notes = Vec::new();
    for layer in untimed.iter() {
        let name = layer.name().to_uppercase();
        let why = match layer {
            Layer::Hccl => "It has no profiler interface.",
            Layer::Rccl => "The profiler plugin needs version 2.27 or later, and under 2.27 must be switched on.",
            _ => "The profiler plugin needs version 2.27 or later, and must not be switched off.",
        };
        notes.push(match timed.contains(layer) {
            false => format!("Only enqueue times are known for {name}, so there is no bandwidth, and replays of graphs are not seen. {why}"),
            true => format!(
                "Only enqueue times are known for {} operations: they did not finish, or {name} ran no kernel for them that it tells of.",
                total(|it| it.untimed_count)
            ),
        });
    }
    if let count @ 1.. = total(|it| it.out_of_step) {
        notes.push(format!(
            "Only enqueue times are known for {count} operations: the library gave them the times of other kernels, as NCCL before 2.32 does once a communicator has had an all-to-all or another send to itself."
        ));
    }
    if report.collectives.iter().any(|row| row.timing == Timing::Observed) {
        notes.push("Times on the device are those at which the host noticed each kernel start and stop.".into());
    }
    if let captured @ 1.. = total(|it| it.captured_calls) {
        notes.push(format!(
            "{captured} calls were captured into graphs, which ran them {} times. Collectives count the runs; functions and messages count the calls. Timing their kernels slows graphs down; --gpu-detail calls does not.",
            total(|it| it.replays)
        ));
    }
    if let count @ 1.. = total(|it| it.without_call) {
        notes.push(format!("{count} operations ran on a device with no call of their own, as a graph's do when it is replayed. Only collectives count them."));
    }
    if !report.collectives.is_empty() && report.dropped_calls > 0 {
        notes.push("Collectives and times on the device cover only what the size cap kept.".into());
    }
    notes
}
