//! The share of a core that the library's own threads take in a process that makes no calls.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::output;

const SECONDS: &str = "30";
/// With the share of its time for which the job's thread runs.
const JOBS: [(&str, &str); 3] = [("computes", "1"), ("computes and sleeps", "0.1"), ("sleeps", "0")];
const STORAGES: [Option<&str>; 3] = [None, Some("local"), Some("network")];

pub fn run(commtrace: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (source, program) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/pulse.c"), scratch.path().join("pulse"));
    output(Command::new("mpicc.openmpi").arg("-O2").arg(source).arg("-o").arg(&program))?;
    println!("| The job's thread | Local disk | Network disk |\n|---|---|---|");
    for (name, share) in JOBS {
        let measure = |storage: Option<&str>| -> Result<f64> {
            let mut job = Command::new("timeout");
            job.args(["120", "mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "-n", "1"]);
            if let Some(storage) = storage {
                job.arg(commtrace)
                    .args(["exec", "--storage", storage, "-o"])
                    .arg(scratch.path().join(storage))
                    .arg("--");
            }
            job.envs([("OMPI_MCA_btl", "self"), ("OMPI_MCA_oob_tcp_if_include", "lo")]);
            Ok(100.0 * output(job.arg(&program).args([SECONDS, share]))?.trim().parse::<f64>()?)
        };
        let [untraced, local, network] = STORAGES.map(measure);
        let untraced = untraced?;
        println!("| {name} | {:.3}% | {:.3}% |", local? - untraced, network? - untraced);
    }
    Ok(())
}
