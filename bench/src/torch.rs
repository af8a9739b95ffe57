//! What tracing adds to a training step of PyTorch, and to one collective.
//!
//! Three jobs are alive at once, and take turns at short batches. Two of them are not traced, and the difference between
//! those shows how exact the figure is.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{median, output, tools};

const ROUNDS: usize = 40;
const WARM_UP: Duration = Duration::from_secs(11);
const TRACED: usize = 2;

/// A name, the arguments of `torch_loop.py`, each rank's cores, and the fewest collectives of one rank in a batch.
const LOOPS: [(&str, [&str; 2], &[&str], usize); 5] = [
    ("DDP step, 2 ranks that share both cores", ["512", "gloo"], &["0,1", "0,1"], 6),
    ("DDP step, 2 ranks with one core each", ["512", "gloo"], &["0", "1"], 6),
    ("DDP step, 1 rank", ["512", "gloo"], &["0"], 6),
    ("`all_reduce` on gloo, 1 rank", ["collective", "gloo"], &["0"], 1001),
    ("`all_reduce` on PyTorch's fake backend", ["collective", "fake"], &["0"], 1001),
];

struct Job(Vec<(Child, BufReader<ChildStdout>)>);

impl Job {
    fn start(commtrace: Option<&Path>, arguments: [&str; 2], cores: &[&str], dir: &Path) -> Result<Self> {
        let ranks = cores.len();
        std::fs::create_dir(dir)?;
        let start = |rank: usize| {
            let mut command = Command::new("timeout");
            command.args(["600", "taskset", "-c", cores[rank]]).current_dir(dir);
            if let Some(commtrace) = commtrace {
                command.arg(commtrace).args(["exec", "-o", "trace", "--"]);
            }
            command.arg(tools()?.join("torch/bin/python"));
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/programs/torch_loop.py")).args(arguments).arg("store");
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", ranks.to_string()).env("GLOO_SOCKET_IFNAME", "lo");
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let printed = BufReader::new(child.stdout.take().context("no stdout")?);
            Ok((child, printed))
        };
        (0..ranks).map(start).collect::<Result<_>>().map(Self)
    }

    /// Seconds for each step or collective.
    fn batch(&mut self) -> Result<f64> {
        for (child, _) in &self.0 {
            writeln!(child.stdin.as_ref().context("no stdin")?)?;
        }
        let times = self.0.iter_mut().map(|(_, printed)| Ok(printed.lines().next().context("it ended")??.parse()?));
        Ok(times.collect::<Result<Vec<f64>>>()?[0])
    }

    fn finish(mut self) -> Result<()> {
        self.0.iter_mut().for_each(|(child, _)| child.stdin = None);
        for (mut child, _) in self.0 {
            ensure!(child.wait()?.success(), "the job failed");
        }
        Ok(())
    }
}

/// Each round's times, for the three jobs.
fn launch(commtrace: &Path, arguments: [&str; 2], cores: &[&str], collectives: usize) -> Result<Vec<[f64; 3]>> {
    let scratch = tempfile::tempdir()?;
    let dir = |index: usize| scratch.path().join(index.to_string());
    let start = |index| Job::start((index == TRACED).then_some(commtrace), arguments, cores, &dir(index));
    let (mut jobs, mut rounds) = ([start(0)?, start(1)?, start(2)?], vec![[0.0; 3]; ROUNDS]);
    // A script is sampled more often at first, which a training job hardly notices.
    jobs[TRACED].batch()?;
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        jobs.iter_mut().try_for_each(|job| job.batch().map(drop))?;
    }
    for (first, round) in rounds.iter_mut().enumerate() {
        for index in (first..first + 3).map(|turn| turn % 3) {
            round[index] = jobs[index].batch()?;
        }
    }
    jobs.into_iter().try_for_each(Job::finish)?;
    let report = output(Command::new(commtrace).args(["report", "--json"]).arg(dir(TRACED).join("trace")))?;
    let report = serde_json::from_str::<serde_json::Value>(&report)?;
    let row = report["functions"].as_array().into_iter().flatten().find(|it| it["name"] == "all_reduce");
    ensure!(
        row.is_some_and(|it| it["calls"].as_u64() >= Some((cores.len() * collectives * ROUNDS) as u64)),
        "calls are missing from the trace"
    );
    Ok(rounds)
}

pub fn run(commtrace: &Path, launches: usize, only: &str) -> Result<()> {
    println!("| | Untraced, µs | Added, µs | Slower | An untraced twin |\n|---|---|---|---|---|");
    for (name, arguments, cores, collectives) in LOOPS.into_iter().filter(|it| it.0.contains(only)) {
        let launches = (0..launches).map(|_| launch(commtrace, arguments, cores, collectives));
        let rounds = launches.collect::<Result<Vec<_>>>()?.concat();
        let over_rounds = |value: fn(&[f64; 3]) -> f64| median(rounds.iter().map(value).collect());
        println!(
            "| {name} | {:.1} | {:.2} | {:.2}% | {:.2}% |",
            over_rounds(|it| 1e6 * it[0]),
            over_rounds(|it| 1e6 * (it[TRACED] - it[0])),
            over_rounds(|it| 100.0 * (it[TRACED] / it[0] - 1.0)),
            over_rounds(|it| 100.0 * (it[1] / it[0] - 1.0))
        );
    }
    Ok(())
}
