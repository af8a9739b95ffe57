//! Traces of many kinds, for what must hold of every trace.

use std::{ffi::OsString, fs, path::Path, process::Command};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};

use super::{
    Trace, repository, run,
    ucx::{open_mpi, use_ucx},
};

/// What names one attempt to a reading verb.
pub type Arguments = Vec<OsString>;

/// Hosts of 3 ranks have clocks that are off and drift. Each rank passes messages on, and they take turns at being late.
pub fn write_skewed(dir: &Path, ranks: u32, steps: u64) {
    fs::create_dir(dir).unwrap();
    for rank in 0..ranks {
        let number = rank / 3;
        let host = Host { number, offset_ns: i64::from(number % 7) * 400_000, drift: f64::from(number % 3) * 1e-5 };
        let mut writer = RankWriter::create(dir, rank, ranks, host);
        let message =
            |offset: u32, tag| Message { comm: WORLD, peer: ((rank + offset) % ranks).into(), tag, bytes: 64 };
        for step in 0..steps {
            let (start, tag) = (step * 100_000, step as i64 % 5);
            writer.time = start + if step % u64::from(ranks) == u64::from(rank) { 30_000 } else { 0 };
            writer.call_ns = 100;
            writer.send(message(1, tag));
            writer.call_ns = start + 40_000 - writer.time;
            writer.recv(message(ranks - 1, tag), message(ranks - 1, tag));
            writer.time += u64::from(rank % 4) * 5_000;
            writer.call_ns = start + 70_000 - writer.time;
            writer.allreduce(WORLD, 8);
        }
        writer.finish();
    }
}

/// Writes them under `dir`: the fixtures, which have kills, pauses, dropped data and GPUs; several hosts; and real jobs.
pub fn assortment(dir: &Path) -> Vec<Arguments> {
    let mut all = Vec::new();
    for (name, attempts) in [("version-1", 1), ("version-1.ctpack", 1), ("version-1-ucx", 4), ("version-1-gpu", 3)] {
        run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures").join(name)).arg(dir)).succeeded();
        all.extend((1..=attempts).map(|attempt| vec![dir.join(name).into(), format!("--attempt={attempt}").into()]));
    }
    for name in ["skewed", "incomplete"] {
        write_skewed(&dir.join(name), 14, 3000);
        all.push(vec![dir.join(name).into()]);
    }
    fs::remove_file(dir.join("incomplete/5.ctrace")).unwrap();

    let mpi = open_mpi();
    let mut melt = mpi.launch_packaged(4, "lmp");
    use_ucx(melt.args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).env("OMP_NUM_THREADS", "1"));
    let programs = [("collectives.c", 3), ("completions.c", 2), ("one_sided.c", 2), ("threads.c", 2)];
    let jobs = programs.map(|(name, ranks)| (name, mpi.launch(ranks, mpi.compile(&format!("mpi/{name}"), &[], dir))));
    for (name, mut job) in jobs.into_iter().chain([("melt", melt)]) {
        let trace = Trace::at(dir.join(format!("trace of {name}")));
        trace.record(job.current_dir(dir)).succeeded();
        all.push(vec![trace.dir.into()]);
    }
    all
}
