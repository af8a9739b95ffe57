//! The variables of the batch systems that cannot be run here, as their manuals give them.

use serde_json::json;

use super::{ask, fields};
use crate::harness::{Trace, runtimes, scratch};

#[test]
fn each_system_names_its_job() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let ring = mpi.compile("launch/ring.c", &[], dir.path());
    let cases = [
        (
            "PBS_JOBID=81[3].head.example PBS_JOBNAME=melt PBS_WALLTIME=600",
            json!(["pbs", "head.example", "81[3]", null, "81", "3", 0, "melt", 600_000_000_000u64]),
        ),
        (
            "LSB_JOBID=52 LSB_JOBINDEX=0 LSB_JOBNAME=melt LSB_EXEC_CLUSTER=west LSB_RESTART=Y",
            json!(["lsf", "west", "52", null, null, null, 1, "melt", null]),
        ),
        ("LSB_JOBID=52 LSB_JOBINDEX=6", json!(["lsf", null, "52", null, "52", "6", 0, null, null])),
        (
            "FLUX_ENCLOSING_ID=ƒ2a FLUX_JOB_ID=ƒ7b PBS_JOBID=1",
            json!(["flux", null, "ƒ2a", "ƒ7b", null, null, 0, null, null]),
        ),
        ("USER=someone", json!([null, null, null, null, null, null, null, null, null])),
    ];
    for (number, (variables, expected)) in cases.into_iter().enumerate() {
        let trace = Trace::at(dir.path().join(number.to_string()));
        trace.record(mpi.launch(2, "env").args(variables.split(' ')).arg(&ring)).succeeded();
        let names = "scheduler cluster job step array_job array_task restarts name time_limit_ns";
        assert_eq!(fields(&ask("report", &trace.dir)["attempts"], names), json!([expected]), "{variables}");
    }
}
