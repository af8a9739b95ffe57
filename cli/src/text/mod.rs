//! The report as one screen of text, for two ranks or two thousand. `--json` has what does not fit.

pub mod advice;
mod collectives;
pub mod diff;
pub mod findings;
pub mod jobs;
mod messages;
pub mod prediction;
pub mod prometheus;
mod protocols;
mod ranks;
pub mod status;
mod steps;
mod style;
mod waiting;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use commtrace_analyzer::{
    Report,
    report::{Attempt, Cost, Efficiency},
    units::{bytes, count, counted, percent, share, time, whole_percent},
};

pub use style::Style;
use style::shorten;

const WIDTH: usize = 100;
const MAX_FUNCTIONS: usize = 6;
const MAX_SITES: usize = 5;
const MAX_PATHS: usize = 5;
const MAX_REGIONS: usize = 4;
const MAX_ATTEMPTS: usize = 6;
const MAX_NOTES: usize = 10;

pub fn render(report: &Report, style: Style) -> String {
    let mut sections = vec![
        heading(report) + &waiting::verdict(report),
        attempts(report),
        ranks::last_calls(&report.per_rank),
        collectives::progress(report),
        collectives::warnings(&report.runtime_log),
        waiting::section(report, style),
        report.steps.as_ref().map_or(String::new(), |it| steps::section(it, style)),
        ranks::roles(&report.roles, style),
        ranks::communication(report),
        collectives::process_groups(report, style),
        collectives::section(report),
        collectives::mpi_communicators(&report.mpi_communicators, style),
    ];
    sections.extend([functions, sites, paths, regions].map(|section| section(report, style)));
    sections.extend(messages::sections(report));
    sections.push(protocols::section(&report.protocols));
    sections.push(notes(report));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// The heading and the verdict, for one of several attempts.
pub fn render_briefly(report: &Report) -> String {
    format!("Attempt {}, {}{}", report.attempt, heading(report), waiting::verdict(report))
}

pub fn print(output: &str) -> anyhow::Result<ExitCode> {
    match std::io::stdout().write_all(output.as_bytes()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(anyhow::anyhow!("cannot write the report: {error}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Names come from the traced program, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// A sentence or a few, on as many lines as they need.
fn paragraph(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent).break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

fn table(format: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = tabular::Table::new(format);
    for row in rows {
        table.add_row(tabular::Row::from_cells(row.iter().map(|cell| printable(cell))));
    }
    table.to_string().lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn local_time(unix_ns: u64) -> String {
    let moment = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    jiff::ZonedDateTime::new(moment, jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

fn heading(report: &Report) -> String {
    let label = report.attempts.get(report.attempt.wrapping_sub(1)).map(|it| it.identity.label());
    let mut facts = vec![
        format!(
            "{}: {} on {}",
            report.program,
            counted(report.ranks.into(), "rank"),
            counted(report.hosts.len() as u64, "host")
        ),
        time(report.duration_ns),
        counted(report.calls, "call"),
        report.runtime.clone(),
        label.filter(|it| !it.is_empty()).map(|it| format!("job {it}")).unwrap_or_default(),
    ];
    facts.extend(
        report
            .clock
            .uncertainty_ns
            .filter(|_| report.clock.domains > 1)
            .map(|nanos| format!("clocks within {}", time(nanos))),
    );
    facts.extend((!report.complete).then(|| "INCOMPLETE".into()));
    facts.retain(|fact| !fact.is_empty());
    printable(&facts.join(" · ")) + "\n"
}

fn attempts(report: &Report) -> String {
    let total = report.attempts.len();
    if total < 2 {
        return String::new();
    }
    let row = |attempt: &Attempt| {
        let ending = match (attempt.failed, attempt.requeued) {
            (false, _) => "finished",
            (true, true) => "requeued",
            (true, false) => "did not finish",
        };
        let is_users = attempt.identity.job.as_ref() != Some(&attempt.job_id);
        vec![
            format!("{} {}", if attempt.number == report.attempt { "→" } else { " " }, attempt.number),
            local_time(attempt.start_unix_ns),
            counted(attempt.ranks, "rank"),
            ending.into(),
            [attempt.title(), attempt.identity.name.clone().unwrap_or_default()].join("  ").trim().into(),
            if is_users { attempt.job_id.clone() } else { String::new() },
        ]
    };
    let shown = report
        .attempts
        .iter()
        .filter(|attempt| attempt.number + MAX_ATTEMPTS > total || attempt.number == report.attempt);
    let others = shown.clone().filter(|it| it.number != report.attempt);
    let endings = others.filter_map(|it| Some(paragraph(&format!("Attempt {}: ", it.number), it.ending.as_ref()?)));
    format!(
        "Attempt {} of {total}; pick another with --attempt\n{}{}",
        report.attempt,
        table("{:<}  {:<}  {:>}  {:<}  {:<}  {:<}", shown.map(row)),
        String::from_iter(endings)
    )
}

/// The costliest rows, and one for the rest. Times are summed over ranks.
fn cost_table(title: &str, noun: &str, limit: usize, rows: Vec<(String, Cost)>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let total = |rows: &[(String, Cost)]| rows.iter().fold(Cost::default(), |sum, (_, cost)| sum.plus(*cost));
    let (shown, rest) = rows.split_at(if rows.len() - 1 > limit { limit } else { rows.len() });
    let rest = (!rest.is_empty()).then(|| (format!("{} more {noun}s", rest.len()), total(rest)));
    let whole = total(&rows).time_ns;
    let row = |(name, cost): &(String, Cost)| {
        let moved = if cost.bytes == 0 { "·".into() } else { bytes(cost.bytes) };
        let failed = if cost.errors == 0 { String::new() } else { format!("{} failed", count(cost.errors)) };
        vec![
            format!("  {name}"),
            time(cost.time_ns),
            percent(share(cost.time_ns, whole)),
            if cost.waiting_ns == 0 { "·".into() } else { percent(share(cost.waiting_ns, cost.time_ns)) },
            count(cost.calls),
            moved,
            failed,
        ]
    };
    let heading = [title, "time", "share", "waiting", "calls", "bytes", ""].map(String::from).to_vec();
    table(
        "{:<}  {:>}  {:>}  {:>}  {:>}  {:>}  {:<}",
        std::iter::once(heading).chain(shown.iter().chain(&rest).map(row)),
    )
}

fn functions(report: &Report, style: Style) -> String {
    let own = report.functions.iter().filter(|row| !row.is_lifecycle && row.own.calls > 0);
    let mut rows: Vec<_> = own.map(|row| (row.name.clone(), row.own)).collect();
    rows.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.time_ns));
    let enqueues = report.functions.iter().any(|row| row.only_enqueues);
    cost_table(
        if enqueues { "Functions, on the host" } else { "Functions, over all ranks" },
        "function",
        style.rows_or(MAX_FUNCTIONS),
        rows,
    )
}

fn sites(report: &Report, style: Style) -> String {
    let sites = || report.sites.iter().filter(|row| !row.is_lifecycle);
    let width =
        sites().take(style.rows_or(MAX_SITES).saturating_add(1)).map(|row| row.function.len()).max().unwrap_or(0);
    let rows = sites().enumerate().map(|(index, row)| {
        let site = if index <= style.rows_or(MAX_SITES) { report.name_site(&row.site) } else { String::new() };
        (format!("{:width$}  {}", row.function, style.site(&site, 54usize.saturating_sub(width).max(24))), row.cost)
    });
    cost_table(
        if report.functions.iter().any(|row| row.only_enqueues) { "Call sites, on the host" } else { "Call sites" },
        "site",
        style.rows_or(MAX_SITES),
        rows.collect(),
    )
}

/// Only where they say more than the sites do.
fn paths(report: &Report, style: Style) -> String {
    let (paths, limit) = (|| report.paths.iter().filter(|row| !row.is_lifecycle), style.rows_or(MAX_PATHS));
    if !paths().take(limit).any(|row| row.caller.is_some() || style.full_names && row.path.len() > 1) {
        return String::new();
    }
    let width = paths().take(limit.saturating_add(1)).map(|row| row.function.len()).max().unwrap_or(0);
    let rows = paths().map(|row| {
        let frames = if style.full_names {
            &row.path[..]
        } else {
            row.caller.as_ref().or(row.path.first()).map_or(&[][..], std::slice::from_ref)
        };
        let frames =
            Vec::from_iter(frames.iter().map(|frame| style.frame(frame, 54usize.saturating_sub(width).max(24))));
        (format!("{:width$}  {}", row.function, frames.join(" ← ")), row.cost)
    });
    cost_table("Call paths, by the caller that tells them apart", "path", limit, rows.collect())
}

fn regions(report: &Report, style: Style) -> String {
    if report.regions.is_empty() {
        return String::new();
    }
    let heading =
        ["Regions", "time", "entered", "calls", "in communication", "efficiency", "balance"].map(String::from).to_vec();
    let rows = report.regions.iter().take(style.rows_or(MAX_REGIONS)).map(|region| {
        let communication = percent(share(region.communication_ns, region.time_ns));
        let efficiency = |of: fn(Efficiency) -> f64| region.efficiency.map(of).map_or("·".into(), whole_percent);
        vec![
            format!("  {}", style.name(&region.name, 28)),
            time(region.time_ns),
            count(region.count),
            count(region.calls),
            communication,
            efficiency(|it| it.parallel),
            efficiency(|it| it.load_balance),
        ]
    });
    let more = report.regions.len().saturating_sub(style.rows_or(MAX_REGIONS));
    table("{:<}  {:>}  {:>}  {:>}  {:>}  {:>}  {:>}", std::iter::once(heading).chain(rows))
        + &if more > 0 { format!("  and {more} more\n") } else { String::new() }
}

fn notes(report: &Report) -> String {
    let more = report.notes.len().saturating_sub(MAX_NOTES);
    let more = (more > 0).then(|| format!("{more} more notes are in --json."));
    let findings = report
        .findings
        .iter()
        .filter(|it| it.time_ns.is_none())
        .map(|finding| format!("Hint: {}\n", printable(&finding.message)));
    findings
        .chain(report.notes.iter().take(MAX_NOTES).chain(&more).map(|note| format!("Note: {}\n", printable(note))))
        .collect()
}
