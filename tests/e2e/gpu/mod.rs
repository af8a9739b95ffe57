//! NCCL, RCCL and HCCL. All but `real` and `recorded` run on the test double in `tests/standin`.

mod exchange;
mod launches;
mod plugin;
mod python;
mod real;
mod recorded;
mod timers;
mod timing;
mod versions;

use serde_json::Value;

use crate::harness::{
    Recording, Report,
    evidence::rows,
    run,
    standin::{Library, launch},
};

/// Asks for timers whatever the version.
const FORCED: (&str, &str) = ("COMMTRACE_GPU_DETAIL", "kernels");

/// Traces `steps.c` with these arguments, of which the second is the number of ranks.
#[track_caller]
fn steps(arguments: &str, variables: &[(&str, &str)]) -> Recording {
    Recording::of_job(format!("steps {arguments} {variables:?}"), |dir| {
        let arguments: Vec<_> = arguments.split(' ').collect();
        let mut job = launch(&Library::Nccl.compile("steps.c", dir), 0..arguments[1].parse().unwrap());
        job.args(arguments).envs(variables.iter().copied());
        job
    })
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Some fields of each row of `collectives`, as sorted lines.
fn collectives(report: &Report, fields: &str) -> Vec<String> {
    let line = |row: &Value| fields.split(' ').map(|field| plain(&row[field])).collect::<Vec<_>>().join(" ");
    let mut lines: Vec<_> = rows(report, "collectives").iter().map(line).collect();
    lines.sort();
    lines
}

/// Each communicator's world ranks, in its own order.
fn memberships(report: &Report) -> Vec<Vec<u64>> {
    let members = |communicator: &Value| {
        let mut ranks = communicator["ranks"].as_array().unwrap().clone();
        ranks.sort_by_key(|rank| rank["local_rank"].as_u64());
        ranks.iter().map(|rank| rank["rank"].as_u64().unwrap()).collect()
    };
    rows(report, "communicators").iter().map(members).collect()
}

fn text_report(dir: &std::path::Path) -> String {
    let text = run(crate::harness::commtrace().arg("report").arg(dir)).succeeded().stdout;
    println!("{text}");
    text
}
