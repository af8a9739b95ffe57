//! What depends on what, in each layer.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::harness::{
    Mpi, Recording, Trace,
    dataset::{Dataset, assert_every_layer_exports, number},
    evidence::site_of,
    repository, runtimes, runtimes_with, scratch,
    standin::{Library, launch},
    ucx,
};

/// The nodes of the calls on the first line of the program that holds `code`.
fn at(graph: &Dataset, source: &str, code: &str) -> Vec<usize> {
    let site = site_of(source, code);
    (0..graph.nodes.len()).filter(|&node| graph.own(node)["site"] == site).collect()
}

/// For each rank, the other ranks that must have entered these calls before it is through its own.
fn sources(graph: &Dataset, nodes: &[usize]) -> String {
    let of = |rank| {
        let last = *nodes.iter().rfind(|&&node| graph.rank(node) == rank).unwrap();
        let ancestors = graph.ancestors(last);
        let others = nodes.iter().filter(|node| ancestors.contains(node)).map(|&node| graph.rank(node));
        others
            .filter(|&other| other != rank)
            .map(|other| other.to_string())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<String>()
    };
    (0..number(&graph.manifest["op_param"]["rank_size"])).map(of).collect::<Vec<_>>().join("|")
}

#[test]
fn each_collective_waits_for_the_ranks_that_it_gets_data_from() {
    const ALL: &str = "12|02|01";
    for (mpi, flags) in runtimes().into_iter().flat_map(|mpi| [(mpi, &[][..]), (mpi, &["-DNONBLOCKING"])]) {
        let job = Recording::of(mpi, 3, "collectives.c", flags);
        let graph = Dataset::export(&job.trace, &["--no-fold"]);
        for (call, expected) in [
            ("(MPI_Barrier", ALL),
            ("(MPI_Bcast", "1||1"),
            ("(MPI_Scatterv", "1||1"),
            ("(MPI_Gatherv", "|02|"),
            ("(MPI_Reduce,", "|02|"),
            ("(MPI_Allgatherv", ALL),
            ("(MPI_Alltoallw", ALL),
            ("(MPI_Allreduce", ALL),
            ("(MPI_Reduce_scatter,", ALL),
            ("(MPI_Scan", "|0|01"),
            ("(MPI_Neighbor_allgatherv", "|0|01"),
            ("out, 5, MPI_INT, in, 5, MPI_INT, graph", "1|02|1"),
            ("in, 7, MPI_INT, grid", "1|02|1"),
        ] {
            let mut nodes = at(&graph, "mpi/collectives.c", call);
            nodes.retain(|&node| graph.own(node)["call"] != "MPI_Wait");
            assert_eq!(sources(&graph, &nodes), expected, "{call}: {}", job.label);
        }
        let reduce = at(&graph, "mpi/collectives.c", "(MPI_Reduce,")
            .into_iter()
            .find(|&it| graph.nodes[it]["task_type"] == "REDUCE");
        let reduce = &graph.nodes[reduce.unwrap()];
        let inputs =
            reduce["src_slices"].as_array().unwrap().iter().map(|slice| [&slice["rank_id"], &slice["len"]].map(number));
        assert_eq!(inputs.collect::<Vec<_>>(), [[1, 24], [0, 24], [2, 24]]);
        assert_eq!([&reduce["dst_slice"]["rank_id"], &reduce["reduce_op"]], [1, 0]);
    }
}

#[test]
fn the_edges_of_a_collective_are_linear_in_its_ranks() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir(&trace.dir).unwrap();
    for rank in 0..500 {
        let mut writer = commtrace_synthetic::RankWriter::create(&trace.dir, rank, 500, Default::default());
        writer.allreduce(commtrace_synthetic::WORLD, 8);
        writer.finish();
    }
    let graph = Dataset::export(&trace, &[]);
    assert_eq!((graph.edges.len(), graph.ancestors(graph.nodes.len() - 1).len()), (3 * 500 - 1, 501));
}

#[test]
fn an_access_lies_between_the_edges_of_its_epoch() {
    for mpi in runtimes() {
        let job = Recording::of(mpi, 2, "one_sided.c", &[]);
        let graph = Dataset::export(&job.trace, &["--no-fold"]);
        let moves = |code| {
            let is_move = |&node: &usize| !graph.nodes[node]["src_slice"].is_null();
            at(&graph, "mpi/one_sided.c", code).into_iter().filter(is_move).collect::<Vec<_>>()
        };
        let calls = |name: &str, rank| -> Vec<_> {
            (0..graph.nodes.len()).filter(|&node| graph.own(node)["call"] == name && graph.rank(node) == rank).collect()
        };
        let (put, get) = (moves("MPI_Put")[0], moves("MPI_Get)")[0]);
        for rank in 0..2 {
            let [opening, closing] = calls("MPI_Win_fence", rank)[..] else { panic!("two fences") };
            assert!(
                [put, get]
                    .iter()
                    .all(|it| graph.ancestors(*it).contains(&opening) && graph.parents(closing).contains(it))
            );
        }
        assert!(!graph.ancestors(get).contains(&put));
        let (written, read) = (&graph.nodes[put]["dst_slice"], &graph.nodes[get]["src_slice"]);
        assert_eq!([&written["rank_id"], &written["len"], &read["rank_id"], &read["len"]], [0, 8, 0, 12]);
        assert_ne!(written["mem_type"], read["mem_type"]);

        let (posts, completes) = (calls("MPI_Win_post", 0), calls("MPI_Win_complete", 1));
        let ends = [calls("MPI_Win_wait", 0)[0], calls("MPI_Win_test", 0)[0]];
        for (epoch, sum) in moves("MPI_Accumulate").into_iter().enumerate() {
            assert!(graph.nodes[sum]["task_type"] == "REDUCE" && graph.parents(sum).contains(&posts[epoch]));
            assert!(
                graph.parents(completes[epoch]).contains(&sum)
                    && graph.parents(ends[epoch]).contains(&completes[epoch])
            );
        }
        let [fetch, add] = moves("MPI_Get_accumulate")[..] else { panic!("a fetch and an addition") };
        assert_eq!(graph.nodes[fetch]["src_slice"], graph.nodes[add]["dst_slice"]);
        assert!(graph.parents(calls("MPI_Win_flush", 1)[0]).contains(&add));
        // Integers 90 to 98 end one before 100.
        assert_ne!(
            graph.nodes[moves("MPI_Raccumulate")[0]]["dst_slice"]["mem_type"],
            graph.nodes[moves("MPI_Rget_accumulate")[0]]["src_slice"]["mem_type"]
        );
    }
}

#[test]
fn a_broadcast_over_ucx_reaches_every_rank_once() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = Recording::of_job("8 ranks".into(), |dir| {
            let mut job = mpi.launch(8, mpi.compile("ucx/collectives.c", &[], dir));
            ucx::use_ucx(&mut job).env("UCX_TLS", "sm,self");
            job
        });
        let graph = Dataset::export(&job.trace, &["--layer", "UCX", "--no-fold"]);
        let is_first_bcast = |node| graph.own(node)["within"] == "MPI_Bcast" && graph.own(node)["bytes"] == 1024;
        let mut hops: Vec<_> = graph
            .messages()
            .into_iter()
            .map(|ends| ends.map(|(node, _)| node))
            .filter(|hop| is_first_bcast(hop[0]))
            .collect();
        hops.sort_by_key(|&[_, wait]| graph.rank(wait));
        assert!(hops.iter().map(|&[_, wait]| graph.rank(wait)).eq(1..8), "{hops:?}");
        for &[record, _] in &hops {
            assert_eq!(graph.own(record)["site"], site_of("ucx/collectives.c", "MPI_Bcast"));
            let arrival = hops.iter().find(|&&[_, wait]| graph.rank(wait) == graph.rank(record));
            assert!(arrival.is_none_or(|[_, wait]| graph.ancestors(record).contains(wait)));
        }
    }
}

#[test]
fn work_on_a_device_lies_on_its_stream_with_its_own_times() {
    for (library, ranks_per_process) in [(Library::Nccl, 1), (Library::Nccl, 4), (Library::Hccl, 1)] {
        let job = Recording::of_job(format!("{library:?}"), |dir| {
            let mut job = launch(&library.compile("exchange.c", dir), 0..4 / ranks_per_process);
            job.arg(ranks_per_process.to_string());
            job
        });
        let graph = Dataset::export(&job.trace, &["--no-fold"]);
        assert_eq!(graph.messages().len(), 12);
        assert!(
            graph
                .of_type("WAIT")
                .into_iter()
                .all(|wait| graph.location(wait)["stream_id"] == 1 && graph.location(wait)["queue_id"] != 0)
        );
        let firsts: Vec<_> = (0..4)
            .map(|rank| graph.of_type("AllReduce_end").into_iter().find(|&it| graph.rank(it) == rank).unwrap())
            .collect();
        for &leave in &firsts {
            let entered = graph
                .ancestors(leave)
                .into_iter()
                .filter(|&it| graph.nodes[it]["task_type"] == "AllReduce" && graph.location(it)["stream_id"] == 1);
            assert_eq!(entered.count(), 4);
            let call = (0..leave).rfind(|&node| graph.own(node)["opens_call"] == true).unwrap();
            assert_eq!(graph.own(leave)["begin_ns"] == graph.own(call)["begin_ns"], library == Library::Hccl);
        }
    }
}

/// The fixtures are of `tests/programs/fixture.c`.
#[test]
fn a_job_that_was_cut_short_has_its_gaps_and_its_unfinished_calls() {
    for (name, gaps) in [("version-1", 2), ("version-1.ctpack", 3)] {
        let dir = scratch();
        crate::harness::run(
            std::process::Command::new("cp")
                .arg("-r")
                .arg(repository().join("tests/fixtures").join(name))
                .arg(dir.path().join("trace")),
        )
        .succeeded();
        let trace = Trace::at(dir.path().join("trace"));
        assert_every_layer_exports(&trace, &trace.report());
        let graph = Dataset::export(&trace, &[]);
        let unfinished = (0..graph.nodes.len()).filter(|&node| graph.own(node)["state"] == "unfinished");
        let unfinished: Vec<_> = unfinished.map(|node| graph.own(node)["call"].clone()).collect();
        assert_eq!((json!(unfinished), &graph.manifest["success"]), (json!(["MPI_Abort", "MPI_Recv"]), &json!(false)));
        assert!(graph.of_type("GAP").len() >= gaps, "{name}");
        assert_eq!(graph.messages().len() as u64, trace.report().matching()[0]);
    }
}

#[test]
fn collectives_that_are_mismatched_into_a_cycle_lose_an_edge() {
    use commtrace_synthetic::{Message, RankWriter, WORLD};
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    fs::create_dir(&trace.dir).unwrap();
    let [mut first, mut second] = [0, 1].map(|rank| RankWriter::create(&trace.dir, rank, 2, Default::default()));
    let message = |peer| Message { comm: WORLD, peer, tag: 0, bytes: 8 };
    first.allreduce(WORLD, 8);
    first.send(message(1));
    second.recv(message(0), message(0));
    second.allreduce(WORLD, 8);
    [first, second].into_iter().for_each(RankWriter::finish);
    assert!(Dataset::export(&trace, &["--no-fold"]).stderr.contains("1 edges between ranks are left out"));
    assert_eq!(Dataset::export(&trace, &[]).messages().len(), 1);
}
