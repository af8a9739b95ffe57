//! How close `predict` comes: to the run itself with nothing changed, and to real runs in which the change was made.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    applications::HPCC_SETTINGS,
    median, output,
    sampling::{MELT, ON_ONE_HOST},
};

const RUNS: usize = 7;
const HERE: &str = env!("CARGO_MANIFEST_DIR");
/// The first is the base. It is not 0, because the filter then passes packets on without its queue and its timer.
const DELAYS_MS: [&str; 4] = ["1", "2", "3", "5"];
const PASSES: u32 = 400;

struct Bench<'a> {
    commtrace: &'a Path,
    dir: &'a Path,
}

#[derive(Clone, Copy)]
enum Launch<'a> {
    Ranks(&'a str),
    /// With this delay between the two.
    Hosts(&'a str),
}

impl Bench<'_> {
    fn command(&self, launch: Launch) -> Command {
        let mut job = match launch {
            Launch::Ranks(_) => Command::new("timeout"),
            Launch::Hosts(_) => Command::new(format!("{HERE}/two-hosts")),
        };
        match launch {
            Launch::Ranks(ranks) => job
                .args(["300", "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", ranks])
                .envs(ON_ONE_HOST),
            Launch::Hosts(delay_ms) => job.arg(delay_ms).env("OMP_NUM_THREADS", "1"),
        };
        job.current_dir(self.dir);
        job
    }

    fn record(&self, trace: &str, launch: Launch, program: &str) -> Result<()> {
        let _ = fs::remove_dir_all(self.dir.join(trace));
        output(self.command(launch).arg(self.commtrace).args(["exec", "-o", trace, "--"]).args(program.split(' ')))?;
        Ok(())
    }

    /// In seconds: measured, replayed and predicted.
    fn predict(&self, trace: &str, options: &[&str]) -> Result<[f64; 3]> {
        let text =
            output(Command::new(self.commtrace).args(["predict", "--json"]).args(options).arg(self.dir.join(trace)))?;
        let found: Value = serde_json::from_str(&text)?;
        Ok(["measured_ns", "replayed_ns", "predicted_ns"].map(|key| found[key].as_f64().unwrap_or(f64::NAN) / 1e9))
    }

    fn unchanged(&self, name: &str, program: &str) -> Result<()> {
        let once = |_| self.record("run", Launch::Ranks("2"), program).and_then(|()| self.predict("run", &[]));
        let runs = (0..RUNS).map(once).collect::<Result<Vec<_>>>()?;
        print_row(name, runs.iter().map(|&[measured, replayed, _]| [measured, replayed, measured]));
        Ok(())
    }

    /// The two take turns, and each prediction is compared with the run that follows it.
    fn changed(&self, name: &str, before: (Launch, &str), after: (Launch, &str), options: &[&str]) -> Result<()> {
        let once = |_| {
            self.record("before", before.0, before.1)?;
            self.record("after", after.0, after.1)?;
            let [measured, _, predicted] = self.predict("before", options)?;
            Ok([measured, predicted, self.predict("after", &[])?[0]])
        };
        print_row(name, (0..RUNS).map(once).collect::<Result<Vec<_>>>()?.into_iter());
        Ok(())
    }

    /// The filter's delay is longer than it is told, so an untraced ping-pong measures it.
    fn latency_us(&self, delay_ms: &str) -> Result<f64> {
        let once = |_| {
            let text = output(self.command(Launch::Hosts(delay_ms)).args(["./ping_pong", &PASSES.to_string()]))?;
            let seconds: f64 = text.split_whitespace().last().context("no time")?.parse()?;
            Ok(seconds * 1e6 / f64::from(PASSES))
        };
        Ok(median((0..3).map(once).collect::<Result<_>>()?))
    }

    fn added_latency(&self) -> Result<()> {
        let (base_us, program) = (self.latency_us(DELAYS_MS[0])?, "lmp -log none -in in.melt");
        for delay_ms in &DELAYS_MS[1..] {
            let added = format!("+{:.0}us", self.latency_us(delay_ms)? - base_us);
            let [before, after] = [DELAYS_MS[0], delay_ms].map(|it| (Launch::Hosts(it), program));
            self.changed(&format!("LAMMPS on two hosts, `--latency {added}`"), before, after, &["--latency", &added])?;
        }
        Ok(())
    }
}

/// Each run has its own time, the prediction and the truth.
fn print_row(name: &str, runs: impl Iterator<Item = [f64; 3]> + Clone) {
    let [run, predicted, real] = [0, 1, 2].map(|column| median(runs.clone().map(|it| it[column]).collect()));
    let errors = Vec::from_iter(runs.map(|[_, predicted, real]| 100.0 * (predicted / real - 1.0)));
    let [least, most] = [f64::min, f64::max].map(|pick| errors.iter().copied().reduce(pick).unwrap_or_default());
    println!(
        "| {name} | {run:.3} | {predicted:.3} | {real:.3} | {:+.1}% | {least:+.1}% to {most:+.1}% |",
        median(errors)
    );
}

pub fn run(commtrace: &Path, only: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let bench = Bench { commtrace, dir: scratch.path() };
    for name in ["ping_pong", "stragglers"] {
        let source = format!("{HERE}/programs/{name}.c");
        output(Command::new("mpicc.openmpi").args(["-O2", "-g", &source, "-o", name]).current_dir(bench.dir))?;
    }
    fs::copy(MELT, bench.dir.join("in.melt"))?;
    fs::copy(format!("{HERE}/programs/in.slab"), bench.dir.join("in.slab"))?;
    fs::write(bench.dir.join("hpccinf.txt"), HPCC_SETTINGS.replace(' ', "\n"))?;

    let (two, four, slab) = (Launch::Ranks("2"), Launch::Ranks("4"), "lmp -log none -in in.slab");
    type Case<'a> = &'a dyn Fn(&str) -> Result<()>;
    let cases: [(&str, Case); 5] = [
        ("LAMMPS melt, unchanged", &|name| bench.unchanged(name, "lmp -log none -in in.melt")),
        ("HPCC, unchanged", &|name| bench.unchanged(name, "hpcc")),
        ("the slower of two stragglers, `--fix-rank`", &|name| {
            bench.changed(name, (four, "./stragglers 5 20 12 5"), (four, "./stragglers 5 5 12 5"), &["--fix-rank", "1"])
        }),
        ("LAMMPS with uneven atoms, `--balance`", &|name| {
            bench.changed(name, (two, slab), (two, &format!("{slab} -var balance 1")), &["--balance"])
        }),
        ("latency", &|_| bench.added_latency()),
    ];
    println!("| Case | Run, seconds | Predicted | Real | Median error | Range |\n|---|---|---|---|---|---|");
    cases.into_iter().filter(|case| case.0.contains(only)).try_for_each(|(name, case)| case(name))
}
