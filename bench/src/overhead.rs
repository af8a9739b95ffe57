//! The time, disk and memory that tracing adds to a job under Open MPI.
//!
//! Each round runs the loop once untraced and once under each tool, so that a change in the machine's speed meets all
//! alike. A tool's cost is the median, over rounds, of its difference from that round's untraced run.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{bytes_under, median, output};

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    None,
    Floor,
    Commtrace,
    /// With the smallest size cap, so that nearly every chunk is read back and summed up.
    Capped,
    EzTrace,
}

const TOOLS: [Tool; 5] = [Tool::None, Tool::Floor, Tool::Commtrace, Tool::Capped, Tool::EzTrace];

/// A name, a program, its threads, and whether its calls vary.
const LOOPS: [(&str, &str, u32, bool); 5] = [
    ("calls repeat", "loop", 1, false),
    ("calls never repeat", "loop", 1, true),
    ("mpi_f08", "loop_f08", 1, false),
    ("two threads", "loop", 2, false),
    ("two threads, never repeat", "loop", 2, true),
];

struct Bench<'a> {
    commtrace: &'a Path,
    scratch: tempfile::TempDir,
}

struct Sample {
    nanos_per_call: f64,
    calls: f64,
    peak_kib: f64,
    trace_bytes: f64,
}

impl Bench<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn compile(&self, compiler: &str, source: &str, flags: &[&str], program: &str) -> Result<()> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(source);
        output(Command::new(compiler).args(["-O2", "-g"]).arg(source).args(flags).arg("-o").arg(self.path(program)))
            .map(drop)
    }

    /// Runs a job under a tool, and returns its output and its trace's size.
    fn job(&self, tool: Tool, ranks: u32, job: &[&str]) -> Result<(String, f64)> {
        let trace = self.path("trace");
        let _ = fs::remove_dir_all(&trace);
        fs::create_dir(&trace)?;
        let mut command = Command::new("timeout");
        command.args(["300", "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        command.args(["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "-n", &ranks.to_string()]);
        match tool {
            Tool::None => &mut command,
            Tool::Floor => command.arg("env").arg(format!("LD_PRELOAD={}", self.path("floor.so").display())),
            Tool::Commtrace => command.arg(self.commtrace).args(["exec", "-o", ".", "--"]),
            Tool::Capped => command.arg(self.commtrace).args(["exec", "--max-size", "1m", "-o", ".", "--"]),
            Tool::EzTrace => command.args(["eztrace", "-t", "openmpi"]),
        };
        Ok((output(command.args(job).current_dir(&trace))?, bytes_under(&trace)? as f64))
    }

    fn recorded_calls(&self) -> Result<f64> {
        let report = output(Command::new(self.commtrace).args(["report", "--json"]).arg(self.path("trace")))?;
        serde_json::from_str::<serde_json::Value>(&report)?["calls"].as_f64().context("the report has no calls")
    }

    fn sample(&self, tool: Tool, program: &str, threads: u32, varies: bool) -> Result<Sample> {
        let program = self.path(program).display().to_string();
        let (printed, trace_bytes) =
            self.job(tool, 1, &[&program, &threads.to_string(), &u8::from(varies).to_string()])?;
        let result =
            printed.lines().find_map(|line| line.strip_prefix("result ")).context("the loop printed no result")?;
        let numbers = result.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let sample = Sample { nanos_per_call: numbers[0], calls: numbers[1], peak_kib: numbers[2], trace_bytes };
        if matches!(tool, Tool::Commtrace | Tool::Capped) {
            ensure!(
                (sample.calls..sample.calls + 5.0).contains(&self.recorded_calls()?),
                "calls are missing from the trace"
            );
        }
        Ok(sample)
    }
}

pub fn run(commtrace: &Path, rounds: usize, only: &str) -> Result<()> {
    let bench = Bench { commtrace, scratch: tempfile::tempdir()? };
    bench.compile("mpicc.openmpi", "loop.c", &["-pthread"], "loop")?;
    bench.compile("mpicc.openmpi", "floor.c", &["-shared", "-fPIC"], "floor.so")?;
    bench.compile("mpifort.openmpi", "loop_f08.f90", &[], "loop_f08")?;

    println!(
        "| Loop | Untraced ns | Floor | commtrace | Past the cap | EZTrace | × floor | × EZTrace | Bytes per call | EZTrace's | MiB per thread |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    for (name, program, threads, varies) in LOOPS.into_iter().filter(|(name, ..)| name.contains(only)) {
        // EZTrace does not see the calls of mpi_f08.
        let tools = &TOOLS[..if program == "loop" { 5 } else { 4 }];
        let round = |_| tools.iter().map(|&tool| bench.sample(tool, program, threads, varies)).collect();
        let rounds: Vec<Vec<Sample>> = (0..rounds).map(round).collect::<Result<_>>()?;
        let over_rounds = |tool: Tool, value: &dyn Fn(&Sample, &Sample) -> f64| {
            tools
                .contains(&tool)
                .then(|| median(rounds.iter().map(|round| value(&round[tool as usize], &round[0])).collect()))
        };
        let added = |tool| over_rounds(tool, &|traced, untraced| traced.nanos_per_call - untraced.nanos_per_call);
        let ratio = |tool| Some(added(Tool::Commtrace)? / added(tool)?);
        let bytes = |tool| over_rounds(tool, &|traced, _| traced.trace_bytes / traced.calls);
        let memory = over_rounds(Tool::Commtrace, &|traced, untraced| {
            (traced.peak_kib - untraced.peak_kib) / 1024.0 / f64::from(threads)
        });
        let cells = [
            (over_rounds(Tool::None, &|untraced, _| untraced.nanos_per_call), 1),
            (added(Tool::Floor), 1),
            (added(Tool::Commtrace), 1),
            (added(Tool::Capped), 1),
            (added(Tool::EzTrace), 0),
            (ratio(Tool::Floor), 2),
            (ratio(Tool::EzTrace), 2),
            (bytes(Tool::Commtrace), 1),
            (bytes(Tool::EzTrace), 0),
            (memory.filter(|_| program == "loop"), 1),
        ];
        let cells = cells.map(|(value, decimals)| value.map_or("-".into(), |value| format!("{value:.decimals$}")));
        println!("| {name} | {} |", cells.join(" | "));
    }

    let melt = ["lmp", "-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none"];
    let (ours, calls) = (bench.job(Tool::Commtrace, 2, &melt)?.1, bench.recorded_calls()?);
    let theirs = bench.job(Tool::EzTrace, 2, &melt)?.1;
    println!("\nLAMMPS melt on 2 ranks, bytes per call: commtrace {:.1}, EZTrace {:.1}", ours / calls, theirs / calls);
    Ok(())
}
