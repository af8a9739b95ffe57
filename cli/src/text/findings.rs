//! What `check` found, for people.

use commtrace_analyzer::{
    check::{Check, Conclusion, Outcome, Severity},
    units::{count, counted},
};

use super::paragraph;

pub fn render_findings(check: &Check) -> String {
    let finding = |it: &commtrace_analyzer::check::Finding| {
        let severity = if it.severity == Severity::Error { "Error" } else { "Warning" };
        let rule = it.rule.as_ref().map_or(String::new(), |rule| paragraph("  ", rule));
        format!("{severity}: {}\n{}{rule}", <&str>::from(it.kind), paragraph("  ", &it.message))
    };
    check.findings.iter().map(finding).collect::<Vec<_>>().join("\n")
}

pub fn render_notes(notes: &[String]) -> String {
    notes.iter().map(|note| paragraph("Note: ", note)).collect()
}

/// The verdict, without the finding that follows it anyway.
fn opening(conclusion: &Conclusion, check: &Check) -> String {
    let mut shortened = check.findings.iter().filter_map(|it| conclusion.verdict.strip_suffix(&it.message));
    let verdict = Some(shortened.next().unwrap_or(&conclusion.verdict).trim_end());
    let verdict = verdict.filter(|_| conclusion.outcome != Outcome::Finished).map(|it| paragraph("", it));
    let attempt = conclusion.which_attempt().map(|it| format!("This is {it}; pick another with --attempt.\n"));
    attempt.unwrap_or_default() + &verdict.unwrap_or_default()
}

pub fn render(check: &Check) -> String {
    let of = |severity| check.findings.iter().filter(|it| it.severity == severity).count() as u64;
    let is_whole = check.coverage.iter().all(|it| it.skipped == 0);
    let tally = match (of(Severity::Error), of(Severity::Warning)) {
        (0, 0) if check.conclusion.as_ref().is_some_and(|it| !it.is_in_order) => String::new(),
        (0, 0) if is_whole => "Nothing wrong was found.\n".into(),
        (0, 0) => "Nothing wrong was found in what could be checked.\n".into(),
        (errors, warnings) => format!("{}, {}.\n", counted(errors, "error"), counted(warnings, "warning")),
    };
    let skipped = check.coverage.iter().filter(|it| it.skipped > 0);
    let skipped: Vec<_> = skipped
        .map(|it| {
            format!(
                "{} {} of {}",
                <&str>::from(it.kind),
                count(it.skipped),
                count(it.checked.saturating_add(it.skipped))
            )
        })
        .collect();
    let skipped =
        if skipped.is_empty() { String::new() } else { paragraph("Not checked: ", &(skipped.join(", ") + ".")) };
    let opening = check.conclusion.as_ref().map_or(String::new(), |it| opening(it, check));
    let parts = [opening, render_findings(check), render_notes(&check.notes), tally + &skipped];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
