//! Whole programs under Open MPI: how much longer they take when traced, their worst pauses, and what their traces cost to
//! keep and to read. Runs that are compared take turns.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{
    median, output,
    reading::measure,
    sampling::{MELT, ON_ONE_HOST},
};

const RUNS: usize = 7;
/// For 1 x 2 ranks and a matrix of order 1,000. HPCC reads them by line number.
pub const HPCC_SETTINGS: &str = "- - - 8 1 1000 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0 ";

struct Bench<'a> {
    commtrace: &'a str,
    dir: &'a Path,
}

/// The median of each of several measurements.
fn in_turns<const N: usize>(measurements: [&dyn Fn() -> Result<f64>; N]) -> Result<[f64; N]> {
    let mut all = [const { Vec::new() }; N];
    for index in (0..N).cycle().take(RUNS * N) {
        all[index].push(measurements[index]()?);
    }
    Ok(all.map(median))
}

impl Bench<'_> {
    /// Its output and its seconds. With `options`, it is traced into `trace`.
    fn job(&self, ranks: &str, options: Option<&[&str]>, program: &[&str]) -> Result<(String, f64)> {
        let mut job = Command::new("timeout");
        job.args(["300", "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", ranks]);
        if let Some(options) = options {
            let _ = fs::remove_dir_all(self.dir.join("trace"));
            job.args([self.commtrace, "exec", "-o", "trace"]).args(options).arg("--");
        }
        measure(job.args(program).envs(ON_ONE_HOST).current_dir(self.dir)).map(|(text, seconds, _)| (text, seconds))
    }

    fn read(&self, words: &str) -> Result<(String, f64, f64)> {
        let mut command = Command::new(self.commtrace);
        measure(command.args(words.split(' ')).arg("trace").current_dir(self.dir).env("COMMTRACE_INDEX", "off"))
    }

    fn slowdowns(&self) -> Result<()> {
        println!("| On 2 ranks | Untraced, seconds | Traced | Ratio |\n|---|---|---|---|");
        let lammps = ["lmp", "-log", "none", "-in", "in.long"];
        for (name, program) in
            [("LAMMPS melt, 2,500 steps", &lammps[..]), ("HPCC", &["hpcc"]), ("ping-pong", &["./ping_pong"])]
        {
            let seconds = |options| {
                let (text, whole) = self.job("2", options, program)?;
                let own = text.split_once("Loop time of ").and_then(|it| it.1.split_whitespace().next()?.parse().ok());
                Ok(own.unwrap_or(whole))
            };
            let [untraced, traced] = in_turns([&|| seconds(None), &|| seconds(Some(&[]))])?;
            println!("| {name} | {untraced:.2} | {traced:.2} | {:.3} |", traced / untraced);
        }
        Ok(())
    }

    /// Of the ping-pong, which was traced last.
    fn reading(&self) -> Result<()> {
        self.job("2", None, &["eztrace", "-t", "openmpi", "./ping_pong"])?;
        let anchor = self.dir.join("ping_pong_trace/eztrace_log.otf2");
        let [ours, theirs] = in_turns([&|| Ok(self.read("report")?.1), &|| {
            Ok(measure(Command::new("otf2-print").arg("--silent").arg(&anchor))?.1)
        }])?;
        println!(
            "\nThe ping-pong's 4 million calls: report {ours:.2} s, otf2-print --silent on EZTrace's trace {theirs:.2} s"
        );

        let run = |options: &'static [&str]| {
            move || {
                let mut run = Command::new(self.commtrace);
                run.args(["run", "--overwrite", "-o", "trace"]).args(options).envs(ON_ONE_HOST).current_dir(self.dir);
                Ok(measure(run.args("-- timeout 300 mpirun.openmpi --allow-run-as-root -n 2 ./ping_pong".split(' ')))?
                    .1)
            }
        };
        let [whole, recording] = in_turns([&run(&[]), &run(&["--no-export"])])?;
        println!("run's summary, findings and timeline of it: {:.2} s", whole - recording);

        self.job("2", Some(&[]), &["./datatypes"])?;
        let seconds = ["report", "check", "export -o timeline"].map(|words| move || Ok(self.read(words)?.1));
        let [report, check, export] = in_turns([&seconds[0], &seconds[1], &seconds[2]])?;
        println!("100,000 datatypes: report {report:.2} s, check {check:.2} s, export {export:.2} s");
        Ok(())
    }

    /// The overhead loop makes 60,000 calls for each line that it is given, and then waits.
    fn reading_again(&self) -> Result<()> {
        let _ = fs::remove_dir_all(self.dir.join("trace"));
        let mut job = Command::new("timeout");
        job.args(["600", self.commtrace, "exec", "-o", "trace", "--", "./loop", "1", "0"]).current_dir(self.dir);
        let mut job = job.envs(ON_ONE_HOST).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, printed) = job.stdin.take().zip(job.stdout.take()).context("the loop has no pipes")?;
        let mut printed = BufReader::new(printed).lines();
        let mut report_after = |batches: usize, index: &str| {
            for _ in 0..batches {
                writeln!(input)?;
                printed.next().context("the loop has ended")??;
                // A real job takes its time, and its samples are written meanwhile.
                std::thread::sleep(Duration::from_millis(10));
            }
            let mut report = Command::new(self.commtrace);
            anyhow::Ok(measure(report.args(["report", "trace"]).env("COMMTRACE_INDEX", index).current_dir(self.dir))?.1)
        };
        let (whole, _) = (report_after(300, "off")?, report_after(0, "on")?);
        let again = median((0..RUNS).map(|_| report_after(10, "on")).collect::<Result<_>>()?);
        drop(input);
        println!("A running job of 18 million calls: report {whole:.2} s, and {again:.2} s after 600,000 more");
        Ok(job.wait().map(drop)?)
    }

    fn packs(&self) -> Result<()> {
        for (input, steps) in [(MELT, "250"), ("in.long", "2,500")] {
            self.job("2", Some(&[]), &["lmp", "-log", "none", "-in", input])?;
            let (report, pack) = (self.read("report --json")?.0, self.dir.join("trace.ctpack"));
            let calls = serde_json::from_str::<serde_json::Value>(&report)?["calls"].as_f64().context("no calls")?;
            self.read("pack")?;
            println!(
                "The pack of LAMMPS melt, {steps} steps: {:.2} bytes per call",
                pack.metadata()?.len() as f64 / calls
            );
            fs::remove_file(pack)?;
        }
        Ok(())
    }

    fn pauses(&self) -> Result<()> {
        println!("\n| One call, in microseconds | 99.99th percentile | Longest |\n|---|---|---|");
        let ways = [("untraced", None), ("traced", Some(&[][..])), ("past the cap", Some(&["--max-size", "1m"]))];
        let runs = ways.iter().cycle().take(RUNS * ways.len()).map(|it| Ok(self.job("1", it.1, &["./pauses"])?.0));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        for (index, (name, _)) in ways.iter().enumerate() {
            let own = || runs.iter().skip(index).step_by(ways.len());
            let figure = |at| median(own().filter_map(|it| it.split_whitespace().nth(at)?.parse().ok()).collect());
            println!("| {name} | {:.1} | {:.0} |", figure(0), figure(1));
        }
        Ok(())
    }
}

pub fn run(commtrace: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let bench = Bench { commtrace: commtrace.to_str().context("its path is no text")?, dir: scratch.path() };
    for name in ["ping_pong", "pauses", "datatypes", "loop"] {
        let source = format!("{}/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
        output(
            Command::new("mpicc.openmpi").args(["-O2", "-g", "-pthread", &source, "-o", name]).current_dir(bench.dir),
        )?;
    }
    fs::write(bench.dir.join("in.long"), fs::read_to_string(MELT)?.replace("250", "2500"))?;
    fs::write(bench.dir.join("hpccinf.txt"), HPCC_SETTINGS.replace(' ', "\n"))?;
    bench.slowdowns()?;
    bench.reading()?;
    bench.reading_again()?;
    bench.packs()?;
    bench.pauses()
}
