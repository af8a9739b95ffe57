//! What samples and call paths cost LAMMPS, in time and in the size of its trace.
//!
//! Several processes of LAMMPS share one core, and take turns at a few steps. Two of them are not sampled, and the
//! difference between those shows how exact the figure is.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{bytes_under, median, output};

pub const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";
const LAUNCHES: usize = 12;
const ROUNDS: usize = 30;
const SETTINGS: [&str; 3] = ["off", "off", "on"];
pub const ON_ONE_HOST: [(&str, &str); 4] = [
    ("OMP_NUM_THREADS", "1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_ess_singleton_isolated", "1"),
];

struct Lammps {
    child: Child,
    printed: BufReader<ChildStdout>,
}

impl Lammps {
    fn start(commtrace: &Path, samples: &str, trace: &Path) -> Result<Self> {
        let mut command = Command::new("timeout");
        command.args(["300", "taskset", "-c", "0", "stdbuf", "-oL"]).arg(commtrace).envs(ON_ONE_HOST);
        command.args(["exec", "--samples", samples, "-o"]).arg(trace).args(["--", "lmp", "-log", "none"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut job = Self { printed: BufReader::new(child.stdout.take().context("no stdout")?), child };
        job.run(&fs::read_to_string(MELT)?.replace("250", "20")).map(|_| job)
    }

    /// The seconds that the input's run takes, by LAMMPS's own clock.
    fn run(&mut self, input: &str) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().context("no stdin")?, "{input}")?;
        let time = |line: String| line.strip_prefix("Loop time of ")?.split(' ').next()?.parse().ok();
        (&mut self.printed).lines().find_map(|line| time(line.ok()?)).context("LAMMPS printed no time")
    }

    /// The CPU time of all its threads but the first, in seconds.
    fn background_seconds(&self) -> Result<f64> {
        let pid = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.child.id()))?;
        let mut total = 0.0;
        for task in fs::read_dir(format!("/proc/{}/task", pid.trim()))? {
            let task = task?;
            if task.file_name() != pid.trim() {
                let times = fs::read_to_string(task.path().join("schedstat"))?;
                total += times.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9;
            }
        }
        Ok(total)
    }

    fn finish(mut self) -> Result<()> {
        drop(self.child.stdin.take());
        ensure!(self.child.wait()?.success(), "LAMMPS failed");
        Ok(())
    }
}

/// For each process, the median of its rounds over the first one's.
fn slowdowns(commtrace: &Path, first: usize) -> Result<[f64; 3]> {
    let scratch = tempfile::tempdir()?;
    let start = |index: usize| Lammps::start(commtrace, SETTINGS[index], &scratch.path().join(index.to_string()));
    let (mut jobs, mut times) = ([start(0)?, start(1)?, start(2)?], [const { Vec::new() }; 3]);
    for index in (first..).map(|turn| turn % 3).take(3 * ROUNDS) {
        times[index].push(jobs[index].run("run 20 post no")?);
    }
    jobs.into_iter().try_for_each(Lammps::finish)?;
    Ok(times.each_ref().map(|own| median(own.iter().zip(&times[0]).map(|(own, first)| own / first).collect())))
}

/// The share of a core that its other threads take in one long run. A process that takes turns sleeps, and is looked at more often.
fn background(commtrace: &Path, samples: &str) -> Result<f64> {
    let scratch = tempfile::tempdir()?;
    let mut job = Lammps::start(commtrace, samples, scratch.path())?;
    job.run("run 1000 post no")?;
    let before = job.background_seconds()?;
    let seconds = job.run("run 5000 post no")?;
    let share = (job.background_seconds()? - before) / seconds;
    job.finish().map(|()| share)
}

fn trace_bytes(commtrace: &Path, options: &[&str]) -> Result<f64> {
    let scratch = tempfile::tempdir()?;
    let mut job = Command::new("timeout");
    job.args(["300", "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]).envs(ON_ONE_HOST);
    job.arg(commtrace).arg("exec").args(options).arg("-o").arg(scratch.path());
    output(job.args(["--", "lmp", "-log", "none", "-in", MELT]))?;
    Ok(bytes_under(scratch.path())? as f64)
}

pub fn run(commtrace: &Path) -> Result<()> {
    let launches = (0..LAUNCHES).map(|first| slowdowns(commtrace, first)).collect::<Result<Vec<_>>>()?;
    println!("| LAMMPS melt | Slower than without samples | Other threads, of a core |\n|---|---|---|");
    for (name, index) in [("without samples", 1), ("with samples", 2)] {
        let (ratio, background) =
            (median(launches.iter().map(|it| it[index]).collect()), background(commtrace, SETTINGS[index])?);
        println!("| {name} | {:.2}% | {:.3}% |", 100.0 * (ratio - 1.0), 100.0 * background);
    }
    let size = |options| {
        Ok::<_, anyhow::Error>(median((0..5).map(|_| trace_bytes(commtrace, options)).collect::<Result<_>>()?))
    };
    let (with, without) = (size(&[])?, size(&["--samples", "off", "--call-paths", "off"])?);
    println!("\nOn 2 ranks, paths and samples make its trace {:.1}% larger.", 100.0 * (with / without - 1.0));
    Ok(())
}
