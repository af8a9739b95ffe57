//! What a traced job leaves behind: files, warnings, and the parts of a report that tell of trouble.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Ran, Report, Trace, commtrace, repository, run};

/// The value for `LD_PRELOAD`.
pub fn library() -> String {
    run(commtrace().arg("lib")).succeeded().stdout.trim_end().to_owned()
}

/// The arguments that make a launcher start one rank of `program` with nothing but `LD_PRELOAD` and the directory.
pub fn preloaded(dir: &Path, program: &Path) -> [String; 4] {
    let settings = (format!("LD_PRELOAD={}", library()), format!("COMMTRACE_DIR={}", dir.display()));
    ["env".into(), settings.0, settings.1, program.display().to_string()]
}

/// The library's warnings.
pub fn warnings(ran: &Ran) -> Vec<&str> {
    ran.stderr.lines().filter(|line| line.starts_with("commtrace: warning:")).collect()
}

/// The library's files in `dir` with one of `extensions`, smallest first.
pub fn files(dir: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted)));
    paths.sort_by_cached_key(|path| path.metadata().map_or(0, |metadata| metadata.len()));
    paths
}

pub fn report_command(dirs: &[&Path]) -> Command {
    let mut command = commtrace();
    command.args(["report", "--json"]).args(dirs);
    command
}

#[track_caller]
pub fn read_report(command: &mut Command) -> Report {
    Report(serde_json::from_str(&run(command).succeeded().stdout).unwrap())
}

/// The report, unless there is nothing to read yet.
pub fn try_report(dir: &Path) -> Option<Report> {
    let ran = run(&mut report_command(&[dir]));
    (ran.code != 2).then(|| Report(serde_json::from_str(&ran.succeeded().stdout).unwrap()))
}

pub fn rows<'a>(report: &'a Report, table: &str) -> &'a [Value] {
    report.0[table].as_array().unwrap()
}

/// One field of each row of a table, as a JSON array.
pub fn column(report: &Report, table: &str, field: &str) -> Value {
    rows(report, table).iter().map(|row| row[field].clone()).collect()
}

pub fn notes_mention(report: &Report, text: &str) -> bool {
    rows(report, "notes").iter().any(|note| note.as_str().unwrap().contains(text))
}

/// The `file:line` of the first line that holds `code` in `tests/programs/SOURCE`.
pub fn site_of(source: &str, code: &str) -> String {
    let path = repository().join("tests/programs").join(source);
    let index = fs::read_to_string(&path).unwrap().lines().position(|line| line.contains(code)).unwrap();
    format!("{}:{}", path.file_name().unwrap().display(), index + 1)
}

/// The size of each message that has an arrow, in order. Fails if an arrow's two ends disagree on the size.
#[track_caller]
pub fn sizes_of_arrows(trace: &Trace) -> Vec<u64> {
    let query = "SELECT EXTRACT_ARG(send.arg_set_id, 'debug.bytes') AS sent,
            COALESCE(EXTRACT_ARG(receive.arg_set_id, 'debug.actual_bytes'),
                     EXTRACT_ARG(message.arg_set_id, 'debug.bytes')) AS arrived
        FROM flow JOIN slice send ON send.id = slice_out JOIN slice message ON message.id = slice_in
        JOIN slice receive ON receive.id = (SELECT id FROM ancestor_slice(message.id) WHERE category = 'mpi')
        WHERE message.category = 'message' ORDER BY sent";
    let arrows = trace.sql(&[], &[query]).remove(0);
    arrows.iter().for_each(|arrow| assert_eq!(arrow["sent"], arrow["arrived"], "an arrow joins the wrong calls"));
    arrows.iter().map(|arrow| arrow["sent"].as_u64().unwrap()).collect()
}
