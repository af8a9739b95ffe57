//! The output of `check --json`.

use std::path::Path;

use serde_json::Value;

use super::{commtrace, run};

#[derive(Debug)]
pub struct Findings(pub Value);

impl Findings {
    /// Also checks that the exit code is 1 exactly if there is an error or the job hung.
    #[track_caller]
    pub fn of(dir: &Path) -> Self {
        let ran = run(commtrace().args(["check", "--json"]).arg(dir));
        let findings = Self(serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}")));
        assert_eq!(
            ran.code,
            i32::from(findings.errors().next().is_some() || findings.0["outcome"] == "hung"),
            "{ran:?}"
        );
        findings
    }

    pub fn all(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Value> {
        self.all().iter().filter(|finding| finding["severity"] == "error")
    }

    /// Without leaks, which most small test programs have.
    pub fn faults(&self) -> Vec<&Value> {
        self.all().iter().filter(|finding| finding["kind"] != "resource_leak").collect()
    }

    pub fn kinds(&self) -> Vec<&str> {
        self.faults().into_iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
    }

    pub fn skipped(&self) -> u64 {
        self.0["coverage"].as_array().unwrap().iter().map(|row| row["skipped"].as_u64().unwrap()).sum()
    }

    /// The one finding of this kind that names the site.
    #[track_caller]
    pub fn at(&self, kind: &str, site: &str) -> &Value {
        let named: Vec<_> = self
            .all()
            .iter()
            .filter(|it| it["kind"] == kind && it["sites"].as_array().unwrap().contains(&site.into()))
            .collect();
        assert_eq!(named.len(), 1, "{kind} at {site} in {:#}", self.0);
        named[0]
    }
}
