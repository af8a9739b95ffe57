//! What site mode costs processes that never communicate, and how fast `jobs` lists many summaries.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Result, ensure};

use crate::{median, output, workload};

const SUMMARIES: usize = 10_000;
const USERS: usize = 100;

/// The median seconds of the command without the library, and the medians of what it adds and of the ratio.
fn in_turns(command: impl Fn() -> Command, library: &str, site: &Path, rounds: usize) -> Result<[f64; 3]> {
    let seconds = |is_traced: bool| {
        let mut command = command();
        if is_traced {
            command.env("LD_PRELOAD", library).env("COMMTRACE_SITE_DIR", site.join("%u/%d/%j.%s"));
        }
        let start = Instant::now();
        ensure!(command.status()?.success(), "{command:?} failed");
        Ok(start.elapsed().as_secs_f64())
    };
    let round = |number: usize| {
        let is_traced_first = number.is_multiple_of(2);
        let [first, second] = [seconds(is_traced_first)?, seconds(!is_traced_first)?];
        Ok(if is_traced_first { [second, first] } else { [first, second] })
    };
    let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    let values: [fn(&[f64; 2]) -> f64; 3] = [|it| it[0], |it| it[1] - it[0], |it| it[1] / it[0]];
    Ok(values.map(|value| median(rounds.iter().map(value).collect())))
}

fn start_up(commtrace: &Path, dir: &Path) -> Result<()> {
    let library = output(Command::new(commtrace).arg("lib"))?;
    let [plain, added, _] = in_turns(|| Command::new("/bin/true"), library.trim_end(), dir, 2000)?;
    println!("/bin/true takes {:.2} ms, and {:.2} ms more in site mode", 1e3 * plain, 1e3 * added);
    // The cost is for each process, so it weighs more where files are small.
    for (programs, targets, rounds) in [
        ("programs", &["loop.o", "ucx_loop.o", "ping_pong", "pauses.o"][..], 30),
        ("../tests/programs", &["check/faults.o", "check/legal.o", "endings/endings.o"], 20),
    ] {
        let make = || {
            let (programs, mut make) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(programs), Command::new("make"));
            let flags = concat!("CFLAGS=-O2 -g -w -I", env!("CARGO_MANIFEST_DIR"), "/../include");
            make.args(["--silent", "--always-make", "CC=mpicc.openmpi", flags, "OUTPUT_OPTION=-o object.o"]);
            make.arg(format!("VPATH={}", programs.display())).args(targets).current_dir(dir);
            make
        };
        let [plain, _, ratio] = in_turns(make, library.trim_end(), dir, rounds)?;
        let (files, slower) = (targets.len(), 100.0 * (ratio - 1.0));
        println!("A build of {files} files takes {:.0} ms, and {slower:.1}% more", 1e3 * plain);
    }
    Ok(())
}

fn listing(commtrace: &Path, dir: &Path) -> Result<()> {
    let (original, site) = (dir.join("original"), dir.join("site"));
    fs::create_dir(&original)?;
    workload::write(&original, 16, 10_000);
    output(Command::new(commtrace).args(["prune", "--max-age", "0s", "--summary-age", "100y"]).arg(&original))?;
    for number in 0..SUMMARIES {
        let job = site.join(format!("{}/{}/{number}", number % USERS, number / 1000));
        fs::create_dir_all(&job)?;
        fs::copy(original.join("summary.cjob"), job.join("summary.cjob"))?;
    }
    let seconds = |label: &str| {
        let once = |_| {
            let start = Instant::now();
            let lines = output(Command::new(commtrace).arg("jobs").arg(&site))?.lines().count();
            ensure!(lines == SUMMARIES + 1, "jobs are missing");
            Ok(start.elapsed().as_secs_f64())
        };
        println!("jobs over {SUMMARIES} summaries{label}: {:.2} s", median((0..5).map(once).collect::<Result<_>>()?));
        anyhow::Ok(())
    };
    seconds("")?;
    if output(Command::new("id").arg("-u"))? == "0\n" {
        output(Command::new("chmod").arg("755").arg(dir))?;
        for user in 0..USERS {
            output(Command::new("chown").args(["-R", &(50_000 + user).to_string()]).arg(site.join(user.to_string())))?;
        }
        seconds(&format!(" of {USERS} users, as root"))?;
    }
    Ok(())
}

pub fn run(commtrace: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    start_up(commtrace, scratch.path())?;
    listing(commtrace, scratch.path())
}
