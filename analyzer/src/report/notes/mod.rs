//! The report's sentences about whatever is missing, damaged or estimated.

mod device;
mod storage;

use std::collections::BTreeSet;

use commtrace_format::{Layers, Milestone, SamplingRefusal};

use super::{Profile, Report};
use crate::{
    job::{Job, Outcome},
    ops::Rules,
    trace::{Ending, MAX_WARNINGS},
    units::name_ranks,
};

/// Files beyond this many are counted, not named.
const MAX_DAMAGE_NOTES: usize = 20;

struct Notes<'a> {
    profiles: &'a [Profile<'a>],
    sentences: Vec<String>,
}

impl Notes<'_> {
    /// Adds a sentence on the ranks that are chosen, if there are any.
    fn about(&mut self, is_chosen: impl Fn(&Profile) -> bool, sentence: impl FnOnce(String) -> String) {
        let ranks: Vec<_> = self.profiles.iter().filter(|it| is_chosen(it)).map(|it| it.member.rank.0).collect();
        self.sentences.extend((!ranks.is_empty()).then(|| sentence(name_ranks(&ranks))));
    }
}

pub(crate) fn notes(job: &Job, report: &Report, profiles: &[Profile]) -> Vec<String> {
    let mut notes = Notes { profiles, sentences: Vec::new() };
    let ending_calls = |layer| Rules::of(layer).abort_and_finalize;
    let runtimes = || Layers::ALL.iter().filter_map(ending_calls);
    let aborted = runtimes().map(|it| (Ending::Aborted, Some(it), format!("{} was called by", it[0])));
    let exited = runtimes().map(|it| (Ending::Exited, Some(it), format!("{} was never called by", it[1])));
    let unfinished = if report.outcome == Outcome::Running { "Still running:" } else { "Did not finish:" };
    let others =
        [(Ending::Exited, None, "Exited with an error:".into()), (Ending::Unfinished, None, unfinished.into())];
    for (ending, runtime, what) in aborted.chain(exited).chain(others) {
        let is_chosen = |Profile { member, .. }: &Profile| {
            let own = member.trace.layers().iter().filter_map(ending_calls).last();
            // Whether such a process finalized is not known.
            let own = own.filter(|_| ending != Ending::Exited || !member.trace.has_stopped_recording());
            member.trace.ending() == ending && (ending == Ending::Unfinished || own == runtime)
        };
        notes.about(is_chosen, |ranks| format!("{what} {ranks}."));
    }
    for (milestone, cause) in [
        (Milestone::StoppedWithoutMemory, "there was no memory left for it"),
        (Milestone::StoppedByPanic, "of a bug in commtrace, which the job's error output names"),
    ] {
        let what = format!("because {cause}. The job went on, and its later calls are unknown");
        notes.about(|it| it.member.trace.reached(milestone), |ranks| format!("Recording stopped on {ranks}, {what}."));
    }
    storage::add(&mut notes);
    notes.about(
        |profile| profile.totals.paused_calls > 0,
        |ranks| format!("Recording was paused for {} calls of {ranks}; they are in no total.", report.paused_calls),
    );
    notes.about(|profile| profile.totals.undecoded_calls > 0, |ranks| {
        format!(
            "{} calls of {ranks} used a communicator, endpoint, datatype or parameter that is not known, so their peers or bytes are unknown.",
            report.undecoded_calls
        )
    });
    notes.about(
        |profile| profile.member.trace.log.len() >= MAX_WARNINGS,
        |ranks| format!("Only the first {MAX_WARNINGS} warnings of {ranks} are shown; NCCL's log has the rest."),
    );
    notes.about(
        |profile| profile.totals.assumed_sizes > 0,
        |ranks| format!("MPICH does not say what MPI_Isendrecv received, so for {ranks} the buffer's size is counted."),
    );

    notes.about(|profile| profile.totals.process_groups.without_wait > 0, |ranks| {
        format!("Some operations of {ranks} ended with no call that waited for them. Waiting for them in C++, or in a future that is not gloo's, cannot be told from computing.")
    });
    device::add(&mut notes, report);
    let mut notes = notes.sentences;
    let unknown = job.members.iter().flat_map(|member| &member.trace.libraries).filter(|library| !library.is_known);
    let unknown: BTreeSet<_> = unknown.map(|library| (library.layer.name(), &library.version)).collect();
    notes.extend(unknown.into_iter().map(|(layer, version)| {
        format!(
            "The {layer} layer does not know version {version} of its library, so its calls were passed on unrecorded."
        )
    }));
    notes.extend(job.unrecorded());
    if !report.missing_ranks.is_empty() {
        let ranks = name_ranks(&report.missing_ranks);
        let mut lists = job.members.iter().map(|member| &member.trace.description.traced_ranks);
        notes.push(match lists.find(|list| !list.is_empty()) {
            Some(list) => format!("No trace of {ranks}: only ranks {list} were to be traced."),
            None => format!("No trace of {ranks}: not preloaded, written to another directory, or the file is gone."),
        });
    }
    let damage = job.members.iter().flat_map(|member| member.trace.damage()).chain(job.notes.iter().cloned());
    let damage = BTreeSet::from_iter(damage);
    let unnamed = damage.len().saturating_sub(MAX_DAMAGE_NOTES);
    notes.extend(damage.into_iter().take(MAX_DAMAGE_NOTES));
    notes.extend((unnamed > 0).then(|| format!("{unnamed} more files are damaged.")));

    if let early @ 1.. = report.clock.early_messages {
        notes.push(format!("{early} messages seem to arrive before they were sent: a clock did not run steadily."));
    } else if report.clock.uncertainty_ns.is_none() {
        let note =
            "Some hosts had no traffic in both directions, so their times are only as good as their wall clocks.";
        notes.push(note.into());
    }
    notes.extend(job.sources.notes());
    notes.extend(job.members.iter().filter_map(|member| member.trace.sampling_refusal).min().map(lack_of_samples));
    notes
}

fn lack_of_samples(refusal: SamplingRefusal) -> String {
    let why = match refusal {
        SamplingRefusal::Paranoid(level) => {
            format!("kernel.perf_event_paranoid is {level}. An administrator can allow samples by setting it to 2")
        }
        SamplingRefusal::Seccomp => "a seccomp filter might have ended the job for asking. If it allows perf_event_open or only refuses it, use --samples on".into(),
        SamplingRefusal::LockedMemory => "no locked memory was left. Raise `ulimit -l` or kernel.perf_event_mlock_kb".into(),
        SamplingRefusal::Failed(errno) => {
            let error = std::io::Error::from_raw_os_error(errno);
            format!("perf_event_open failed: {error}. It needs kernel.perf_event_paranoid at 2 or less, and in a container CAP_PERFMON")
        }
    };
    format!("Running code was not sampled, so slow functions are not named: {why}.")
}
