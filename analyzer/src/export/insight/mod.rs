//! Reads and writes task graphs as datasets of MindStudio Insight's DAG viewer. `docs/insight.md` says what is in one.
//!
//! What that format calls a lane is a location here.

mod read;
mod records;
mod rows;
mod write;

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use commtrace_format::FILE_EXTENSION;
use serde::{Serialize, de::MapAccess};
use serde_json::{Value, json};
pub(crate) use write::node_record;

use crate::{
    check::{Check, Finding, Severity},
    error::Error,
    graph::{Extras, Graph, TaskGraph, node_name},
    job::{Conclusion, Job, Outcome},
};

const MANIFEST: &str = "manifest.json";
const GRAPH: &str = "graph/graph.msgpack";
const LAYOUT: &str = "graph/layout.msgpack";
const ISSUES: &str = "validation/issues.msgpack";

/// The viewer compares every one with every node.
const MAX_RELATED: usize = 32;
const STAGE: &str = "commtrace check";
const MAX_GRAPH_MIB: u64 = 2048;
const MAX_OTHER_MIB: u64 = 64;

#[derive(Debug, PartialEq)]
pub struct Dataset {
    pub graph: Graph,
    pub manifest: Value,
    /// The other keys of the graph's and the layout's files, and all of the issues'.
    graph_extras: Extras,
    layout_extras: Extras,
    issues: Extras,
}

fn extras(map: Value) -> Extras {
    serde_json::from_value(map).unwrap_or_default()
}

impl Dataset {
    pub fn check(&self) -> Check {
        Check::of_dataset(&self.graph, &self.manifest)
    }

    pub const FILES: [&str; 4] = [MANIFEST, GRAPH, LAYOUT, ISSUES];

    pub fn of(job: &Job, TaskGraph { graph, tasks, cut, notes, .. }: TaskGraph) -> Self {
        let program = job.members.first().map(|member| member.trace.description.program.rsplit('/').next());
        let layer = graph.nodes.iter().find_map(|node| node.label.layer.as_deref()).unwrap_or("any");
        let mut ranks: Vec<_> = graph.locations.iter().map(|location| location.rank.0).collect();
        ranks.dedup();
        let (nodes, edges, locations) = (graph.nodes.len(), graph.edges.len(), graph.locations.len());
        let manifest = json!({
            "data_id": program,
            "success": Conclusion::of(job, &|_, _| {}).outcome == Outcome::Finished,
            "error_count": 0,
            "op_param": {"rank_size": graph.ranks, "cmd_type": format!("{}_TRACE", layer.to_uppercase())},
            "graph_stage_stats": {"v3_final_graph": {
                "node_count": nodes, "edge_count": edges, "task_count": tasks, "queue_count": locations, "lane_count": locations,
                "rank_count": ranks.len(),
            }},
            "commtrace": {"cut_at_ns": cut.map(|cut| cut.as_nanos() as u64), "notes": notes},
        });
        let common = extras(json!({"schema_version": 1, "graph_model": "v3", "stage": "v3_final_graph"}));
        let stats =
            json!({"rank_count": ranks.len(), "lane_count": locations, "node_count": nodes, "edge_count": edges});
        let [graph_extras, layout_extras] =
            [json!({"data_id": program, "ranks": ranks, "stats": stats}), json!({"edge_layout": []})]
                .map(|own| common.clone().into_iter().chain(extras(own)).collect());
        Self { graph, manifest, graph_extras, layout_extras, issues: no_issues() }
    }

    pub(crate) fn issues(&self) -> Value {
        self.issues.get("issues").and_then(|issues| serde_json::to_value(issues).ok()).unwrap_or_default()
    }

    /// They follow the issues that it has. A trace's finding is tied to the nodes of its ranks and lines.
    pub fn set_findings(&mut self, check: &Check) {
        let graph = &self.graph;
        let issue = |(number, finding): (u64, &Finding)| {
            let is_named = |&id: &u32| {
                graph.node(id).label.site.as_ref().is_some_and(|site| finding.sites.contains(site))
                    && finding.ranks.contains(&graph.rank_of(id).0)
            };
            let is_foreign = |&id: &u32| graph.nodes.get(id as usize).is_some_and(|node| !node.label.is_own);
            let own = finding.nodes.iter().copied().filter(is_foreign);
            let related = own.chain((0..graph.nodes.len() as u32).filter(is_named)).take(MAX_RELATED);
            let anchor = |id| json!({"node_id": node_name(graph, id).plain(), "rank_id": graph.rank_of(id).0});
            json!({
                "issue_id": number,
                "severity": if finding.severity == Severity::Error { "ERROR" } else { "WARNING" },
                "code": finding.kind,
                "stage": STAGE,
                "detail": {
                    "message": finding.message,
                    "related_rank": Vec::from_iter(finding.culprits.iter().take(MAX_RELATED)),
                    "related_node": Vec::from_iter(related.map(anchor)),
                },
            })
        };
        if check.findings.is_empty() {
            return;
        }
        let had = self.issues();
        let mut issues: Vec<_> =
            had.as_array().into_iter().flatten().filter(|it| it["stage"] != STAGE).cloned().collect();
        let highest = issues.iter().filter_map(|it| it["issue_id"].as_u64()).fold(issues.len() as u64, u64::max);
        let first = highest.min(records::MAX_INTEGER) + 1;
        issues.extend((first..).zip(&check.findings).map(issue));
        self.manifest["error_count"] = check.findings.iter().filter(|it| it.severity == Severity::Error).count().into();
        self.manifest["success"] = (self.manifest["success"] == true && !check.has_errors()).into();
        self.issues = extras(json!({"type": "validation_issues", "issue_count": issues.len(), "issues": issues}));
    }

    /// Whether the directory is meant to be one, sound or not.
    pub fn is_at(dir: &Path) -> bool {
        let is_trace = |file: fs::DirEntry| file.path().extension().is_some_and(|it| it == FILE_EXTENSION);
        let has_trace = || fs::read_dir(dir).into_iter().flatten().flatten().any(is_trace);
        [MANIFEST, GRAPH].iter().any(|name| dir.join(name).exists()) && !has_trace()
    }

    pub fn read(dir: &Path) -> Result<Self, Error> {
        let bad = |name| move |fault| Error::BadDataset(dir.join(name), fault);
        let text = read_file(&dir.join(MANIFEST), MAX_OTHER_MIB)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let manifest: Value = serde_json::from_slice(text).map_err(|error| {
            let what = if error.is_eof() { "cut off" } else { "not JSON that can be read" };
            bad(MANIFEST)(format!("is {what}: {error}"))
        })?;
        let ranks = manifest.pointer("/op_param/rank_size").and_then(Value::as_u64);
        let ranks = ranks.and_then(|size| u32::try_from(size).ok()).filter(|&size| size > 0);
        let ranks = ranks.ok_or_else(|| bad(MANIFEST)("has no op_param.rank_size that is a number of ranks".into()))?;

        let mut reader = read::Reader::default();
        let graph_extras =
            reader.read_graph(&read_file(&dir.join(GRAPH), MAX_GRAPH_MIB)?, ranks).map_err(bad(GRAPH))?;
        let layout_extras = reader.read_layout(&read_file(&dir.join(LAYOUT), MAX_GRAPH_MIB)?).map_err(bad(LAYOUT))?;
        let issues = match dir.join(ISSUES).exists() {
            true => rows::read_map(&read_file(&dir.join(ISSUES), MAX_OTHER_MIB)?, &mut ()).map_err(bad(ISSUES))?,
            false => no_issues(),
        };
        Ok(Self { graph: reader.graph, manifest, graph_extras, layout_extras, issues })
    }

    /// `dir` is new, empty, or a dataset, whose files are replaced only once all of the new ones are whole.
    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        let is_new = !dir.exists();
        let attempt = || {
            if is_new {
                fs::create_dir(dir)?;
            } else if fs::read_dir(dir)?.next().is_some() && !dir.join(GRAPH).exists() {
                return Err(io::Error::other("it holds other files than a dataset's; name a new directory"));
            }
            let staging = tempfile::Builder::new().prefix(".commtrace-").tempdir_in(dir)?;
            let staged = |name: &str| staging.path().join(name.replace('/', "-"));
            write_packed(&staged(GRAPH), &write::GraphFile(self))?;
            write_packed(&staged(LAYOUT), &write::LayoutFile(self))?;
            write_packed(&staged(ISSUES), &self.issues)?;
            fs::write(staged(MANIFEST), format!("{:#}\n", self.manifest))?;
            ["graph", "validation"].into_iter().try_for_each(|folder| fs::create_dir_all(dir.join(folder)))?;
            [ISSUES, LAYOUT, GRAPH, MANIFEST].into_iter().try_for_each(|name| fs::rename(staged(name), dir.join(name)))
        };
        attempt().map_err(|error| {
            let _ = is_new.then(|| fs::remove_dir(dir));
            Error::Unwritable(dir.into(), error)
        })
    }
}

fn no_issues() -> Extras {
    extras(json!({"type": "validation_issues", "issue_count": 0, "issues": []}))
}

impl rows::Lists for () {
    const KEYS: &[&str] = &[];

    fn read<'de, A: MapAccess<'de>>(&mut self, _: &'static str, _: &mut A) -> Result<(), A::Error> {
        Ok(())
    }
}

fn read_file(path: &Path, max_mib: u64) -> Result<Vec<u8>, Error> {
    let unreadable = |error| Error::Unreadable(path.into(), error);
    match fs::metadata(path).map_err(unreadable)? {
        file if !file.is_file() => Err(Error::BadDataset(path.into(), "is not a file".into())),
        file if file.len() > max_mib << 20 => {
            Err(Error::BadDataset(path.into(), format!("is larger than the limit of {max_mib} MiB")))
        }
        _ => fs::read(path).map_err(unreadable),
    }
}

fn write_packed(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 16, File::create_new(path)?);
    rmp_serde::encode::write_named(&mut file, value).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(cause) => cause.into(),
        other => io::Error::other(other),
    })?;
    file.flush()
}
