//! Runs the cases in `tests/cases/`, whose README describes them.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use commtrace_analyzer::{
    Job, Report, Trace, Window,
    check::{Check, Depth},
    graph::{Options, TaskGraph},
};
use commtrace_synthetic::Case;
use parquet::{file::reader::SerializedFileReader, record::Field};

/// A line's number, and what is wrong there.
type Failure = (usize, String);

const WHOLE_RUN: Window = Window::Between(None, None);
/// Of these a case expects only that some fact holds its text. Of the other topics it lists every fact.
const SEARCHED: [&str; 3] = ["message", "note", "coverage"];

fn name(kind: impl Into<&'static str>) -> &'static str {
    kind.into()
}

fn millis(ns: u64) -> String {
    format!("{}ms", ns as f64 / 1e6)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

fn graph(job: &Job, folds: bool) -> TaskGraph {
    let options = Options { folds, ..Options::default() };
    TaskGraph::of(job, &options, &|_, _| {}).unwrap()
}

/// For each rank, the `sequence` column of the Parquet export's collectives.
fn sequences(job: &Job) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    commtrace_analyzer::parquet::write(job, &|_| true, WHOLE_RUN, dir.path(), &|_, _| {}).unwrap();
    let mut rows = Vec::new();
    for file in fs::read_dir(dir.path().join("collectives")).unwrap() {
        for row in SerializedFileReader::new(File::open(file.unwrap().path()).unwrap()).unwrap() {
            let row = row.unwrap();
            rows.push(["rank", "begin_ns", "sequence"].map(|column| {
                match row.get_column_iter().find(|it| it.0 == column).unwrap().1 {
                    Field::Long(number) => Some(*number),
                    Field::Null => None,
                    other => panic!("{column} is {other}"),
                }
            }));
        }
    }
    rows.sort();
    let number = |row: &[Option<i64>; 3]| row[2].map_or("null".into(), |it| it.to_string());
    let of_rank = |rows: &[[Option<i64>; 3]]| format!("rank={} {}", rows[0][0].unwrap(), list(rows.iter().map(number)));
    rows.chunk_by(|a, b| a[0] == b[0]).map(of_rank).collect()
}

/// All that the analyzer says on a topic, in the words of an `expect` line.
fn facts(job: &Job, topic: &str) -> Option<Vec<String>> {
    let (check, report) = (|| Check::of(job, Depth::Everything, &|_, _| {}), || Report::of(job, &|_, _| {}));
    Some(match topic {
        "outcome" => vec![name(check().conclusion?.outcome).into()],
        "finding" => Vec::from_iter(
            check()
                .findings
                .iter()
                .map(|it| format!("{} culprits={} ranks={}", name(it.kind), list(&it.culprits), list(&it.ranks))),
        ),
        "message" => check().findings.into_iter().map(|it| it.message).collect(),
        "coverage" => Vec::from_iter(
            check()
                .coverage
                .iter()
                .map(|it| format!("{} checked={} skipped={}", name(it.kind), it.checked, it.skipped)),
        ),
        "wait" => Vec::from_iter(report().waits.iter().map(|it| {
            let (kind, cause, time) = (name(it.kind), list(it.caused_by), millis(it.time_ns));
            format!("{kind} rank={} cause={cause} time={time} in {} @ {}", it.rank, it.function, it.site)
        })),
        "cause" => Vec::from_iter(
            report().root_causes.iter().map(|it| format!("rank={} cost={} @ {}", it.rank, millis(it.cost_ns), it.site)),
        ),
        "note" => [check().notes, report().notes, graph(job, false).notes].concat(),
        "edge" => {
            let graph = graph(job, false).graph;
            let node = |id| format!("{}:{}", graph.rank_of(id).0, graph.node(id).label.task);
            let crossing = graph.edges.iter().filter(|it| graph.rank_of(it.from) != graph.rank_of(it.to));
            crossing.map(|it| format!("{} -> {}", node(it.from), node(it.to))).collect()
        }
        "loop" => {
            let graph = graph(job, true).graph;
            let loops = (0..).zip(&graph.nodes).filter_map(|(id, node)| Some((id, node.starts_loop()?)));
            loops.map(|(id, it)| format!("rank={} count={}", graph.rank_of(id).0, list(it.count))).collect()
        }
        "sequence" => sequences(job),
        _ => return None,
    })
}

/// The line's topic, and its text. `no TOPIC` has none.
fn split(expectation: &str) -> (&str, Option<&str>) {
    match expectation.split_once(' ').unwrap_or((expectation, "")) {
        ("no", topic) => (topic, None),
        (topic, text) => (topic, Some(text)),
    }
}

fn run(case: &Case, dir: &Path) -> Vec<Failure> {
    if let Err(refusal) = case.write(dir) {
        return vec![refusal];
    }
    let job = Job::load(Trace::open(&[dir.into()]).unwrap(), None, &|_, _| {}).unwrap();
    let mut failures = Vec::new();
    for topic in BTreeSet::from_iter(case.expectations.iter().map(|(_, text)| split(text).0)) {
        let lines = case.expectations.iter().map(|(line, text)| (*line, split(text))).filter(|it| it.1.0 == topic);
        let lines = Vec::from_iter(lines.map(|(line, (_, text))| (line, text)));
        let Some(mut facts) = facts(&job, topic) else {
            failures.push((lines[0].0, format!("`{topic}` is nothing that a case can expect")));
            continue;
        };
        let (is_searched, all) = (SEARCHED.contains(&topic), facts.clone());
        for &(line, text) in &lines {
            let Some(text) = text else {
                failures.extend(
                    (!all.is_empty() && (is_searched || lines.len() > 1)).then(|| (line, format!("found {all:#?}"))),
                );
                continue;
            };
            // Whole words only, so that `culprits=1` is not met by `culprits=1,2`.
            let fits = |fact: &String| match is_searched {
                true => {
                    [" ", ".", ", ", ";", ":"].iter().any(|end| format!(" {fact} ").contains(&format!(" {text}{end}")))
                }
                false => format!("{fact} ").starts_with(&format!("{text} ")),
            };
            match facts.iter().position(fits).filter(|_| !text.is_empty()) {
                Some(index) if !is_searched => drop(facts.remove(index)),
                Some(_) => {}
                None if is_searched => failures.push((line, format!("no {topic} has `{text}`: {all:#?}"))),
                None => failures.push((line, format!("missing: {topic} {text}"))),
            }
        }
        let unexpected = facts.iter().filter(|_| !is_searched);
        failures.extend(unexpected.map(|fact| (lines[0].0, format!("unexpected: {topic} {fact}"))));
    }
    failures
}

/// Runs the cases whose file or name holds `filter`. Gives their number, and a line for each failure.
fn run_file(file: &str, text: &str, filter: &str, traces: &Path) -> (usize, Vec<String>) {
    let mut cases = Case::parse_all(file, text);
    cases.retain(|(case, _)| format!("{file} {}", case.name).contains(filter));
    let mut messages = Vec::new();
    for (case, refusal) in &cases {
        let failures = refusal.clone().map_or_else(
            || {
                let dir = traces.join(format!("{}-{}", file.trim_end_matches(".txt"), case.line));
                fs::create_dir(&dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
                catch_unwind(AssertUnwindSafe(|| run(case, &dir)))
                    .unwrap_or_else(|_| vec![(case.line, "panicked".into())])
            },
            |refusal| vec![refusal],
        );
        messages.extend(failures.iter().map(|(line, why)| format!("tests/cases/{file}:{line}: {}: {why}", case.name)));
    }
    (cases.len(), messages)
}

#[test]
fn every_case_holds() {
    let (filter, scratch) = (env::var("CASE").unwrap_or_default(), tempfile::tempdir().unwrap());
    let traces = env::var_os("CASE_TRACES").map_or(scratch.path().into(), PathBuf::from);
    fs::create_dir_all(&traces).unwrap();
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases")).unwrap();
    let (mut count, mut failures) = (0, Vec::new());
    for path in BTreeSet::from_iter(files.map(|file| file.unwrap().path())) {
        if path.extension().is_some_and(|it| it == "txt") {
            let (file, text) = (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
            let (cases, messages) = run_file(file, &text, &filter, &traces);
            count += cases;
            failures.extend(messages);
        }
    }
    println!("{count} cases");
    assert!(count > 0, "no case matches `{filter}`");
    assert!(failures.is_empty(), "\n{}\n", failures.join("\n"));
}

#[test]
fn a_wrong_case_fails_at_its_line_and_hides_no_other() {
    let wrong = [
        ("", 1, "expects nothing"),
        ("rank 0 sends\nexpect no wait", 3, "not understood"),
        ("rank 0 2 MPI_Barrier\nexpect no wait", 3, "not a time"),
        ("rank 0 2ms MPI_Sned\nexpect no wait", 3, "not in functions.rs"),
        ("rank 0 2ms MPI_Barrier tag=1\nexpect no wait", 3, "`tag` means nothing"),
        ("rank 0 2ms MPI_Send\nexpect no wait", 3, "`dest=` is missing"),
        ("rank 0 2ms MPI_Recv source=any\nexpect no wait", 3, "`actual_source=` is missing"),
        ("rank 0 2ms MPI_Wait request=a\nexpect no wait", 3, "has given `a`"),
        ("rank 0 0ms MPI_Barrier\nexpect no wait", 3, "still in its previous call"),
        ("rank 0 2ms..never MPI_Barrier\nexpect no wait", 3, "needs `job killed at`"),
        ("expect no wiat", 3, "nothing that a case can expect"),
        ("expect finding deadlock", 3, "missing: finding deadlock"),
        ("expect no outcome", 3, "unexpected: outcome finished"),
        ("expect note nonsense", 3, "no note has"),
        ("expect no coverage", 3, "found"),
    ];
    let case = |lines| format!("case wrong\nrank 0 1ms MPI_Barrier\n{lines}\n");
    for (lines, line, words) in wrong {
        let (_, failures) = run_file("a.txt", &case(lines).repeat(2), "", tempfile::tempdir().unwrap().path());
        let is_named =
            |it: &String| it.starts_with(&format!("tests/cases/a.txt:{line}: wrong: ")) && it.contains(words);
        assert!(failures.len() == 2 && is_named(&failures[0]), "{lines}: {failures:#?}");
    }
}
