//! Other tools' datasets, bad ones, and where a dataset is written.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use commtrace_analyzer::{
    Job, Window,
    graph::{List, Options, TaskGraph},
};
use serde_json::{Value, json};

use crate::harness::{
    assert_refused, commtrace,
    dataset::{FILES, assert_valid, export_command, foreign, store, unpack},
    namespace::{Namespace, words, wrap},
    repository, run, scratch,
};

/// Ids are compared as strings.
#[track_caller]
fn assert_kept(given: &Value, written: &Value, at: &str) {
    match given {
        Value::Object(map) => {
            map.iter().for_each(|(key, value)| assert_kept(value, &written[key], &format!("{at}/{key}")))
        }
        Value::Array(list) => {
            assert_eq!(Some(list.len()), written.as_array().map(Vec::len), "{at}");
            list.iter()
                .enumerate()
                .for_each(|(index, value)| assert_kept(value, &written[index], &format!("{at}/{index}")));
        }
        _ => assert_eq!(given.to_string().replace('"', ""), written.to_string().replace('"', ""), "{at}"),
    }
}

#[test]
fn another_tools_dataset_loads_with_everything_that_it_says() {
    let (dir, files) = (scratch(), foreign());
    let (given, written) = (dir.path().join("all reduce"), dir.path().join("copy"));
    store(&files, &given);
    run(&mut export_command(&given, &written)).succeeded();
    assert_valid(std::slice::from_ref(&written));
    FILES[1..].iter().for_each(|&name| assert_kept(&files[name], &unpack(&written.join(name)), name));

    let graph = commtrace_analyzer::Dataset::read(&given).unwrap().graph;
    let batch = graph.nodes.iter().find(|node| node.label.task == "BATCH_REDUCE").unwrap();
    let sources = batch.slices.iter().filter(|slice| slice.list == List::SourceGroups);
    assert_eq!(
        sources.map(|it| (it.group, it.rank.0, it.offset)).collect::<Vec<_>>(),
        [(0, 0, 4096), (0, 1, 8192), (1, 1, 0)]
    );
    assert_eq!(
        (graph.nodes[1].starts_loop().unwrap().end, batch.in_loop, graph.nodes[5].notify),
        (4, Some(1), Some(7))
    );

    let mut without_columns = files;
    without_columns[FILES[2]]["node_layout"] = json!([]);
    store(&without_columns, &given);
    run(&mut export_command(&given, &written)).succeeded();
    assert_valid(&[written]);
    assert_refused(commtrace().arg("report").arg(&given), "is an Insight dataset, and this needs a trace");
}

#[test]
fn our_own_dataset_reads_back_as_the_same_graph() {
    let dir = scratch();
    for name in ["version-1", "version-1-ucx", "version-1-gpu"] {
        run(words(&["cp", "-r"]).arg(repository().join("tests/fixtures").join(name)).arg(dir.path())).succeeded();
        let trace = || commtrace_analyzer::Trace::open(&[dir.path().join(name)]).unwrap();
        for (attempt, folds) in (1..=trace().attempt_count()).flat_map(|attempt| [(attempt, true), (attempt, false)]) {
            let job = Job::load(trace(), Some(attempt), &|_, _| {}).unwrap();
            let options = Options {
                ranks: &|_| true,
                window: Window::Between(None, None),
                region: None,
                layer: None,
                folds,
                max_nodes: None,
                max_tasks: None,
                ..Default::default()
            };
            let mut dataset = commtrace_analyzer::Dataset::of(&job, TaskGraph::of(&job, &options, &|_, _| {}).unwrap());
            // Only the checks of a trace use these, so they are not written.
            for node in &mut dataset.graph.nodes {
                (std::sync::Arc::make_mut(&mut node.label).function, node.communicator) = (None, 0);
            }
            dataset.write(&dir.path().join("graph")).unwrap();
            let again = commtrace_analyzer::Dataset::read(&dir.path().join("graph")).unwrap();
            dataset.graph.nodes.iter().zip(&again.graph.nodes).for_each(|(node, again)| assert_eq!(node, again));
            assert!(again == dataset, "{name} {attempt} {folds}");
        }
    }
}

#[test]
fn a_bad_dataset_is_refused_with_its_file_and_its_fault() {
    let dir = scratch();
    let (given, written) = (dir.path().join("bad"), dir.path().join("copy"));
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let [manifest, graph, layout, issues] = FILES;
    for (file, pointer, value, fault) in [
        (manifest, "/op_param/rank_size", json!(0), "has no op_param.rank_size"),
        (graph, "/edges/0/src", json!(4), "has a cycle through node"),
        (graph, "/edges/0/dst", json!("gone"), "names node \"gone\", which it does not have"),
        (graph, "/nodes/0/lane_id", json!(9), "names lane 9, which it does not have"),
        (graph, "/nodes/2/ccu_trace/loop_start_node_id", json!(99), "names node 99"),
        (
            graph,
            "/nodes/2/ccu_trace/loop_start_node_id",
            json!(3),
            "puts node \"sum\" in a loop at node 3, which starts none",
        ),
        (graph, "/nodes/0/id", json!("3"), "has two nodes with the id 3"),
        (graph, "/nodes/0/id", json!(1.5), "is not as the format has it: invalid type: floating point"),
        (graph, "/lanes/1/rank_id", json!(2), "has a lane of rank 2"),
        (graph, "/nodes/0/vendor", deep.clone(), "nests more than 64 levels deep"),
        (graph, "", json!([1, 2]), "is not as the format has it"),
        (graph, "", json!({"lanes": [], "edges": []}), "is not as the format has it: missing field `nodes`"),
        (layout, "/node_layout/0/node_id", json!(77), "names node 77, which the graph does not have"),
        (issues, "/issues", deep, "nests more than 64"),
    ] {
        let mut files = foreign();
        *files[file].pointer_mut(pointer).unwrap() = value;
        store(&files, &given);
        assert_refused(&mut export_command(&given, &written), &format!("{file} {fault}"));
    }
    for file in FILES {
        store(&foreign(), &given);
        let (path, whole) = (given.join(file), fs::read(given.join(file)).unwrap());
        for length in [0, 10, whole.len() / 2, whole.len() - 1] {
            fs::write(&path, &whole[..length]).unwrap();
            assert_refused(&mut export_command(&given, &written), &format!("{file} is cut off"));
        }
        fs::File::create(&path).unwrap().set_len(3 << 30).unwrap();
        assert_refused(&mut export_command(&given, &written), &format!("{file} is larger than the limit"));
    }
    store(&foreign(), &given);
    // A list that claims four billion rows.
    fs::write(given.join(graph), b"\x81\xa5nodes\xdd\xff\xff\xff\xff").unwrap();
    assert_refused(&mut export_command(&given, &written), "graph.msgpack is cut off");
    assert!(!written.exists());
}

#[test]
fn a_failed_export_leaves_what_was_there() {
    let dir = scratch();
    let (trace, notes, small) = (dir.path().join("trace"), dir.path().join("notes"), dir.path().join("small"));
    run(words(&["cp", "-r"]).arg(repository().join("tests/fixtures/version-1")).arg(&trace)).succeeded();
    fs::create_dir(&notes).unwrap();
    fs::write(notes.join("manifest.json"), "mine").unwrap();
    assert_refused(&mut export_command(&trace, &notes), "holds other files");
    assert_refused(&mut export_command(&trace, &notes.join("manifest.json")), "cannot write");
    assert_refused(
        commtrace().args(["export", "--no-fold", "-o"]).arg(&small).arg(&trace),
        "--no-fold needs --format insight",
    );
    assert_eq!(fs::read_to_string(notes.join("manifest.json")).unwrap(), "mine");

    let namespace = Namespace::new();
    namespace.mount_tmpfs(&small, "size=64k");
    let listing =
        || run(&mut namespace.enter(words(&["find"]).arg(&small).args(["-printf", "%p %s\\n"]))).succeeded().stdout;
    let export = |options: &[&str]| {
        wrap(namespace.enter(&words(&["env"])), export_command(&trace, &small.join("graph")).args(options))
    };
    assert_refused(&mut export(&["--no-fold"]), "No space left");
    assert_eq!(listing().lines().count(), 1);
    run(&mut export(&[])).succeeded();
    let before = listing();
    assert_refused(&mut export(&["--no-fold"]), "No space left");
    assert_eq!(listing(), before);

    run(&mut export_command(&trace, &dir.path().join("graph"))).succeeded();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode();
    assert_eq!(mode(&dir.path().join("graph").join(FILES[1])), mode(&notes.join("manifest.json")));
}
