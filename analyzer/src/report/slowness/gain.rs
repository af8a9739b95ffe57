//! What the report takes from a replay of the model: the gain of its first finding, and POP's split of communication efficiency.

use crate::{
    check::is_over,
    job::{Job, Outcome, Rank},
    report::{Finding, Report, predict::doubts},
    units::{share, whole_percent},
    waits::{
        RankSummary,
        model::{Model, Scenario},
    },
};

/// The model adds to the time of a report, which for a longer trace is left to `commtrace predict`.
const MAX_CALLS: u64 = 1 << 24;

pub(super) fn is_predicted(job: &Job) -> bool {
    job.members.len() > 1 && job.calls() <= MAX_CALLS && is_over(job)
}

/// What would remove the finding, and that in words.
fn remedy(finding: &Finding, model: &Model) -> Option<(Scenario, &'static str)> {
    let fixed_ranks = Vec::from_iter(finding.ranks.iter().map(|&rank| Rank(rank)));
    match finding.kind {
        "straggler" | "passing_delay" if fixed_ranks.iter().all(|&rank| model.has_peers(rank)) => {
            Some((Scenario { fixed_ranks, ..Scenario::default() }, "If it computed as the others do"))
        }
        "imbalance" | "noise" | "idle_role" => {
            Some((Scenario { is_balanced: true, ..Scenario::default() }, "With an even load"))
        }
        "transfer" | "slow_hosts" | "small_messages" | "blocked_sends" => {
            Some((Scenario { has_ideal_network: true, ..Scenario::default() }, "On an ideal network"))
        }
        _ => None,
    }
}

pub(super) fn add(report: &mut Report, job: &Job, model: &Model, summaries: &[RankSummary]) -> std::io::Result<()> {
    let (scenario, words) = report.findings.first().and_then(|it| remedy(it, model)).unzip();
    let ideal = Scenario { has_ideal_network: true, ..Scenario::default() };
    let times_ns = model.replay(&Vec::from_iter([Scenario::default(), ideal].into_iter().chain(scenario)))?;
    let replayed_ns = times_ns[0];
    if let Some(efficiency) = report.efficiency.as_mut().filter(|_| replayed_ns > 0) {
        let transfer = share(times_ns[1], replayed_ns).min(1.0).max(efficiency.communication);
        efficiency.transfer = Some(transfer);
        efficiency.serialisation = Some(if transfer > 0.0 { efficiency.communication / transfer } else { 1.0 });
    }
    let Some((words, &predicted_ns)) = words.zip(times_ns.get(2)).filter(|_| report.outcome == Outcome::Finished)
    else {
        return Ok(());
    };
    let gain_ns = replayed_ns.saturating_sub(predicted_ns);
    let result = match share(gain_ns, replayed_ns) {
        ..0.005 => "no shorter".into(),
        part => format!("{} shorter", whole_percent(part)),
    };
    let doubt = if doubts(job, summaries, model.measured_ns(), replayed_ns).is_empty() {
        ""
    } else {
        " That figure is uncertain: `commtrace predict` says why."
    };
    report.verdict += &format!(" {words}, the run would be {result}.{doubt}");
    (report.findings[0].message, report.gain_ns) = (report.verdict.clone(), Some(gain_ns));
    Ok(())
}
