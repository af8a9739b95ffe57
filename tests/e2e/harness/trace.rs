//! Recording a job, and reading its trace through `report --json` and Perfetto.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Ran, commtrace, repository, run};

pub struct Trace {
    pub dir: PathBuf,
}

impl Trace {
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// `commtrace run OPTIONS -o DIR -- JOB`, with the job's environment and working directory.
    pub fn command(&self, options: &[&str], job: &Command) -> Command {
        let mut command = commtrace();
        command.arg("run").args(options).arg("-o").arg(&self.dir).arg("--");
        command.arg(job.get_program()).args(job.get_args());
        command.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if let Some(dir) = job.get_current_dir() {
            command.current_dir(dir);
        }
        command
    }

    /// Traces `job` with no summary or export.
    pub fn record(&self, job: &Command) -> Ran {
        run(&mut self.command(&["--no-export"], job))
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        let ran = run(commtrace().args(["report", "--json"]).arg(&self.dir)).succeeded();
        Report(serde_json::from_str(&ran.stdout).unwrap())
    }

    /// Exports with `options`, and answers each query with its rows.
    #[track_caller]
    pub fn sql(&self, options: &[&str], queries: &[&str]) -> Vec<Vec<Value>> {
        let file = self.dir.with_extension("pftrace");
        run(commtrace().args(["export", "--format", "perfetto", "-o"]).arg(&file).args(options).arg(&self.dir))
            .succeeded();
        perfetto_sql(&file, queries)
    }
}

/// Answers each query with its rows. Fails if Perfetto counts any import problem.
#[track_caller]
pub fn perfetto_sql(file: &Path, queries: &[&str]) -> Vec<Vec<Value>> {
    let tool = repository().join("tests/tools/perfetto-oracle/perfetto-sql");
    // Node would read all of these certificates at each start.
    let ran = run(Command::new(tool).arg(file).args(queries).env_remove("NODE_EXTRA_CA_CERTS")).succeeded();
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The output of `report --json`.
#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    /// The number at a JSON pointer such as `/messages/mpi/matched`.
    #[track_caller]
    pub fn number(&self, pointer: &str) -> u64 {
        self.0.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("no {pointer} in {}", self.0))
    }

    /// Waiting never exceeds the time in calls, root causes cost all of it, and the critical path is as long as the run.
    #[track_caller]
    pub fn assert_waits_add_up(&self, label: &str) {
        let rows = |pointer| self.0.pointer(pointer).unwrap().as_array().unwrap().iter();
        let sum = |pointer, field| rows(pointer).map(|row| row[field].as_u64().unwrap()).sum::<u64>();
        assert_eq!(
            [sum("/waits", "time_ns"), sum("/root_causes", "cost_ns")],
            [self.number("/waiting_ns"); 2],
            "{label}"
        );
        for row in rows("/sites").chain(rows("/functions")) {
            // Each call's two times are rounded to nanoseconds.
            let [waiting, time, calls] = ["waiting_ns", "time_ns", "calls"].map(|field| row[field].as_u64().unwrap());
            assert!(waiting <= time + calls, "{label}: {row}");
        }
        let by_rank = rows("/critical_path/by_rank_ns").map(|time| time.as_u64().unwrap()).sum();
        let by_site = sum("/critical_path/by_site", "time_ns") + self.number("/critical_path/other_ns");
        assert_eq!([by_rank, by_site], [self.number("/critical_path/time_ns"); 2], "{label}");
        assert!(by_rank <= self.number("/duration_ns"), "{label}");
        assert_eq!(sum("/paths", "calls"), sum("/sites", "calls"), "{label}");
    }

    /// A function's calls and bytes over all ranks; zeros if it was never called.
    pub fn function(&self, name: &str) -> (u64, u64) {
        let row = self.0["functions"].as_array().unwrap().iter().find(|row| row["name"] == name);
        row.map_or((0, 0), |row| (row["calls"].as_u64().unwrap(), row["bytes"].as_u64().unwrap()))
    }

    /// Messages that were matched, sent but not received, received but not sent, and of unknown fate.
    pub fn matching(&self) -> [u64; 4] {
        ["matched", "unmatched_sends", "unmatched_receives", "unknown"]
            .map(|key| self.number(&format!("/messages/mpi/{key}")))
    }

    /// Each pair of ranks as from, to, messages and bytes.
    pub fn pairs(&self) -> Vec<[u64; 4]> {
        self.pairs_of("mpi")
    }

    pub fn pairs_of(&self, layer: &str) -> Vec<[u64; 4]> {
        let pairs = self.0["messages"][layer]["pairs"].as_array().unwrap();
        pairs.iter().map(|pair| ["from", "to", "count", "bytes"].map(|key| pair[key].as_u64().unwrap())).collect()
    }
}
