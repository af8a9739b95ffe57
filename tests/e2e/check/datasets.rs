//! Collective algorithms as datasets, as another tool would write them.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    dataset::{FILES, assert_valid},
    findings::Findings,
    scratch,
};

const RANKS: usize = 4;
const BLOCK: usize = 64;
const ALL: usize = RANKS * BLOCK;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mutation {
    DroppedWait,
    ShiftedOffset,
    DoneTwice,
    MissingStep,
}

/// From a rank and an offset in its output, to another's: so many bytes, added or copied.
type Transfer = ((usize, usize), (usize, usize), usize, bool);

fn slice(rank: usize, memory: &str, offset: usize, len: usize) -> Value {
    json!({"rank_id": rank, "mem_type": memory, "offset": offset, "len": len})
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Value>,
    edges: Vec<Value>,
    last: [Option<usize>; RANKS],
}

impl Graph {
    fn add(&mut self, rank: usize, mut node: Value, after: Option<usize>) -> usize {
        let id = self.nodes.len();
        (node["id"], node["lane_id"]) = (id.into(), rank.into());
        self.nodes.push(node);
        for (src, kind) in [(self.last[rank].replace(id), "lane_order"), (after, "notify")] {
            self.edges.extend(src.map(|src| json!({"id": self.edges.len(), "src": src, "dst": id, "kind": kind})));
        }
        id
    }

    fn add_move(&mut self, rank: usize, from: Value, to: Value, adds: bool) {
        self.add(
            rank,
            json!({"task_type": if adds { "REDUCE" } else { "TRANS_MEM" }, "src_slice": from, "dst_slice": to}),
            None,
        );
    }

    /// Each step's transfers go to scratch memory of their own. The mutation strikes transfer number `victim`.
    fn run(&mut self, steps: &[Vec<Transfer>], mutation: Option<(Mutation, usize)>) {
        let mut number = 0;
        for (step, transfers) in steps.iter().enumerate() {
            let notify = |role| json!({"task_type": role, "notify": {"notify_id": step}});
            let records: Vec<_> = transfers
                .iter()
                .map(|&((from, offset), (to, _), bytes, _)| {
                    self.add_move(
                        from,
                        slice(from, "OUTPUT", offset, bytes),
                        slice(to, "CCL", step * ALL, bytes),
                        false,
                    );
                    self.add(from, notify("RECORD"), None)
                })
                .collect();
            for (&(_, (to, offset), bytes, adds), record) in transfers.iter().zip(records) {
                let strikes = |kind| mutation == Some((kind, number));
                self.add(to, notify("WAIT"), Some(record).filter(|_| !strikes(Mutation::DroppedWait)));
                let (scratch, output) = (
                    slice(to, "CCL", step * ALL, bytes),
                    slice(to, "OUTPUT", offset + 4 * usize::from(strikes(Mutation::ShiftedOffset)), bytes),
                );
                (!strikes(Mutation::MissingStep)).then(|| self.add_move(to, scratch.clone(), output.clone(), adds));
                strikes(Mutation::DoneTwice).then(|| self.add_move(to, scratch, output, true));
                number += 1;
            }
        }
    }

    fn check(self, op_param: Value, validates: bool) -> Findings {
        let (dir, lanes) = (scratch(), Vec::from_iter((0..RANKS).map(|rank| json!({"id": rank, "rank_id": rank}))));
        let rows = Vec::from_iter((0..RANKS).map(|rank| json!({"lane_id": rank})));
        let columns = Vec::from_iter((0..self.nodes.len()).map(|id| json!({"node_id": id, "col": id})));
        fs::write(dir.path().join(FILES[0]), json!({"op_param": op_param}).to_string()).unwrap();
        let files = [
            json!({"lanes": lanes, "nodes": self.nodes, "edges": self.edges}),
            json!({"lane_layout": rows, "node_layout": columns}),
            json!({"issues": []}),
        ];
        for (name, file) in FILES[1..].iter().zip(files) {
            fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            fs::write(dir.path().join(name), rmp_serde::to_vec(&file).unwrap()).unwrap();
        }
        validates.then(|| assert_valid(&[dir.path().into()]));
        Findings::of(dir.path())
    }
}

fn ring(shift: usize, adds: bool) -> Vec<Vec<Transfer>> {
    let block = |rank, step| (rank + shift + RANKS - step) % RANKS * BLOCK;
    (0..RANKS - 1)
        .map(|step| {
            (0..RANKS)
                .map(|rank| ((rank, block(rank, step)), ((rank + 1) % RANKS, block(rank, step)), BLOCK, adds))
                .collect()
        })
        .collect()
}

#[test]
fn correct_algorithms_pass_and_every_mutation_of_every_transfer_is_caught() {
    let whole = |pairs: &[(usize, usize)], adds| {
        pairs.iter().map(|&(from, to)| ((from, 0), (to, 0), ALL, adds)).collect::<Vec<_>>()
    };
    let doubling = [1, 2].map(|bit| whole(&Vec::from_iter((0..RANKS).map(|rank| (rank, rank ^ bit))), true)).to_vec();
    let tree = vec![
        whole(&[(1, 0), (3, 2)], true),
        whole(&[(2, 0)], true),
        whole(&[(0, 2)], false),
        whole(&[(0, 1), (2, 3)], false),
    ];
    for (name, steps) in [
        ("ring", [ring(0, true), ring(1, false)].concat()),
        ("doubling", doubling),
        ("tree", tree),
        ("allgather", ring(0, false)),
    ] {
        let check = |mutation: Option<_>| {
            let (mut graph, bytes) = (Graph::default(), if name == "allgather" { BLOCK } else { ALL });
            (0..RANKS).for_each(|rank| {
                graph.add_move(
                    rank,
                    slice(rank, "INPUT", 0, bytes),
                    slice(rank, "OUTPUT", rank * bytes % ALL, bytes),
                    false,
                )
            });
            graph.run(&steps, mutation);
            let operator = if name == "allgather" { json!("ALL_GATHER") } else { json!(2) };
            graph.check(
                json!({"rank_size": RANKS, "cmd_type": operator, "data_type": 4, "data_count": bytes / 4}),
                mutation.is_none(),
            )
        };
        let clean = check(None);
        assert_eq!((clean.kinds(), clean.skipped()), (vec![], 0), "{name}: {:#}", clean.0);
        for victim in 0..steps.iter().map(Vec::len).sum() {
            use Mutation::*;
            for (mutation, kind, words) in [
                (DroppedWait, "memory_conflict", "CCL"),
                (ShiftedOffset, "wrong_result", "output"),
                (DoneTwice, "wrong_result", "doubled"),
                (MissingStep, "wrong_result", "missing"),
            ] {
                let findings = check(Some((mutation, victim)));
                let is_caught = findings
                    .all()
                    .iter()
                    .any(|it| it["kind"] == kind && it["message"].as_str().unwrap().contains(words));
                assert!(is_caught, "{name} {mutation:?} {victim}: {:#}", findings.0);
            }
        }
    }
}

#[test]
fn every_operator_has_its_own_result() {
    const COUNTS: [usize; RANKS] = [8, 0, 24, 16];
    let start = |rank: usize| COUNTS[..rank].iter().sum::<usize>();
    let matrix = |from: usize, to: usize| 4 * (1 + (from + 2 * to) % 3);
    // From one rank to another: the offset in the input, that in the output, and the bytes.
    type Move<'a> = &'a dyn Fn(usize, usize) -> Option<[usize; 3]>;
    let operators: [(u32, bool, Move); 10] = [
        (1, false, &|from, _| (from == 1).then_some([0, 0, BLOCK])),
        (3, true, &|_, to| (to == 1).then_some([0, 0, BLOCK])),
        (4, false, &|from, to| ((from, to) == (3, 0)).then_some([0, 0, BLOCK])),
        (7, true, &|_, to| Some([to * BLOCK, 0, BLOCK])),
        (9, false, &|from, to| {
            Some([(0..to).map(|it| matrix(from, it)).sum(), (0..from).map(|it| matrix(it, to)).sum(), matrix(from, to)])
        }),
        (10, false, &|from, to| Some([to * BLOCK, from * BLOCK, BLOCK])),
        (11, false, &|from, to| (to == 1).then_some([0, from * BLOCK, BLOCK])),
        (12, false, &|from, to| (from == 1).then_some([to * BLOCK, 0, BLOCK])),
        (16, false, &|from, _| Some([0, start(from), COUNTS[from]])),
        (17, true, &|_, to| Some([start(to), 0, COUNTS[to]])),
    ];
    let pairs = || (0..RANKS).flat_map(|from| (0..RANKS).map(move |to| (from, to)));
    for (operator, adds, of) in operators {
        for shift in [0, 4] {
            let mut graph = Graph::default();
            for ((from, to), [input, output, bytes]) in
                pairs().filter_map(|(from, to)| Some(((from, to), of(from, to)?)))
            {
                graph.add_move(
                    to,
                    slice(from, "INPUT", input + shift, bytes),
                    slice(to, "OUTPUT", output, bytes),
                    adds,
                );
            }
            let findings = graph.check(
                json!({
                    "rank_size": RANKS, "cmd_type": operator, "data_type": "INT8", "data_count": BLOCK, "root": 1, "src_rank": 3, "dst_rank": 0,
                    "v_data_des": {"counts": COUNTS}, "all2all_data_des": {"send_count_matrix": Vec::from_iter(pairs().map(|(from, to)| matrix(from, to)))},
                }),
                false,
            );
            assert_eq!(
                (findings.kinds(), findings.skipped()),
                (Vec::from_iter((shift > 0).then_some("wrong_result")), 0),
                "{operator}: {:#}",
                findings.0
            );
        }
    }

    let mut graph = Graph::default();
    graph.add_move(0, slice(7, "INPUT", 0, 8), slice(0, "OUTPUT", 0, 8), false);
    graph.add_move(0, slice(0, "CCL", 0, 8), slice(0, "CCL", 4, 8), false);
    let findings = graph.check(json!({"rank_size": RANKS}), false);
    assert_eq!((findings.kinds(), findings.skipped()), (vec!["invalid_task"; 2], RANKS as u64));
}
