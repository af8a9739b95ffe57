//! When a prediction cannot be trusted.

use commtrace_format::Property;

use crate::{
    job::{Conclusion, Job, Member, Outcome},
    units::{name_ranks, percent, sentence, share},
    waits::RankSummary,
};

/// A rank serves a queue of work if it has so many wildcard receives, and they are so much of all.
const MIN_WILDCARDS: u64 = 10;
const WILDCARD_SHARE: f64 = 0.25;
/// A rank shares its core if it waits for one for so much of its time.
const QUEUED_SHARE: f64 = 0.1;
const MAX_ERROR: f64 = 0.02;

fn queued_share(member: &Member) -> f64 {
    let of_threads = member.trace.pulses.values().filter_map(|pulse| pulse.samples.last());
    let (first, last) = member.span();
    share(of_threads.map(|it| it.queued_ns).max().unwrap_or(0), last.since(first))
}

/// `summaries` are in the order of the job's members.
pub(crate) fn doubts(job: &Job, summaries: &[RankSummary], measured_ns: u64, replayed_ns: u64) -> Vec<String> {
    let ranks = |is_chosen: &dyn Fn(&Member, &RankSummary) -> bool| {
        let chosen = job.members.iter().zip(summaries).filter(|(member, summary)| is_chosen(member, summary));
        Some(Vec::from_iter(chosen.map(|(member, _)| member.rank.0)))
            .filter(|it| !it.is_empty())
            .map(|it| name_ranks(&it))
    };
    let serving = ranks(&|_, RankSummary { receives, .. }| {
        job.size > 2
            && receives.wildcards >= MIN_WILDCARDS
            && share(receives.wildcards, receives.count) >= WILDCARD_SHARE
    });
    let lacking = ranks(&|member, it| it.has_lost_calls || member.trace.has_stopped_recording());
    let sharing = ranks(&|member, _| queued_share(member) >= QUEUED_SHARE);
    let untimed =
        ranks(&|member, it| member.trace.functions.iter().any(|it| it.is(Property::Enqueues)) && !it.has_device_times);
    let error = share(measured_ns.abs_diff(replayed_ns), measured_ns);
    let doubts = [
        serving.map(|ranks| {
            format!("{ranks} took many messages from whichever rank sent first, as from a queue of work. After a change the work would be shared out differently, but the replay keeps it as it was.")
        }),
        lacking.map(|ranks| format!("calls of {ranks} are missing from the trace. Their time stays as it was.")),
        (job.members.len() < job.size as usize).then(|| "some ranks left no trace. Waiting for them stays as it was.".into()),
        sharing.map(|ranks| format!("{ranks} had to wait for a core. That counts as work here, but would change with the others' work.")),
        untimed.map(|ranks| format!("only enqueue times are known of the GPU work of {ranks}, so no change to it can be replayed.")),
        (Conclusion::of(job, &|_, _| {}).outcome != Outcome::Finished).then(|| "the job did not finish, so this is of the part that it ran.".into()),
        (error > MAX_ERROR).then(|| format!("with nothing changed, the replay is {} off the run.", percent(error))),
    ];
    doubts.into_iter().flatten().map(sentence).collect()
}
