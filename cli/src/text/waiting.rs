//! The report's verdict, and the sections on waiting that back it.

use std::collections::BTreeMap;

use commtrace_analyzer::{
    Report,
    report::{CriticalPath, RootCause},
    units::{count, share, time, whole_percent},
};

use super::{Style, paragraph, table};

const MAX_CAUSES: usize = 3;
/// Of one cause.
const MAX_FUNCTIONS: usize = 2;
const MAX_KINDS: usize = 3;
/// Rows under this share of the waiting are left to the JSON.
const MIN_SHARE: f64 = 0.02;

/// The first finding is the verdict itself.
pub fn verdict(report: &Report) -> String {
    let others = report.findings.iter().filter(|finding| finding.time_ns.is_some()).skip(1);
    paragraph("", &report.verdict) + &others.map(|finding| paragraph("Also: ", &finding.message)).collect::<String>()
}

pub fn section(report: &Report, style: Style) -> String {
    let Some(efficiency) = report.efficiency.filter(|_| report.per_rank.len() > 1) else { return String::new() };
    let [parallel, balance, communication] =
        [efficiency.parallel, efficiency.load_balance, efficiency.communication].map(whole_percent);
    let mut lines = vec![[
        "Efficiency".into(),
        format!("{parallel} parallel = {balance} load balance × {communication} communication"),
    ]];
    lines.extend(efficiency.serialisation.zip(efficiency.transfer).map(|(serialisation, transfer)| {
        let [serialisation, transfer] = [serialisation, transfer].map(whole_percent);
        [String::new(), format!("{communication} communication = {serialisation} serialisation × {transfer} transfer")]
    }));
    lines.extend(
        report.critical_path.as_ref().and_then(|it| path(report, it, style)).map(|text| ["Critical path".into(), text]),
    );
    lines.extend((report.waiting_ns > 0).then(|| ["Waiting".into(), kinds(report)]));
    table("{:<}  {:<}", lines.into_iter().map(Vec::from)) + &causes(report, style)
}

fn path(report: &Report, path: &CriticalPath, style: Style) -> Option<String> {
    let (rank, &most) = path.by_rank_ns.iter().enumerate().rev().max_by_key(|&(_, time_ns)| time_ns)?;
    let site = path.by_site.iter().max_by_key(|row| row.before_ns).filter(|row| row.before_ns > 0).map(|row| {
        let part = whole_percent(share(row.before_ns, path.time_ns));
        format!("; {part} on rank {} before {}", row.rank, style.site(&report.name_site(&row.site), 40))
    });
    let part = whole_percent(share(most, path.time_ns));
    Some(format!("{}, {part} on rank {rank}{}", time(path.time_ns), site.unwrap_or_default()))
}

fn kinds(report: &Report) -> String {
    let mut kinds: BTreeMap<&str, u64> = BTreeMap::new();
    for row in &report.waits {
        kinds.entry(row.kind.into()).and_modify(|sum| *sum = sum.saturating_add(row.time_ns)).or_insert(row.time_ns);
    }
    let mut kinds: Vec<_> =
        kinds.into_iter().map(|(kind, time_ns)| (share(time_ns, report.waiting_ns), kind)).collect();
    kinds.sort_by(|a, b| b.0.total_cmp(&a.0));
    let shown = kinds.iter().take(MAX_KINDS).filter(|(share, _)| *share >= MIN_SHARE);
    let shown: Vec<_> =
        shown.map(|(share, kind)| format!("{} {}", whole_percent(*share), kind.replace('_', " "))).collect();
    format!("{}: {}", time(report.waiting_ns), shown.join(", "))
}

fn causes(report: &Report, style: Style) -> String {
    let matters = |cause: &&RootCause| {
        style.has_all_rows() || share(cause.cost_ns, report.waiting_ns) >= MIN_SHARE && !report.healthy
    };
    let rows = |cause: &RootCause| {
        let (place, width) =
            (if cause.inside_call { "inside" } else { "before" }, 50usize.saturating_sub(cause.function.len()).max(20));
        let site = match &cause.caller {
            Some(frame) => format!("from {}", style.frame(frame, width - 5)),
            None => style.site(&cause.site, width),
        };
        let own = vec![
            format!("  rank {}", cause.rank),
            format!("{place} {} {site}", cause.function),
            format!("late {} × {}", count(cause.delays), time(cause.delay_ns)),
            format!("costs {}", time(cause.cost_ns)),
        ];
        let reason = cause.reason.words();
        let detail = |text: String, amount: String| {
            vec![String::new(), format!("  {}", text.trim_start()), amount, String::new()]
        };
        let code = cause.code.iter().take(style.rows_or(MAX_FUNCTIONS));
        let code = code.map(|row| {
            detail(
                format!("{reason} in {}", style.frame(&row.frame, 52 - reason.len())),
                format!("{} more", time(row.time_ns)),
            )
        });
        let only_reason = (cause.code.is_empty() && !reason.is_empty()).then(|| detail(reason.into(), String::new()));
        Vec::from_iter([own].into_iter().chain(code).chain(only_reason))
    };
    let shown = report.root_causes.iter().take(style.rows_or(MAX_CAUSES)).filter(matters);
    table("{:<}  {:<}  {:<}  {:<}", shown.flat_map(rows))
}
