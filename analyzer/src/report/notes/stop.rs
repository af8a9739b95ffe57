//! The notes on processes that stopped recording and went on.

use commtrace_format::Milestone;

use super::Notes;

pub(crate) fn add(notes: &mut Notes) {
    for (milestone, cause) in [
        (Milestone::StoppedWithoutMemory, "there was no memory left for it"),
        (Milestone::StoppedByPanic, "of a bug in commtrace, which the job's error output names"),
    ] {
        notes.about(
            |profile| profile.member.trace.reached(milestone),
            |ranks| {
                format!(
                    "Recording stopped on {ranks}, because {cause}. The job went on, and its later calls are unknown."
                )
            },
        );
    }
}
