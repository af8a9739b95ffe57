//! Parquet tables, as DuckDB reads them.

use std::{collections::BTreeMap, path::Path, process::Command};

use serde_json::{Value, json};

use super::{Report, evidence::rows, manual::examples, run, standin::tools};

const ASK: &str = "
import duckdb, json, sys
for query in sys.argv[1:]:
    answer = duckdb.sql(query)
    print(json.dumps(answer.fetchall() if answer is not None else None))";

/// The SQL in the manual, of which the first block makes a view of each table.
pub fn documented_queries() -> Vec<String> {
    examples("parquet", "sql")
}

/// Answers each query with its rows, from the tables in `DIR/tables`.
#[track_caller]
pub fn duckdb(dir: &Path, queries: &[&str]) -> Vec<Value> {
    let mut python = Command::new(tools().join("python/bin/python"));
    python.args(["-c", ASK, &documented_queries()[0]]).args(queries).current_dir(dir);
    run(&mut python).succeeded().stdout.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Some fields of a report's rows, sorted as `ORDER BY ALL` does.
fn project(rows: &[Value], fields: &[&str]) -> Value {
    let mut rows: Vec<Vec<_>> =
        rows.iter().map(|row| fields.iter().map(|&field| row[field].clone()).collect()).collect();
    rows.sort_by_key(|row| row.iter().map(|cell| (cell.as_u64(), cell.as_str().map(String::from))).collect::<Vec<_>>());
    json!(rows)
}

#[track_caller]
pub fn assert_tables_agree(dir: &Path, report: &Report, label: &str) {
    let found = duckdb(
        dir,
        &[
            "SELECT function, sum(calls), sum(bytes), sum(errors) FROM calls GROUP BY ALL ORDER BY ALL",
            "SELECT site, function, sum(calls), sum(bytes) FROM calls WHERE NOT is_inner GROUP BY ALL ORDER BY ALL",
            "SELECT rank, host, pid, ending FROM ranks ORDER BY ALL",
            &format!("SELECT count_if(is_complete) = {} FROM ranks", report.number("/ranks")),
            "SELECT layer, from_rank, to_rank, count(*), sum(bytes) FROM messages GROUP BY ALL ORDER BY ALL",
        ],
    );
    assert_eq!(found[0], project(rows(report, "functions"), &["name", "calls", "bytes", "errors"]), "{label}");
    assert_eq!(found[1], project(rows(report, "sites"), &["site", "function", "calls", "bytes"]), "{label}");
    assert_eq!(found[2], project(rows(report, "per_rank"), &["rank", "host", "pid", "ending"]), "{label}");
    assert_eq!(found[3][0][0], report.0["complete"], "{label}");

    let mut pairs = BTreeMap::<_, Vec<[u64; 4]>>::new();
    for row in found[4].as_array().unwrap() {
        pairs.entry(row[0].as_str().unwrap()).or_default().push([1, 2, 3, 4].map(|cell| row[cell].as_u64().unwrap()));
    }
    for (layer, messages) in report.0["messages"].as_object().unwrap() {
        let (found, mut reported) = (pairs.remove(layer.as_str()).unwrap_or_default(), report.pairs_of(layer));
        let count = |pairs: &[[u64; 4]]| pairs.iter().map(|pair| pair[2]).sum::<u64>();
        assert_eq!(messages["matched"], count(&found), "{label}: {layer}");
        // The report's pairs also have the messages that were not matched.
        if messages["matched"] == count(&reported) {
            reported.sort();
            assert_eq!(found, reported, "{label}: {layer}");
        }
    }
    assert!(pairs.is_empty(), "{label}: {pairs:?}");
}
