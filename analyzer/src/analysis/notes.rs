//! The report's sentences about whatever is missing, damaged or estimated.

use std::collections::BTreeSet;

use commtrace_format::{Layer, Milestone};

use super::{
    profile::Profile,
    report::{Ending, Report, name_ranks},
};
use crate::Job;

/// Files beyond this many are counted, not named.
const MAX_DAMAGE_NOTES: usize = 20;

pub fn notes(job: &Job, report: &Report, profiles: &[Profile]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut about = |chosen: &dyn Fn(&Profile) -> bool, sentence: &dyn Fn(String) -> String| {
        let ranks: Vec<_> =
            profiles.iter().filter(|profile| chosen(profile)).map(|profile| profile.member.rank.0).collect();
        notes.extend((!ranks.is_empty()).then(|| sentence(name_ranks(&ranks))));
    };
    for (ending, is_shmem, what) in [
        (Ending::Aborted, Some(false), "MPI_Abort was called by"),
        (Ending::Aborted, Some(true), "shmem_global_exit was called by"),
        (Ending::Exited, Some(false), "MPI_Finalize was never called by"),
        (Ending::Exited, Some(true), "shmem_finalize was never called by"),
        (Ending::Unfinished, None, "Killed, crashed or still running:"),
    ] {
        let is_chosen = |Profile { member, .. }: &Profile| {
            member.trace.ending() == ending
                && is_shmem.is_none_or(|it| it == member.trace.layers().contains(Layer::Shmem))
        };
        about(&is_chosen, &|ranks| format!("{what} {ranks}."));
    }
    about(&|profile| profile.has_loss, &|ranks| {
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
    about(&|profile| profile.dropped_calls > 0, &|ranks| {
        let calls = report.dropped_calls;
        format!(
            "The size cap dropped the oldest {calls} calls of {ranks}. They count in the totals, but are not matched."
        )
    });
    about(&|profile| profile.paused_calls > 0, &|ranks| {
        format!("Recording was paused for {} calls of {ranks}; they are in no total.", report.paused_calls)
    });
    about(&|profile| profile.undecoded_calls > 0, &|ranks| {
        format!(
            "{} calls of {ranks} used a communicator, endpoint, datatype or parameter that is not known, so their peers or bytes are unknown.",
            report.undecoded_calls
        )
    });
    about(&|profile| profile.assumed_sizes > 0, &|ranks| {
        format!("MPICH does not say what MPI_Isendrecv received, so for {ranks} the buffer's size is counted.")
    });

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
