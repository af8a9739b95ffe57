//! The findings of `check`, of the report and of another tool, in one form.

use serde::Serialize;
use serde_json::Value;

use crate::{check, check::Severity, export::Dataset, graph::node_name, job::Nanos, report};

const MAX_ISSUES: usize = 1000;

/// Its nodes are the named ones, and those of its ranks at its sites.
#[derive(Clone, Default, Serialize)]
pub struct Finding {
    severity: &'static str,
    kind: String,
    message: String,
    /// The culprits come first.
    ranks: Vec<u32>,
    sites: Vec<String>,
    nodes: Vec<String>,
    time_ns: Option<u64>,
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A list, or one item that stands for it.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(if value.is_null() { &[] } else { std::slice::from_ref(value) }, Vec::as_slice)
}

impl Finding {
    pub(super) fn of_check(finding: &check::Finding) -> Self {
        Self {
            severity: if finding.severity == Severity::Error { "error" } else { "warning" },
            kind: <&str>::from(finding.kind).into(),
            message: finding.message.clone(),
            ranks: finding.culprits.iter().chain(finding.ranks.difference(&finding.culprits)).copied().collect(),
            sites: finding.sites.clone(),
            nodes: Vec::new(),
            time_ns: Some(finding.time.since(Nanos(0))),
        }
    }

    pub(super) fn of_report(report::Finding { kind, message, time_ns, ranks, site }: report::Finding) -> Self {
        let severity = match kind {
            "hang" | "failure" => "error",
            _ if time_ns.is_some() => "slow",
            _ => "hint",
        };
        Self { severity, kind: kind.into(), message, ranks, sites: site.into_iter().collect(), ..Self::default() }
    }

    fn of_issue(issue: &Value) -> Self {
        let detail = &issue["detail"];
        let facts = detail.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with("related_"));
        let facts = || facts.map(|(key, value)| format!("{key}: {}", plain(value))).collect::<Vec<_>>().join(", ");
        let ranks =
            ["related_rank", "rank_id", "task_rank", "peer_rank"].into_iter().flat_map(|key| items(&detail[key]));
        Self {
            severity: match issue["severity"].as_str() {
                Some("ERROR") => "error",
                Some("WARNING") => "warning",
                _ => "hint",
            },
            kind: issue.get("code").map_or("issue".into(), plain),
            message: detail.get("message").map_or_else(facts, plain),
            ranks: ranks.filter_map(|rank| rank.as_u64()?.try_into().ok()).collect(),
            nodes: items(&detail["related_node"]).iter().map(|it| plain(it.get("node_id").unwrap_or(it))).collect(),
            ..Self::default()
        }
    }

    /// What the dataset says itself, and what `check` finds besides.
    pub fn of_dataset(dataset: &Dataset) -> Vec<Self> {
        let mut findings: Vec<_> = items(&dataset.issues()).iter().take(MAX_ISSUES).map(Self::of_issue).collect();
        for found in dataset.check().findings {
            if findings.iter().all(|known| known.message != found.message) {
                let nodes = found.nodes.iter().map(|&id| node_name(&dataset.graph, id).plain()).collect();
                findings.push(Self { nodes, time_ns: None, ..Self::of_check(&found) });
            }
        }
        findings
    }
}
