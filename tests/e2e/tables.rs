//! `export --format parquet`.

use std::{fs, path::Path, process::Command};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use serde_json::{Value, json};

use crate::harness::{
    assert_refused,
    assortment::{assortment, write_skewed},
    commtrace,
    evidence::read_report,
    namespace::Namespace,
    run, scratch,
    tables::{assert_tables_agree, documented_queries, duckdb},
};

const MS: u64 = 1_000_000;

fn export(dir: &Path) -> Command {
    let mut command = commtrace();
    command.args(["export", "--format", "parquet", "-o", "tables"]).current_dir(dir);
    command
}

/// Into `DIR/trace`: 4 ranks on 2 hosts take 20 steps of 10 ms. In each, rank r sends the next 1000 * (r + 1) bytes,
/// rank 2 does so 3 ms late, and rank 1 comes 2 ms late to an allreduce.
fn write_steps(dir: &Path) {
    fs::create_dir(dir.join("trace")).unwrap();
    for rank in 0..4 {
        let mut writer = RankWriter::create(&dir.join("trace"), rank, 4, Host { number: rank / 2, ..Host::default() });
        let (left, right) = ((rank + 3) % 4, (rank + 1) % 4);
        let message =
            |peer: u32, from| Message { comm: WORLD, peer: peer.into(), tag: 7, bytes: 1000 * u64::from(from + 1) };
        for start in (0..20).map(|step| (step * 10 + 1) * MS) {
            for sends in if rank == 2 { [false, true] } else { [true, false] } {
                writer.time = start + if sends && rank == 2 { 3 * MS } else { 1000 * u64::from(!sends) };
                writer.call_ns = 1000 + if !sends && rank == 3 { 3 * MS } else { 0 };
                match sends {
                    true => writer.send(message(right, rank)),
                    false => writer.recv(message(left, left), message(left, left)),
                }
            }
            writer.time = start + if rank == 1 { 6 * MS } else { 4 * MS };
            writer.call_ns = start + 6 * MS + 1000 - writer.time;
            writer.allreduce(WORLD, 8);
        }
        writer.finish();
    }
}

#[test]
fn counts_and_bytes_equal_the_reports() {
    let dir = scratch();
    for trace in assortment(dir.path()) {
        run(export(dir.path()).args(&trace)).succeeded();
        let report = read_report(commtrace().args(["report", "--json"]).args(&trace));
        assert_tables_agree(dir.path(), &report, &format!("{trace:?}"));
    }
}

#[test]
fn the_manuals_queries_find_what_the_job_was_made_to_do() {
    let dir = scratch();
    write_steps(dir.path());
    run(export(dir.path()).arg("trace")).succeeded();
    let queries = documented_queries();
    let answers = duckdb(dir.path(), &queries[1..].iter().map(String::as_str).collect::<Vec<_>>());
    let [lines, hosts, last, late, bandwidth] = answers.try_into().unwrap();
    let rounded = |cell: &Value| cell.as_f64().unwrap().round();

    assert_eq!((&lines[0][1], &lines[0][2], rounded(&lines[0][3])), (&json!("MPI_Allreduce"), &json!(80), 120.0));
    let [a, b] = ["host0", "host1"];
    assert_eq!(hosts, json!([[b, a, 20, 80_000], [b, b, 20, 60_000], [a, b, 20, 40_000], [a, a, 20, 20_000]]));
    assert_eq!((&last[0][0], &last[0][1], rounded(&last[0][2])), (&json!(1), &json!(20), 40.0));
    assert_eq!((&late[0][0], &late[0][1], rounded(&late[0][3])), (&json!(2), &json!(3), 60.0));
    assert_eq!(bandwidth, json!([[0.0, 1.0], [0.1, 1.0]]));
}

#[test]
fn the_manual_names_every_column_and_messages_join_to_their_calls() {
    let dir = scratch();
    write_steps(dir.path());
    run(export(dir.path()).arg("trace")).succeeded();
    let join = "SELECT function, count(*) FROM messages JOIN calls
        ON (rank, thread, begin_ns, calls.bytes) = (from_rank, send_thread, send_begin_ns, messages.bytes) GROUP BY ALL";
    let columns = "SELECT table_name, column_name FROM information_schema.columns";
    let meetings =
        "SELECT count(DISTINCT communicator), min(sequence), max(sequence), min(size), count(*) FROM collectives";
    let [joined, columns, meetings] = duckdb(dir.path(), &[join, columns, meetings]).try_into().unwrap();
    assert_eq!((joined, meetings), (json!([["MPI_Send", 80]]), json!([[1, 1, 20, 4, 80]])));
    for column in columns.as_array().unwrap() {
        let [table, name] = [0, 1].map(|cell| format!("`{}`", column[cell].as_str().unwrap()));
        let section = include_str!("../../docs/parquet.md").split("### ").find(|it| it.starts_with(&table));
        assert!(section.unwrap().contains(&name), "{name} of {table}");
    }
}

#[test]
fn ranks_and_a_window_can_be_chosen() {
    let dir = scratch();
    write_steps(dir.path());
    // Steps 5 to 9.
    run(export(dir.path()).args(["trace", "--ranks", "1", "--from", "49ms", "--to", "98.5ms"])).succeeded();
    let counts = ["calls", "messages", "collectives", "ranks"].map(|table| format!("(SELECT count(*) FROM {table})"));
    assert_eq!(duckdb(dir.path(), &[&format!("SELECT {}", counts.join(", "))]), [json!([[15, 10, 5, 1]])]);
}

#[test]
fn files_that_are_not_ours_are_never_replaced() {
    let dir = scratch();
    write_steps(dir.path());
    let [beside, among] = ["tables/notes.txt", "tables/calls/mine.csv"].map(|name| dir.path().join(name));
    run(export(dir.path()).arg("trace")).succeeded();
    fs::write(&beside, "").unwrap();
    run(export(dir.path()).arg("trace")).succeeded();
    fs::write(&among, "").unwrap();
    assert_refused(export(dir.path()).arg("trace"), "holds other files");
    assert!(beside.exists() && among.exists());
    assert_eq!(duckdb(dir.path(), &["SELECT count(*) FROM calls"]), [json!([[240]])]);
}

#[test]
fn a_full_disk_is_named_and_leaves_nothing_behind() {
    let (dir, namespace) = (scratch(), Namespace::new());
    write_skewed(&dir.path().join("trace"), 6, 50_000);
    let small = dir.path().join("tables");
    namespace.mount_tmpfs(&small, "size=64k");
    let mut export = commtrace();
    export.args(["export", "--format", "parquet", "-o"]).arg(&small).arg(dir.path().join("trace"));
    assert_refused(&mut namespace.enter(&export), "No space left");
    assert_eq!(run(&mut namespace.enter(Command::new("ls").arg("-A").arg(small))).succeeded().stdout, "");
}
