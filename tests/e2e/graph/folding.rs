//! Loops, excerpts and the budget, on real programs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::harness::{
    Mpi, Recording, assert_refused,
    dataset::{Dataset, export_command, number, pairs},
    evidence::site_of,
    repository, runtimes, runtimes_with, ucx,
};

fn halo(ranks: usize) -> Recording {
    Recording::of(runtimes()[0], ranks, "halo.c", &[&format!("-I{}", repository().join("include").display())])
}

#[test]
fn a_halo_exchange_folds_into_two_nested_loops() {
    let job = halo(4);
    let graph = Dataset::export(&job.trace, &[]);
    assert!(graph.nodes.len() < 100, "{}", graph.nodes.len());
    let mut loops = BTreeMap::<_, Vec<_>>::new();
    for start in graph.of_type("START") {
        let trace = &graph.nodes[start]["ccu_trace"];
        loops
            .entry(graph.rank(start))
            .or_default()
            .push((number(&trace["loop_cnt"]), trace["loop_start_node_id"].is_null()));
    }
    assert_eq!(loops.into_values().collect::<Vec<_>>(), [[(100, true), (10, false)]; 4]);

    let in_step: Vec<_> = (0..1000).map(|run| [run, run]).collect();
    let bytes: u64 = (1..=1000).map(|step| 8 * (1 + step % 7)).sum();
    let (columns, notifies) = (graph.columns(), graph.edges.iter().filter(|edge| edge["kind"] == "notify"));
    let halos: Vec<_> = notifies.filter(|edge| graph.runs(Dataset::ends(edge)[0]) > 1).collect();
    assert_eq!(halos.len(), 8);
    for edge in halos {
        let [record, wait] = Dataset::ends(edge);
        assert_eq!(pairs(&edge["commtrace"]["runs"]), in_step);
        assert_eq!((columns[record], &edge["primary_align"]), (columns[wait], &json!(true)));
        for own in [record, wait].map(|node| graph.own(node)) {
            assert_eq!([&own["bytes"], &own["runs"]["min_bytes"], &own["runs"]["max_bytes"]], [bytes, 8, 56]);
            assert!(
                own["tag"].is_null()
                    && number(&own["runs"]["time_ns"]) <= number(&own["end_ns"]) - number(&own["begin_ns"])
            );
        }
        assert!(
            !graph.nodes[wait]["ccu_trace"]["loop_start_node_id"].is_null() && graph.location(wait)["queue_id"] != 0
        );
    }
    let [reduce] = graph.of_type("REDUCE")[..] else { panic!("one hub") };
    assert_eq!(graph.own(reduce)["site"], site_of("mpi/halo.c", "MPI_Allreduce"));
    assert_eq!((graph.runs(reduce), graph.nodes[reduce]["src_slices"].as_array().unwrap().len()), (100, 4));

    let unfolded = Dataset::export(&job.trace, &["--no-fold"]);
    assert_eq!(unfolded.edges.iter().filter(|edge| edge["kind"] == "notify").count(), 8002);
    assert!(unfolded.of_type("START").is_empty());
}

#[test]
fn an_excerpt_has_the_chosen_calls_and_slices_keep_their_overlap() {
    let job = halo(3);
    let graph = Dataset::export(&job.trace, &["--region", "columns"]);
    let types: Vec<_> = graph.nodes.iter().map(|node| node["task_type"].as_str().unwrap()).collect();
    assert_eq!(types, ["TRANS_MEM", "RECORD", "TRANS_MEM", "RECORD", "Mprobe", "WAIT", "WAIT"]);
    let slice = |rank, buffer, offset, len| json!({"rank_id": rank, "mem_type": buffer, "offset": offset, "len": len});
    // Two columns reach from element 2 to element 59, and the second row begins at element 8.
    assert_eq!(
        [&graph.nodes[0]["src_slice"], &graph.nodes[2]["src_slice"]],
        [&slice(0, "BUF0", 0, 58 * 8), &slice(0, "BUF0", 48, 64)]
    );
    assert_eq!(
        [&graph.nodes[0]["dst_slice"], &graph.nodes[2]["dst_slice"]],
        [&slice(1, "BUF0", 0, 128), &slice(1, "BUF1", 0, 64)]
    );
    assert_eq!((graph.parents(5), graph.parents(6)), (vec![4, 1], vec![5, 3]));
    assert_eq!([&graph.own(5)["tag"], &graph.own(6)["peer"], &graph.own(0)["bytes"]], [5, 0, 128]);

    let pair = Dataset::export(&job.trace, &["--ranks", "1-2"]);
    assert!(pair.lanes.iter().all(|lane| lane["rank_id"] != 0) && pair.manifest["op_param"]["rank_size"] == 3);
    assert_eq!((pair.messages().len(), pair.of_type("REDUCE").len()), (2000, 1));

    // The budget's advice leads to the rest.
    let first = Dataset::export(&job.trace, &["--no-fold", "--max-nodes", "500"]);
    let cut = number(&first.manifest["commtrace"]["cut_at_ns"]);
    assert!(
        (450..=500).contains(&first.nodes.len()) && first.stderr.contains(&format!("--from {cut}ns")),
        "{}",
        first.stderr
    );
    let [from, to] = [cut, cut + 20_000].map(|time| format!("{time}ns"));
    let next = Dataset::export(&job.trace, &["--no-fold", "--from", &from, "--to", &to]);
    let calls = || (0..next.nodes.len()).map(|node| next.own(node)).filter(|own| own["opens_call"] == true);
    assert!(calls().any(|own| own["begin_ns"] == cut));
    assert!(calls().all(|own| number(&own["end_ns"]) >= cut && number(&own["begin_ns"]) <= cut + 20_000));
    assert!(Dataset::export(&job.trace, &["--max-nodes", "40"]).nodes.len() <= 40);

    let nowhere = job.dir.path().join("nowhere");
    for (options, reason) in [
        (&["--region", "rows"][..], "no region named \"rows\""),
        (&["--layer", "nccl"], "no nccl calls; its layers are: mpi"),
        (&["--layer", "mpi,ucx"], "one layer"),
        (&["--ranks", "7"], "none of the chosen ranks"),
        (&["--ranks", "2", "--region", "columns"], "there is no call"),
        (&["--max-slices", "5"], "--max-nodes"),
    ] {
        assert_refused(export_command(&job.trace.dir, &nowhere).args(options), reason);
    }
    assert!(!nowhere.exists());
}

#[test]
fn lammps_melt_folds_to_one_main_loop_and_at_most_500_nodes() {
    for mpi in runtimes_with(Mpi::is_open_mpi) {
        let job = Recording::of_job("melt".into(), |_| {
            let mut job = mpi.launch_packaged(2, "lmp");
            job.args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).env("OMP_NUM_THREADS", "1");
            job
        });
        let [folded, unfolded] = [&[][..], &["--no-fold"]].map(|options| Dataset::export(&job.trace, options));
        assert_eq!([folded.messages().len(), unfolded.messages().len()], [2112; 2]);
        assert!(folded.nodes.len() <= 500, "{}", folded.nodes.len());
        let mains = folded.of_type("START").into_iter().filter(|&it| folded.own(it)["loop"]["is_main"] == true);
        assert_eq!(Vec::from_iter(mains.map(|it| number(&folded.nodes[it]["ccu_trace"]["loop_cnt"]))), [250; 2]);
        let [again, exact] = [&folded, &unfolded].map(|graph| {
            let (calls, places) = graph.unfold();
            let name = |&node: &usize| ["call", "site"].map(|key| graph.own(node)[key].clone());
            let messages = graph.messages().into_iter().map(|ends| ends.map(|run| (graph.rank(run.0), places[&run])));
            (Vec::from_iter(calls.values().flatten().map(name)), BTreeSet::from_iter(messages))
        });
        assert!(again == exact);
    }
}

#[test]
fn a_ucx_request_from_before_a_loop_is_drawn_before_it() {
    let mpi = runtimes_with(Mpi::is_open_mpi)[0];
    let job = Recording::of_job("melt over UCX".into(), |dir| {
        let mut job = mpi.launch_packaged(2, "lmp");
        ucx::use_ucx(&mut job).args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).current_dir(dir);
        job
    });
    let graph = Dataset::export(&job.trace, &["--layer", "ucx"]);
    let (columns, mut mains) = (graph.columns(), graph.of_type("START"));
    mains.retain(|&it| graph.own(it)["loop"]["is_main"] == true);
    assert_eq!(mains.len(), 2);
    for start in mains {
        let mut before = (0..start).filter(|&it| graph.rank(it) == graph.rank(start));
        assert!(before.all(|it| columns[it] < columns[start]));
    }
}

#[test]
fn concurrent_exchanges_share_a_column_and_a_broadcast_names_its_root() {
    let mpi = runtimes()[0];
    let job = Recording::of_job("exchanges".into(), |dir| mpi.launch(6, mpi.compile("view/exchanges.c", &[], dir)));
    for options in [&[][..], &["--no-fold"]] {
        let graph = Dataset::export(&job.trace, options);
        let (columns, mut firsts) = (graph.columns(), BTreeMap::new());
        for node in graph.of_type("RECORD") {
            firsts.entry(graph.rank(node)).or_insert(columns[node]);
        }
        assert_eq!((firsts.len(), BTreeSet::from_iter(firsts.values()).len()), (5, 1), "{options:?}: {firsts:?}");
        let roots = graph.of_type("Bcast").into_iter().map(|node| number(&graph.own(node)["peer"]));
        assert_eq!(BTreeSet::from_iter(roots), [0, 1, 2].into(), "{options:?}");
    }
}
