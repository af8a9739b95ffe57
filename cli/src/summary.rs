//! What `run` does with the trace once its job has ended.

use std::path::Path;

use commtrace_analyzer::{PerfettoOptions, Report, Trace, Window, check::Check};

use crate::{
    input,
    progress::with_bar,
    text,
    verbs::export::{DEFAULT_MAX_SLICES, export_perfetto},
};

/// Prints the report of the newest attempt, which is the one that just ran, and writes its timeline.
pub fn print_and_export(dir: &Path) -> anyhow::Result<()> {
    let trace = Trace::open(&[dir.into()])?;
    let newest = trace.attempt_count();
    let job = input::load(trace, Some(newest))?;
    eprint!("\n{}\n", text::render(&with_bar("reading", |progress| Report::of(&job, progress))));
    let check = with_bar("checking", |progress| Check::for_export(&job, progress));
    if !check.findings.is_empty() {
        eprintln!("{}", text::findings::render_findings(&check));
    }
    let options = PerfettoOptions {
        ranks: &|_| true,
        window: Window::Between(None, None),
        max_slices: Some(DEFAULT_MAX_SLICES),
        findings: &check.findings,
    };
    export_perfetto(&job, &options, &dir.join(crate::launch::directory::TIMELINE))
}

/// Opening a trace fetches what its killed processes left on this node.
pub fn collect(dir: &Path) {
    let _ = Trace::open(&[dir.into()]);
}
