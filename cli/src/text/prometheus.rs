//! A job's status in Prometheus's text format. It has no timestamps, which node_exporter refuses.

use std::collections::BTreeMap;

use commtrace_analyzer::{
    check::{RankStatus, State, Status},
    report::Outcome,
};

use super::printable;

type Labels = Vec<(&'static str, String)>;

struct Metrics {
    /// They tell the jobs of one exporter apart. `job` and `instance` are Prometheus's own.
    common: Labels,
    text: String,
}

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.text += &format!("# HELP commtrace_{name} {help}\n# TYPE commtrace_{name} gauge\n");
        for (labels, value) in samples {
            let label = |(key, text): &(_, String)| {
                format!("{key}=\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""))
            };
            let labels = Vec::from_iter(self.common.iter().chain(&labels).map(label)).join(",");
            self.text += &format!("commtrace_{name}{{{labels}}} {value}\n");
        }
    }
}

pub fn render(status: &Status, trace: &str) -> String {
    let Status { conclusion, ranks, missing_ranks, .. } = status;
    let attempt = &conclusion.attempts[conclusion.attempt - 1];
    let common = vec![("trace", trace.into()), ("job_id", attempt.job_id.clone())];
    let mut out = Metrics { common, text: String::new() };
    let (seconds, only) = (|nanos: u64| nanos as f64 / 1e9, |value: f64| [(Vec::new(), value)]);

    let identity = &attempt.identity;
    let facts = [
        ("cluster", &identity.cluster),
        ("step", &identity.step),
        ("array_task", &identity.array_task),
        ("name", &identity.name),
    ];
    let mut facts = Vec::from_iter(facts.map(|(key, value)| (key, value.clone().unwrap_or_default())));
    facts.extend([("program", identity.program.clone()), ("attempt", attempt.number.to_string())]);
    out.gauge("job_info", "What the job is.", [(facts, 1.0)]);
    out.gauge("job_start_time_seconds", "When it started, in Unix time.", only(seconds(attempt.start_unix_ns)));
    let outcome = |&it: &Outcome| (vec![("outcome", <&str>::from(it).into())], (it == conclusion.outcome).into());
    out.gauge("job_outcome", "1 for its outcome, and 0 for the others.", Outcome::ALL.iter().map(outcome));
    let help = "How long ranks have waited with no progress.";
    out.gauge("job_stalled_seconds", help, only(seconds(conclusion.stalled_ns)));
    let states = [State::InCall, State::Computing, State::Unknown, State::Finished];
    let counts = states.map(|state| ranks.iter().filter(|it| it.state == state).count());
    let counts = ["in_call", "computing", "unknown", "finished"].into_iter().zip(counts);
    let counts = counts.chain([("missing", missing_ranks.len())]);
    out.gauge(
        "job_ranks",
        "Its ranks by their state.",
        counts.map(|(it, count)| (vec![("state", it.into())], count as f64)),
    );

    // Many ranks share one list.
    let mut waiters = BTreeMap::<u32, usize>::new();
    for alike in ranks.chunk_by(|one, next| one.waiting_for.is_shared_with(&next.waiting_for)) {
        alike[0].waiting_for.ranks().for_each(|rank| *waiters.entry(rank).or_default() += alike.len());
    }
    let mut per_rank = |name, help, value: &dyn Fn(&RankStatus) -> f64| {
        let sample = |it: &RankStatus| (vec![("rank", it.rank.to_string()), ("host", it.host.clone())], value(it));
        out.gauge(name, help, ranks.iter().map(sample));
    };
    per_rank("rank_running", "Whether the rank's process lives.", &|it| it.running.into());
    per_rank("rank_in_call", "Whether it is inside a call.", &|it| (it.state == State::InCall).into());
    per_rank("rank_state_seconds", "How long it has been in its call, or outside calls.", &|it| seconds(it.for_ns));
    per_rank("rank_waiters", "How many ranks wait for it.", &|it| waiters.get(&it.rank).map_or(0.0, |&it| it as f64));
    out.text
}
