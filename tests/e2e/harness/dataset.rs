//! Insight datasets, as plain maps: nothing here goes through the product's own reader.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Report, Trace, commtrace, evidence::rows, repository, run, standin::tools};

pub const FILES: [&str; 4] =
    ["manifest.json", "graph/graph.msgpack", "graph/layout.msgpack", "validation/issues.msgpack"];

/// A node's id, and which of its runs.
pub type Run = (usize, u64);

pub struct Dataset {
    pub dir: PathBuf,
    pub stderr: String,
    pub manifest: Value,
    pub lanes: Vec<Value>,
    pub nodes: Vec<Value>,
    pub edges: Vec<Value>,
}

pub fn export_command(input: &Path, output: &Path) -> Command {
    let mut command = commtrace();
    command.args(["export", "--format", "insight", "-o"]).arg(output).arg(input);
    command
}

#[track_caller]
pub fn assert_valid(dirs: &[PathBuf]) {
    run(Command::new(tools().join("python/bin/python")).arg(repository().join("tests/tools/insight-check")).args(dirs))
        .succeeded();
}

pub fn unpack(file: &Path) -> Value {
    rmp_serde::from_slice(&fs::read(file).unwrap()).unwrap()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Each layer's graph is valid, comes back the same from the reader, and has every call and every matched message.
#[track_caller]
pub fn assert_every_layer_exports(trace: &Trace, report: &Report) {
    let functions = rows(report, "functions");
    let layers: BTreeSet<_> = functions.iter().map(|row| row["layer"].as_str().unwrap()).collect();
    let mut dirs = Vec::new();
    for (layer, folds) in layers.iter().map(|&layer| (Some(layer), true)).chain([(None, false)]) {
        let of_layer = functions.iter().filter(|row| layer.is_none_or(|layer| row["layer"] == layer));
        let is_own_handler = |row: &Value| {
            row["name"] == "ucp_am_recv_callback" && layers.iter().all(|it| it.starts_with("uc") && *it != "ucc")
        };
        let inner = |row: &Value| if layer.is_some() || is_own_handler(row) { 0 } else { number(&row["inner_calls"]) };
        let calls: u64 = of_layer.map(|row| number(&row["calls"]) - inner(row)).sum();
        if calls == 0 {
            continue;
        }
        let options = [
            &["--max-nodes", "3000"][..],
            &layer.map_or(vec![], |it| vec!["--layer", it]),
            if folds { &[] } else { &["--no-fold"] },
        ];
        let dataset = Dataset::unchecked(&trace.dir, &format!("graph-{}", dirs.len()), &options.concat());
        let again = dataset.dir.with_extension("again");
        run(&mut export_command(&dataset.dir, &again)).succeeded();
        for file in FILES {
            assert!(
                fs::read(dataset.dir.join(file)).unwrap() == fs::read(again.join(file)).unwrap(),
                "{layer:?}: {file} differs"
            );
        }
        assert!(!dataset.stderr.contains("cycle"), "{layer:?}: {}", dataset.stderr);
        if dataset.manifest["commtrace"]["cut_at_ns"].is_null() && report.0["complete"] == true {
            // A process's group calls are in the graph of each of its ranks.
            let is_shared = rows(report, "per_rank").windows(2).any(|pair| pair[0]["pid"] == pair[1]["pid"]);
            assert!(
                dataset.calls() == calls || is_shared && dataset.calls() > calls,
                "{layer:?}: {} of {calls}",
                dataset.calls()
            );
            if let Some(matched) = layer.and_then(|layer| report.0["messages"][layer]["matched"].as_u64()) {
                assert_eq!(dataset.messages().len() as u64, matched, "{layer:?}");
            }
        }
        dirs.push(dataset.dir);
    }
    (!dirs.is_empty()).then(|| assert_valid(&dirs));
}

impl Dataset {
    #[track_caller]
    pub fn export(trace: &Trace, options: &[&str]) -> Self {
        let dataset = Self::unchecked(&trace.dir, "graph", options);
        assert_valid(std::slice::from_ref(&dataset.dir));
        dataset
    }

    /// Writes it beside the trace, with `extension`.
    #[track_caller]
    pub fn unchecked(trace: &Path, extension: &str, options: &[&str]) -> Self {
        let dir = trace.with_extension(extension);
        let stderr = run(export_command(trace, &dir).args(options)).succeeded().stderr;
        let mut graph = unpack(&dir.join(FILES[1]));
        let [lanes, nodes, edges] =
            ["lanes", "nodes", "edges"].map(|key| std::mem::take(graph[key].as_array_mut().unwrap()));
        let manifest = serde_json::from_slice(&fs::read(dir.join(FILES[0])).unwrap()).unwrap();
        Self { dir, stderr, manifest, lanes, nodes, edges }
    }

    pub fn own(&self, node: usize) -> &Value {
        &self.nodes[node]["commtrace"]
    }

    pub fn location(&self, node: usize) -> &Value {
        &self.lanes[number(&self.nodes[node]["lane_id"]) as usize]
    }

    pub fn rank(&self, node: usize) -> u64 {
        number(&self.location(node)["rank_id"])
    }

    pub fn of_type(&self, task: &str) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node]["task_type"] == task).collect()
    }

    pub fn runs(&self, node: usize) -> u64 {
        self.own(node)["runs"]["count"].as_u64().unwrap_or(1)
    }

    pub fn columns(&self) -> Vec<u64> {
        unpack(&self.dir.join(FILES[2]))["node_layout"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| number(&row["col"]))
            .collect()
    }

    fn calls(&self) -> u64 {
        let of = |node| {
            let (own, opens) = (
                self.own(node),
                self.own(node)["opens_call"] == true
                    && self.nodes[node]["task_type"] != "GAP"
                    && self.own(node)["layer"] != "program",
            );
            u64::from(opens) * self.runs(node) + own["failed_polls"].as_u64().unwrap_or(0)
        };
        (0..self.nodes.len()).map(of).sum()
    }

    pub fn ends(edge: &Value) -> [usize; 2] {
        ["src", "dst"].map(|end| number(&edge[end]) as usize)
    }

    /// Every node that must come before this one.
    pub fn ancestors(&self, node: usize) -> BTreeSet<usize> {
        let (mut found, mut next) = (BTreeSet::new(), vec![node]);
        while let Some(node) = next.pop() {
            next.extend(self.parents(node).into_iter().filter(|&parent| found.insert(parent)));
        }
        found
    }

    pub fn parents(&self, node: usize) -> Vec<usize> {
        self.edges.iter().map(Self::ends).filter(|&[_, to]| to == node).map(|[from, _]| from).collect()
    }

    /// Each message, from its edge or from its annotation.
    pub fn messages(&self) -> Vec<[Run; 2]> {
        let drawn = self.edges.iter().map(|edge| (edge, Self::ends(edge)[1], &edge["commtrace"]["runs"]));
        let carried = (0..self.nodes.len()).flat_map(|node| {
            self.own(node)["carried"].as_array().into_iter().flatten().map(move |it| (it, node, &it["runs"]))
        });
        let mut all = Vec::new();
        for (edge, to, runs) in drawn.chain(carried).filter(|(edge, ..)| edge["kind"] == "notify") {
            let from = number(&edge["src"]) as usize;
            assert_eq!([&self.nodes[from]["task_type"], &self.nodes[to]["task_type"]], ["RECORD", "WAIT"]);
            assert_eq!(self.nodes[from]["notify"]["notify_id"], self.nodes[to]["notify"]["notify_id"]);
            all.extend(pairs(runs).into_iter().map(|[before, after]| [(from, before), (to, after)]));
        }
        all
    }

    /// Each rank's calls in their order, as their first nodes, and for each run of each node its call's place among those.
    /// Each rank has one thread.
    pub fn unfold(&self) -> (BTreeMap<u64, Vec<usize>>, BTreeMap<Run, usize>) {
        let (mut calls, mut places, mut runs) =
            (BTreeMap::<u64, Vec<usize>>::new(), BTreeMap::new(), vec![0; self.nodes.len()]);
        let counts = |node| {
            let pairs = self.own(node)["per_iteration"].as_array().into_iter().flatten();
            pairs.flat_map(|pair| std::iter::repeat_n(number(&pair[0]), number(&pair[1]) as usize))
        };
        let (mut open, mut node, mut counts) = (Vec::new(), 0, Vec::from_iter((0..self.nodes.len()).map(counts)));
        let task = |node: usize| self.nodes[node]["task_type"].as_str().unwrap();
        while node < self.nodes.len() {
            let count = counts[node].next();
            match task(node) {
                "START" if count == Some(0) => {
                    let mut depth = 1;
                    while depth > 0 {
                        node += 1;
                        depth += i32::from(task(node) == "START") - i32::from(task(node) == "END");
                    }
                }
                _ if count == Some(0) => {
                    let is_its =
                        |&it: &usize| self.own(it)["opens_call"] != true && !["START", "END"].contains(&task(it));
                    node += (node + 1..self.nodes.len()).take_while(is_its).count();
                }
                "START" => open.push((node, count.unwrap_or(number(&self.nodes[node]["ccu_trace"]["loop_cnt"])))),
                "END" => {
                    if let Some((start, left @ 2..)) = open.pop() {
                        open.push((start, left - 1));
                        node = start;
                    }
                }
                _ => {
                    let own = calls.entry(self.rank(node)).or_default();
                    own.extend((self.own(node)["opens_call"] == true).then_some(node));
                    places.insert((node, runs[node]), own.len() - 1);
                    runs[node] += 1;
                }
            }
            node += 1;
        }
        (calls, places)
    }
}

/// The pairs of runs that an edge joins.
pub fn pairs(runs: &Value) -> Vec<[u64; 2]> {
    let expand = |entry: &Value| {
        let repeat = |so_far: Vec<[u64; 2]>, step: &Value| {
            let [count, from, to] = ["count", "from", "to"].map(|key| step[key].as_i64().unwrap());
            let moved = |turn: i64| {
                so_far.iter().map(move |it| [it[0].strict_add_signed(turn * from), it[1].strict_add_signed(turn * to)])
            };
            (0..count).flat_map(moved).collect()
        };
        entry["steps"]
            .as_array()
            .into_iter()
            .flatten()
            .fold(vec![["from", "to"].map(|key| number(&entry[key]))], repeat)
    };
    if runs.is_null() { vec![[0, 0]] } else { runs["pairs"].as_array().unwrap().iter().flat_map(expand).collect() }
}

/// By file, with batch, CCU and AIV nodes, ids of both kinds, and keys that we do not know.
pub fn foreign() -> Value {
    serde_json::from_slice(&fs::read(repository().join("tests/fixtures/foreign-dataset.json")).unwrap()).unwrap()
}

/// Its manifest is as an editor on Windows saves it.
pub fn store(files: &Value, dir: &Path) {
    for name in FILES {
        fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
        let as_saved = || format!("\u{feff}{:#}", files[name]).replace('\n', "\r\n").into_bytes();
        fs::write(dir.join(name), if name == FILES[0] { as_saved() } else { rmp_serde::to_vec(&files[name]).unwrap() })
            .unwrap();
    }
}
