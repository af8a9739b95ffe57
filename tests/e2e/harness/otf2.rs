//! OTF2 archives, as OTF2's own tools read them.

use std::{path::PathBuf, process::Command};

use serde_json::Value;

use super::{Trace, commtrace, repository, run};

/// Returns the anchor file, of which `otf2-print` has no complaint.
#[track_caller]
pub fn export(trace: &Trace, options: &[&str]) -> PathBuf {
    let dir = trace.dir.with_extension("otf2");
    run(commtrace().args(["export", "--format", "otf2", "-o"]).arg(&dir).args(options).arg(&trace.dir)).succeeded();
    let printed =
        run(Command::new("otf2-print").args(["--silent", "-Werror"]).arg(dir.join("traces.otf2"))).succeeded();
    assert_eq!(printed.stderr, "");
    dir.join("traces.otf2")
}

/// It fails unless regions nest, requests begin before they end, and each message has both of its ends.
#[track_caller]
pub fn read(trace: &Trace, options: &[&str]) -> Value {
    let ran = run(Command::new(repository().join("tests/tools/otf2-read")).arg(export(trace, options))).succeeded();
    serde_json::from_str(&ran.stdout).unwrap()
}
