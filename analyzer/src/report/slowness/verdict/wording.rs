//! Says what late ranks did in their delays, and where.

use std::collections::BTreeMap;

use commtrace_format::Reason;

use crate::{
    report::{CodeRow, RootCause},
    units::{counted, share, short_site, sum},
};

/// A site with less of the cost is not worth a word.
const MINOR_SITE: f64 = 0.1;
/// The least share of the delays for which a function is named, and for which it is named without a qualification.
const NAMED: f64 = 0.2;
const WHOLE: f64 = 0.5;

impl RootCause {
    /// Where the delay arose, as the end of a sentence.
    pub(super) fn place(&self) -> String {
        let (function, site) = (&self.function, short_site(&self.site));
        let caller = self.caller.as_ref().map_or(String::new(), |frame| format!(", called from {frame}"));
        match (self.inside_call, self.on_device) {
            (true, _) => format!("inside {function} at {site}{caller}"),
            (false, true) => format!("in the work before {function} at {site}{caller}"),
            (false, false) => format!("in the code before {site}{caller}"),
        }
    }
}

/// The key with the largest sum, with that sum and its first item.
fn largest<K: Ord, T>(items: impl Iterator<Item = (K, u64, T)>) -> Option<(u64, T)> {
    let mut sums = BTreeMap::new();
    for (key, amount, item) in items {
        let (sum, _) = sums.entry(key).or_insert((0u64, item));
        *sum = sum.saturating_add(amount);
    }
    sums.into_values().max_by_key(|&(sum, _)| sum)
}

fn places(causes: &[&RootCause]) -> String {
    let cost_ns = sum(causes.iter().map(|cause| cause.cost_ns));
    match causes[1..].iter().filter(|cause| share(cause.cost_ns, cost_ns) >= MINOR_SITE).count() {
        0 if share(causes[0].cost_ns, cost_ns) >= WHOLE => causes[0].place(),
        0 => format!("{}, and a little at many other sites", causes[0].place()),
        more => format!("{}, and also at {}", causes[0].place(), counted(more as u64, "other site")),
    }
}

/// The function that has the most of the delays, if it has enough to be named, with whether it has most of them.
fn main_code<'a>(causes: &[&'a RootCause]) -> Option<(bool, &'a RootCause, &'a CodeRow)> {
    let delay_ns = sum(causes.iter().map(|it| it.total_delay_ns()));
    let rows = causes.iter().flat_map(|&cause| cause.code.iter().map(move |row| (cause, row)));
    let (time_ns, (cause, row)) = largest(rows.map(|it @ (_, row)| (&row.frame.function, row.time_ns, it)))?;
    (share(time_ns, delay_ns) >= NAMED).then_some((share(time_ns, delay_ns) >= WHOLE, cause, row))
}

/// `, waiting for its DataLoader (train.py:71)`, if such a task has most of the delays.
pub(super) fn task(causes: &[&RootCause]) -> String {
    let task = main_code(causes).filter(|&(is_most, ..)| is_most).and_then(|(.., row)| row.task.as_ref());
    task.map_or(String::new(), |it| format!(", {} ({})", it.words, short_site(&it.site)))
}

/// A sentence about `who`, which is `It` or `They`. There is at least one cause, and the costliest comes first.
pub(super) fn explain(who: &str, causes: &[&RootCause]) -> String {
    explain_beyond(who, causes, "")
}

/// The same, after a sentence that has said this of their [`task`].
pub(super) fn explain_beyond(who: &str, causes: &[&RootCause], said: &str) -> String {
    let delay_ns = sum(causes.iter().map(|it| it.total_delay_ns()));
    let reason = largest(causes.iter().map(|it| (it.reason, it.total_delay_ns(), it.reason)));
    let reason = reason.filter(|&(time_ns, _)| share(time_ns, delay_ns) >= WHOLE).unwrap_or_default().1;
    let doing = if reason == Reason::Unknown { String::new() } else { format!(" {}", reason.words()) };
    let was = if who == "It" { "was" } else { "were" };
    let Some((is_most, cause, CodeRow { frame, caller, task, .. })) = main_code(causes) else {
        return match doing.is_empty() {
            true => format!("The delay is {}.", places(causes)),
            false => format!("{who} {was}{doing} {}.", places(causes)),
        };
    };
    let next = match &cause.caller {
        Some(frame) => format!("That comes before the {} from {frame}.", cause.function),
        None => format!("That comes before the {} at {}.", cause.function, short_site(&cause.site)),
    };
    let doing = match task {
        Some(task) if !said.is_empty() && task.site == frame.site => return next,
        Some(task) if said.is_empty() => {
            format!(" {}", task.words.replace("its", if who == "It" { "its" } else { "their" }))
        }
        _ => doing,
    };
    let most = if is_most { "" } else { ", more than anywhere else," };
    let caller = caller.as_ref().map_or(String::new(), |frame| format!(", called from {frame}"));
    format!("{who} {was}{doing}{most} in {frame}{caller}. {next}")
}
