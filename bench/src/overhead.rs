//! The time, disk and memory that tracing adds to a job under Open MPI, and to UCX and NCCL.
//!
//! The loop runs untraced and under each tool, all alive at once. They take turns at batches of a few milliseconds, so
//! that a change in the machine's speed meets all alike. A tool's cost is the median, over rounds, of its difference
//! from that round's untraced batch.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{bytes_under, median, output, tools};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tool {
    None,
    Floor,
    Commtrace,
    /// With the smallest size cap, so that nearly every chunk is read back and summed up.
    Capped,
    EzTrace,
}

const TOOLS: [Tool; 5] = [Tool::None, Tool::Floor, Tool::Commtrace, Tool::Capped, Tool::EzTrace];

/// A process keeps its luck, with addresses and with the pages that it is given, so each is started several times.
const LAUNCHES: usize = 7;

/// A name, a program, its threads, and its argument.
const LOOPS: [(&str, &str, u32, &str); 14] = [
    ("calls repeat", "loop", 1, "0"),
    ("calls repeat, 20 frames down", "loop", 1, "0,20"),
    ("calls never repeat", "loop", 1, "1"),
    ("mpi_f08", "loop_f08", 1, "0"),
    ("two threads", "loop", 2, "0"),
    ("two threads, never repeat", "loop", 2, "1"),
    ("UCX send or receive", "ucx_loop", 1, "tags"),
    ("UCX put", "ucx_loop", 1, "put"),
    ("UCX idle progress", "ucx_loop", 1, "idle"),
    ("NCCL call", "nccl_loop", 1, "0"),
    ("NCCL call and plugin v5", "nccl_loop", 1, "5"),
    ("NCCL call and plugin v4", "nccl_loop", 1, "4"),
    ("NCCL call from Python, 3 frames down", "python_loop.py", 1, "3"),
    ("NCCL call from Python, 15 frames down", "python_loop.py", 1, "15"),
];

struct Bench<'a> {
    commtrace: &'a Path,
    scratch: tempfile::TempDir,
}

struct Sample {
    nanos_per_call: f64,
    calls: f64,
    peak_kib: f64,
}

/// A loop that waits for its turns.
struct Running {
    child: Child,
    printed: BufReader<ChildStdout>,
}

impl Running {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        Ok(Self { printed: BufReader::new(child.stdout.take().context("no stdout")?), child })
    }

    fn batch(&mut self) -> Result<Sample> {
        writeln!(self.child.stdin.as_ref().context("no stdin")?)?;
        let result = (&mut self.printed).lines().find_map(|line| Some(line.ok()?.strip_prefix("result ")?.to_owned()));
        let numbers = result
            .context("the loop printed no result")?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        Ok(Sample { nanos_per_call: numbers[0], calls: numbers[1], peak_kib: numbers[2] })
    }

    fn finish(mut self) -> Result<()> {
        ensure!(self.child.wait()?.success(), "the loop failed");
        Ok(())
    }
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

    fn compile_nccl_loops(&self) -> Result<()> {
        let own = Path::new(env!("CARGO_MANIFEST_DIR"));
        let header = tools()?.join("nccl/nvidia/nccl/include");
        let [header, standin, cuda] = [header, own.join("../tests/standin"), own.join("../tests/standin/cuda")]
            .map(|dir| format!("-I{}", dir.display()));
        let library = self.path("libnccl.so").display().to_string();
        self.compile("gcc", "null_nccl.c", &[&header, &standin, &cuda, "-shared", "-fPIC"], "libnccl.so")?;
        self.compile("gcc", "nccl_loop.c", &[&header, &cuda, &library], "nccl_loop")?;
        self.compile("gcc", "nccl_loop.c", &[&header, &cuda, &library, "-shared", "-fPIC"], "nccl_loop.so")?;
        Ok(fs::copy(own.join("programs/python_loop.py"), self.path("python_loop.py")).map(drop)?)
    }

    fn trace(&self, tool: Tool) -> PathBuf {
        self.path(&format!("{tool:?}"))
    }

    /// A job under a tool, in an empty directory for its trace.
    fn job(&self, tool: Tool, launcher: &[&str], job: &[&str]) -> Result<Command> {
        if !matches!(tool, Tool::None | Tool::Floor) {
            let _ = fs::remove_dir_all(self.trace(tool));
        }
        fs::create_dir_all(self.trace(tool))?;
        let mut command = Command::new("timeout");
        command.arg("300").args(launcher).current_dir(self.trace(tool));
        command.envs([
            ("UCX_TLS", "self"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_oob_tcp_if_include", "lo"),
            ("OMPI_MCA_ess_singleton_isolated", "1"),
        ]);
        match tool {
            Tool::None => &mut command,
            Tool::Floor => command.arg("env").arg(format!("LD_PRELOAD={}", self.path("floor.so").display())),
            Tool::Commtrace => command.arg(self.commtrace).args(["exec", "-o", ".", "--"]),
            Tool::Capped => command.arg(self.commtrace).args(["exec", "--max-size", "1m", "-o", ".", "--"]),
            Tool::EzTrace => command.args(["eztrace", "-t", "openmpi"]),
        };
        command.args(job);
        Ok(command)
    }

    fn recorded_calls(&self, tool: Tool) -> Result<f64> {
        let report = output(Command::new(self.commtrace).args(["report", "--json"]).arg(self.trace(tool)))?;
        serde_json::from_str::<serde_json::Value>(&report)?["calls"].as_f64().context("the report has no calls")
    }

    /// Each round's samples: in the order of `tools`, then the plain loop untraced and under the floor.
    fn alternate(
        &self,
        tools: &[Tool],
        rounds: usize,
        program: &str,
        threads: u32,
        argument: &str,
    ) -> Result<Vec<Vec<Sample>>> {
        let start = |tool, program, threads: u32, argument: &str| {
            // One thread stays on one core, since the cores may differ in speed.
            let launcher: &[&str] = if threads == 1 { &["taskset", "-c", "0"] } else { &[] };
            let job = [self.path(program).display().to_string(), threads.to_string(), argument.into()];
            Running::start(self.job(tool, launcher, &job.each_ref().map(String::as_str))?)
        };
        let plain = [Tool::None, Tool::Floor].into_iter().map(|tool| start(tool, "loop", 1, "0"));
        let mut loops = tools
            .iter()
            .map(|&tool| start(tool, program, threads, argument))
            .chain(plain)
            .collect::<Result<Vec<_>>>()?;
        let samples =
            (0..rounds).map(|_| loops.iter_mut().map(Running::batch).collect()).collect::<Result<Vec<Vec<_>>>>()?;
        loops.into_iter().try_for_each(Running::finish)?;
        let calls = samples[0][0].calls * rounds as f64;
        for tool in [Tool::Commtrace, Tool::Capped] {
            ensure!((calls..calls + 6.0).contains(&self.recorded_calls(tool)?), "calls are missing from the trace");
        }
        Ok(samples)
    }
}

pub fn run(commtrace: &Path, rounds: usize, only: &str) -> Result<()> {
    let bench = Bench { commtrace, scratch: tempfile::tempdir()? };
    bench.compile("mpicc.openmpi", "loop.c", &["-pthread"], "loop")?;
    bench.compile("mpicc.openmpi", "floor.c", &["-shared", "-fPIC"], "floor.so")?;
    bench.compile("gcc", "ucx_loop.c", &["-lucp", "-lucs"], "ucx_loop")?;
    bench.compile("mpifort.openmpi", "loop_f08.f90", &[], "loop_f08")?;
    bench.compile_nccl_loops()?;

    println!(
        "| Loop | Untraced | Floor | Floor in this loop | commtrace | Past the cap | EZTrace | × floor | × EZTrace \
         | Bytes per call | EZTrace's | MiB per thread |\n{}|",
        "|---".repeat(12)
    );
    for (name, program, threads, argument) in LOOPS.into_iter().filter(|(name, ..)| name.contains(only)) {
        // EZTrace does not see the calls of mpi_f08, UCX or NCCL.
        let tools = &TOOLS[..if program == "loop" { 5 } else { 4 }];
        let launches = (0..LAUNCHES).map(|_| bench.alternate(tools, rounds, program, threads, argument));
        let (batches, rounds) =
            (rounds as f64, launches.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<Vec<_>>());
        let over_rounds = |tool: Tool, value: &dyn Fn(&Sample, &Sample) -> f64| {
            tools
                .contains(&tool)
                .then(|| median(rounds.iter().map(|round| value(&round[tool as usize], &round[0])).collect()))
        };
        let added = |tool| over_rounds(tool, &|traced, untraced| traced.nanos_per_call - untraced.nanos_per_call);
        let floor = median(
            rounds
                .iter()
                .map(|round| round[tools.len() + 1].nanos_per_call - round[tools.len()].nanos_per_call)
                .collect(),
        );
        let ratio = |tool| Some(added(Tool::Commtrace)? / added(tool)?);
        let calls = rounds[0][0].calls * batches;
        let bytes = |tool| Some(bytes_under(&bench.trace(tool)).ok().filter(|_| tools.contains(&tool))? as f64 / calls);
        let memory = over_rounds(Tool::Commtrace, &|traced, untraced| {
            (traced.peak_kib - untraced.peak_kib) / 1024.0 / f64::from(threads)
        });
        let cells = [
            (over_rounds(Tool::None, &|untraced, _| untraced.nanos_per_call), 1),
            (Some(floor), 1),
            (added(Tool::Floor).filter(|_| program.starts_with("loop")), 1),
            (added(Tool::Commtrace), 1),
            (added(Tool::Capped), 1),
            (added(Tool::EzTrace), 0),
            (added(Tool::Commtrace).map(|added| added / floor), 2),
            (ratio(Tool::EzTrace), 2),
            (bytes(Tool::Commtrace).filter(|_| calls > 0.0), 1),
            (bytes(Tool::EzTrace), 0),
            (memory.filter(|_| program == "loop"), 1),
        ];
        let cells = cells.map(|(value, decimals)| value.map_or("-".into(), |value| format!("{value:.decimals$}")));
        println!("| {name} | {} |", cells.join(" | "));
    }

    let melt = ["lmp", "-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none"];
    let launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"];
    let bytes_of = |tool| {
        output(&mut bench.job(tool, &launcher, &melt)?).and_then(|_| Ok(bytes_under(&bench.trace(tool))? as f64))
    };
    let (ours, theirs, calls) =
        (bytes_of(Tool::Commtrace)?, bytes_of(Tool::EzTrace)?, bench.recorded_calls(Tool::Commtrace)?);
    println!("\nLAMMPS melt on 2 ranks, bytes per call: commtrace {:.1}, EZTrace {:.1}", ours / calls, theirs / calls);
    Ok(())
}
