//! Many jobs, with a line for each.

use commtrace_analyzer::units::{bytes, count, time, whole_percent};

use super::{local_time, paragraph, printable, table};
use crate::site::{Listing, policy::Reason, summaries::JobRow};

fn core_hours(hours: f64) -> String {
    match hours {
        100.0.. => count(hours.round() as u64),
        0.1.. => format!("{hours:.1}"),
        _ => format!("{hours:.4}"),
    }
}

fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| format!("Note: {}\n", printable(note))).collect()
}

pub fn render(listing: &Listing) -> String {
    let head = "core-hours lost|outcome|efficiency|job|user|program|started|ran|ranks|directory|verdict";
    let row = |JobRow { path, user, summary: it, .. }: &JobRow| {
        let label = Some(it.identity.label()).filter(|it| !it.is_empty());
        vec![
            core_hours(it.lost_core_hours),
            <&str>::from(it.outcome).into(),
            it.efficiency.map_or("·".into(), whole_percent),
            label.or(Some(it.job_id.clone()).filter(|it| !it.is_empty())).unwrap_or("·".into()),
            user.clone(),
            it.identity.program.clone(),
            local_time(it.start_unix_ns),
            time(it.duration_ns),
            count(it.ranks.into()),
            path.clone(),
            it.verdict.clone(),
        ]
    };
    let rows = [head.split('|').map(String::from).collect()].into_iter().chain(listing.jobs.iter().map(row));
    let jobs = match listing.jobs.is_empty() {
        true => "No job was found.\n".into(),
        false => table("{:>}  {:<}  {:>}  {:<}  {:<}  {:<}  {:<}  {:>}  {:>}  {:<}  {:<}", rows),
    };
    let hosts = String::from_iter(listing.late_hosts.iter().map(|it| paragraph("", &it.message)));
    let sections = [jobs, hosts, notes(&listing.notes)];
    Vec::from_iter(sections.into_iter().filter(|it| !it.is_empty())).join("\n")
}

pub fn render_removals(removals: &[(&JobRow, Reason)], is_dry_run: bool, problems: &[String]) -> String {
    let line = |(job, reason): &(&JobRow, Reason)| {
        let what = match reason {
            Reason::Healthy => "the trace of a healthy job",
            Reason::Old => "an old trace",
            Reason::TooLarge => "a trace past the size limit",
            Reason::Expired => "an old summary",
        };
        let verb = if is_dry_run { "Would remove" } else { "Removed" };
        format!("{verb} {what}, {}: {}\n", bytes(job.trace_bytes), printable(&job.path))
    };
    String::from_iter(removals.iter().map(line)) + &notes(problems)
}
