//! Random programs of nested loops: unfolding their graphs gives back every call and every message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use commtrace_synthetic::{ANY, Host, Message, RankWriter, WORLD};
use fastrand::Rng;

use crate::harness::{
    dataset::{Dataset, assert_valid, pairs},
    scratch,
};

const SELF: u32 = 2;

enum Statement {
    Loop(u32, Vec<(u64, Statement)>),
    /// Each time it runs up to so often, or not at all.
    Varying(u32, Vec<(u64, Statement)>),
    /// Each rank receives from the one before, and sends to the next.
    Pipeline,
    /// Each rank sends to the one so far on, and receives what was sent to it so many turns ago.
    Shift {
        distance: usize,
        lag: usize,
    },
    /// So many requests at once in each direction, from one line.
    Halo(u64),
    Pair(usize, usize),
    Allreduce,
    Bcast(u32),
    /// One rank does something by itself, at one of so many turns.
    Hiccup {
        rank: usize,
        period: u32,
    },
}

/// Each statement comes with its line.
fn block(random: &mut Rng, ranks: usize, depth: u32, may_lag: bool, lines: &mut u64) -> Vec<(u64, Statement)> {
    let statement = |random: &mut Rng| {
        let statement = match random.u32(if depth == 0 {
            0..3
        } else if depth < 3 {
            0..11
        } else {
            3..11
        }) {
            2 if depth > 0 && may_lag => {
                Statement::Varying(random.u32(1..5), block(random, ranks, depth + 1, may_lag, lines))
            }
            0..3 => Statement::Loop(random.u32(1..12), block(random, ranks, depth + 1, may_lag, lines)),
            3 => Statement::Pipeline,
            4 | 5 => {
                Statement::Shift { distance: random.usize(0..ranks), lag: if may_lag { random.usize(0..3) } else { 0 } }
            }
            6 => Statement::Halo(random.u64(1..4)),
            7 => Statement::Pair(random.usize(0..ranks), random.usize(0..ranks)),
            8 => Statement::Allreduce,
            9 => Statement::Bcast(random.u32(0..ranks as u32)),
            _ => Statement::Hiccup { rank: random.usize(0..ranks), period: random.u32(2..20) },
        };
        *lines += 1;
        (*lines, statement)
    };
    let mut statement = statement;
    (0..random.u32(1..4)).map(|_| statement(random)).collect()
}

/// A rank, and a place among its calls.
type Call = (u64, usize);
/// The function and the line of each of a rank's calls.
type Lines = Vec<(&'static str, u64)>;

struct Run {
    random: Rng,
    writers: Vec<RankWriter>,
    calls: Vec<Lines>,
    messages: BTreeSet<[Call; 2]>,
    /// By line and receiver.
    under_way: BTreeMap<(u64, usize), VecDeque<(Call, Message)>>,
    turns: BTreeMap<u64, u32>,
}

impl Run {
    fn call(&mut self, rank: usize, line: u64, name: &'static str) -> (Call, &mut RankWriter) {
        self.calls[rank].push((name, line));
        let writer = &mut self.writers[rank];
        (writer.site, writer.buffer) = (line << 8, self.random.u64(1..1 << 20));
        ((rank as u64, self.calls[rank].len() - 1), writer)
    }

    fn send(&mut self, line: u64, from: usize, to: usize, request: Option<u64>) {
        let (tag, bytes) = ((line << 8) as i64 + self.random.i64(0..256), self.random.u64(0..5000));
        let message = Message { comm: WORLD, peer: to as i64, tag, bytes };
        let (call, writer) = self.call(from, line, request.map_or("MPI_Send", |_| "MPI_Isend"));
        match request {
            Some(request) => writer.isend(message, request),
            None => writer.send(message),
        }
        self.under_way.entry((line, to)).or_default().push_back((call, Message { peer: from as i64, ..message }));
    }

    fn receive(&mut self, line: u64, rank: usize) {
        let (sent, message) = self.under_way.get_mut(&(line, rank)).unwrap().pop_front().unwrap();
        let posted = if line.is_multiple_of(3) { Message { peer: ANY, ..message } } else { message };
        let (call, writer) = self.call(rank, line, "MPI_Recv");
        writer.recv(posted, message);
        self.messages.insert([sent, call]);
    }

    fn halo(&mut self, line: u64, width: u64) {
        let (ranks, mut posted) = (self.writers.len(), Vec::new());
        for rank in 0..ranks {
            for request in 0..width {
                let (call, writer) = self.call(rank, line, "MPI_Irecv");
                writer.irecv(
                    Message { comm: SELF + 1, peer: ((rank + 1) % ranks) as i64, tag: 0, bytes: 8 },
                    1 + request,
                );
                posted.push(call);
            }
        }
        for rank in 0..ranks {
            let (to, message) = ((rank + ranks - 1) % ranks, |peer: usize| Message {
                comm: SELF + 1,
                peer: peer as i64,
                tag: 0,
                bytes: 8,
            });
            for request in 0..width {
                let (call, writer) = self.call(rank, line, "MPI_Isend");
                writer.isend(message(to), 100 + request);
                self.messages.insert([call, posted[to * width as usize + request as usize]]);
            }
            let requests = (0..width).flat_map(|it| [(1 + it, Some(message((rank + 1) % ranks))), (100 + it, None)]);
            self.call(rank, line, "MPI_Waitall").1.waitall(&requests.collect::<Vec<_>>());
        }
    }

    fn run(&mut self, statements: &[(u64, Statement)]) {
        let ranks = self.writers.len();
        for &(line, ref statement) in statements {
            match *statement {
                Statement::Loop(count, ref body) => (0..count).for_each(|_| self.run(body)),
                Statement::Varying(most, ref body) => (0..self.random.u32(..=most)).for_each(|_| self.run(body)),
                Statement::Pipeline => (1..ranks).for_each(|rank| {
                    self.send(line, rank - 1, rank, None);
                    self.receive(line, rank);
                }),
                Statement::Shift { distance, lag } => {
                    (0..ranks).for_each(|rank| self.send(line, rank, (rank + distance) % ranks, None));
                    if self.under_way[&(line, 0)].len() > lag {
                        (0..ranks).for_each(|rank| self.receive(line, rank));
                    }
                }
                Statement::Halo(width) => self.halo(line, width),
                Statement::Pair(from, to) => {
                    self.send(line, from, to, Some(7));
                    self.receive(line, to);
                    self.call(from, line, "MPI_Waitall").1.waitall(&[(7, None)]);
                }
                Statement::Allreduce => {
                    (0..ranks).for_each(|rank| self.call(rank, line, "MPI_Allreduce").1.allreduce(WORLD, 8))
                }
                Statement::Bcast(root) => {
                    (0..ranks).for_each(|rank| self.call(rank, line, "MPI_Bcast").1.bcast(WORLD, 8, root))
                }
                Statement::Hiccup { rank, period } => {
                    if self.turns.entry(line).and_modify(|turn| *turn += 1).or_insert(1).is_multiple_of(period) {
                        self.call(rank, line, "MPI_Allreduce").1.allreduce(SELF, 8);
                    }
                }
            }
        }
    }
}

/// Writes the trace, and gives each rank's calls and the messages.
fn record(
    dir: &std::path::Path,
    ranks: usize,
    program: &[(u64, Statement)],
    random: Rng,
) -> (Vec<Lines>, BTreeSet<[Call; 2]>) {
    std::fs::create_dir(dir).unwrap();
    let writer = |rank| {
        let mut writer = RankWriter::create(dir, rank, ranks as u32, Host::default());
        writer.split(SELF, rank, &[rank]);
        writer.split(SELF + 1, rank, &(0..ranks as u32).collect::<Vec<_>>());
        writer
    };
    let (messages, under_way, turns) = Default::default();
    let mut run = Run {
        random,
        writers: (0..ranks as u32).map(writer).collect(),
        calls: vec![Vec::new(); ranks],
        messages,
        under_way,
        turns,
    };
    run.run(program);
    (0..ranks).for_each(|rank| run.call(rank, 0, "MPI_Allreduce").1.allreduce(SELF, 8));
    let left: Vec<_> = run.under_way.iter().flat_map(|(&key, queue)| std::iter::repeat_n(key, queue.len())).collect();
    left.into_iter().for_each(|(line, rank)| run.receive(line, rank));
    run.writers.into_iter().for_each(RankWriter::finish);
    (run.calls, run.messages)
}

#[test]
fn unfolding_gives_back_every_call_and_every_message() {
    let (dir, mut datasets, mut carried, mut sizes) = (scratch(), Vec::new(), 0, [0; 2]);
    let (mut out_of_step, mut varying) = (Vec::new(), 0);
    for seed in 0..150 {
        let (mut random, trace, may_lag) = (Rng::with_seed(seed), dir.path().join(seed.to_string()), seed % 2 == 1);
        let ranks = random.usize(2..6);
        let program = block(&mut random, ranks, 0, may_lag, &mut 0);
        let (expected_calls, expected_messages) = record(&trace, ranks, &program, random);

        let graph = Dataset::unchecked(&trace, "graph", &[]);
        let (calls, places) = graph.unfold();
        let line = |node| u64::from_str_radix(&graph.own(node)["site"].as_str().unwrap()[2..], 16).unwrap() >> 8;
        for (nodes, expected) in calls.values().zip(&expected_calls) {
            let found = nodes.iter().map(|&node| (graph.own(node)["call"].as_str().unwrap(), line(node)));
            assert!(found.eq(expected.iter().copied()), "seed {seed}");
        }
        let messages: Vec<_> =
            graph.messages().into_iter().map(|ends| ends.map(|run| (graph.rank(run.0), places[&run]))).collect();
        assert_eq!((calls.len(), messages.len()), (ranks, expected_messages.len()), "seed {seed}");
        assert!(messages.into_iter().collect::<BTreeSet<_>>() == expected_messages, "seed {seed}");

        let annotations =
            (0..graph.nodes.len()).flat_map(|node| graph.own(node)["carried"].as_array().into_iter().flatten());
        let annotations = annotations.filter(|it| it["kind"] == "notify").count();
        if !may_lag {
            let is_in_step = |edge: &serde_json::Value| {
                let [from, to] = Dataset::ends(edge).map(|node| graph.runs(node));
                from == to && pairs(&edge["commtrace"]["runs"]).into_iter().eq((0..from).map(|run| [run, run]))
            };
            out_of_step.extend(
                (annotations > 0 || !graph.edges.iter().filter(|edge| edge["kind"] == "notify").all(is_in_step))
                    .then_some(seed),
            );
        }
        carried += annotations;
        varying += usize::from((0..graph.nodes.len()).any(|node| !graph.own(node)["per_iteration"].is_null()));
        sizes = [sizes[0] + graph.nodes.len(), sizes[1] + places.len()];
        datasets.push(graph.dir);
    }
    assert_valid(&datasets);
    assert!(out_of_step.is_empty(), "{out_of_step:?}");
    assert!(carried > 20 && varying > 15 && 3 * sizes[0] < sizes[1], "{carried} {varying} {sizes:?}");
}

#[test]
fn a_lag_is_an_annotation_and_one_ranks_hiccup_is_an_optional_part() {
    let dir = scratch();
    let export = |name: &str, ranks, body| {
        record(&dir.path().join(name), ranks, &[(9, Statement::Loop(100, body))], Rng::with_seed(1));
        let graph = Dataset::unchecked(&dir.path().join(name), "graph", &[]);
        assert_valid(std::slice::from_ref(&graph.dir));
        let counts: Vec<_> = graph
            .of_type("START")
            .into_iter()
            .map(|start| graph.nodes[start]["ccu_trace"]["loop_cnt"].clone())
            .collect();
        (graph, counts)
    };
    let (graph, counts) = export("lag", 3, vec![(1, Statement::Shift { distance: 1, lag: 1 })]);
    assert_eq!(counts, [99; 3]);
    for wait in graph.of_type("WAIT").into_iter().filter(|&wait| graph.runs(wait) == 99) {
        let carried = &graph.own(wait)["carried"][0];
        assert_eq!([&carried["distance"], &carried["runs"]["count"]], [1, 98]);
    }

    let (graph, counts) =
        export("hiccup", 40, vec![(1, Statement::Pipeline), (2, Statement::Hiccup { rank: 20, period: 60 })]);
    assert_eq!(counts, [100; 40]);
    let optional = (0..graph.nodes.len()).filter(|&node| !graph.own(node)["per_iteration"].is_null());
    let optional = Vec::from_iter(optional.map(|node| (graph.rank(node), graph.own(node)["per_iteration"].clone())));
    assert_eq!(optional, [(20, serde_json::json!([[0, 59], [1, 1], [0, 40]]))]);
}
