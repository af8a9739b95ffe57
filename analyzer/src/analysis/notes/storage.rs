//! The notes on calls that were lost or dropped on their way to the disk.

use commtrace_format::Milestone;

use super::Notes;
use crate::analysis::{profile::Profile, report::Report};

pub fn add(notes: &mut Notes, report: &Report) {
    notes.about(|profile| profile.totals.has_loss, |ranks| {
        format!(
            "At least {} calls of {ranks} were lost to a full disk or a damaged file; their later messages are unknown.",
            report.lost_calls
        )
    });
    let lacks_thread = |profile: &Profile| profile.member.trace.reached(Milestone::ThreadUnrecorded);
    notes.about(lacks_thread, |ranks| format!("Calls of {ranks} were lost: there was no room for a thread's buffer."));
    let lacks_tail = |profile: &Profile| {
        !profile.member.trace.has_tail() && !lacks_thread(profile) && !profile.member.trace.has_stopped_recording()
    };
    let is_spooled = |profile: &Profile| profile.member.trace.description.spool.is_some();
    notes.about(|profile| lacks_tail(profile) && is_spooled(profile), |ranks| {
        format!(
            "The tail of {ranks}, about a second, may be missing: it is on the node. A report run there collects it."
        )
    });
    notes.about(
        |profile| lacks_tail(profile) && !is_spooled(profile),
        |ranks| format!("The tail of {ranks} may be missing: a file is gone, cut off or damaged."),
    );
    notes.about(|profile| profile.totals.dropped_calls > 0, |ranks| {
        let calls = report.dropped_calls;
        format!(
            "The size cap dropped the oldest {calls} calls of {ranks}. They count in the totals, but are not matched."
        )
    });
}
