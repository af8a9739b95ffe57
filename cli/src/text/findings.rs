//! What `check` found, for people.

use commtrace_analyzer::{
    check::{Check, Severity},
    units::{count, counted},
};

use super::paragraph;

pub fn render_findings(check: &Check) -> String {
    let finding = |it: &commtrace_analyzer::check::Finding| {
        let severity = if it.severity == Severity::Error { "Error" } else { "Warning" };
        format!("{severity}: {}\n{}", <&str>::from(it.kind), paragraph("  ", &it.message))
    };
    check.findings.iter().map(finding).collect::<Vec<_>>().join("\n")
}

pub fn render_notes(notes: &[String]) -> String {
    notes.iter().map(|note| paragraph("Note: ", note)).collect()
}

pub fn render(check: &Check) -> String {
    let of = |severity| check.findings.iter().filter(|it| it.severity == severity).count() as u64;
    let verdict = match (of(Severity::Error), of(Severity::Warning)) {
        (0, 0) => "Nothing wrong was found.\n".into(),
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
    let parts = [render_findings(check), render_notes(&check.notes), verdict + &skipped];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
