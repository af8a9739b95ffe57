//! GROMACS with a rank of its own for the mesh, against its log.

use std::{fs, process::Command};

use serde_json::json;

use super::{kinds, verdict};
use crate::harness::{Mpi, Trace, evidence::rows, run, runtimes_with, scratch};

const TOPOLOGY: &str =
    "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spce.itp\"\n[ system ]\nwater\n[ molecules ]\n";
/// A long cut-off and a coarse mesh leave the mesh's rank little to do.
const SETTINGS: &str = "nsteps=100\ndt=0.001\ncoulombtype=PME\nrcoulomb=1.4\nrvdw=1.4\nfourierspacing=0.2\n";

#[test]
fn gromacs_has_an_idle_mesh_rank_and_is_busy_in_its_pair_kernel() {
    let (dir, mpi) = (scratch(), runtimes_with(Mpi::is_open_mpi)[0]);
    fs::write(dir.path().join("topol.top"), TOPOLOGY).unwrap();
    fs::write(dir.path().join("grompp.mdp"), SETTINGS).unwrap();
    for step in ["solvate -cs spc216.gro -box 4 4 4 -o conf.gro -p topol.top", "grompp -maxwarn 3"] {
        run(Command::new("gmx").args(step.split(' ')).current_dir(dir.path())).succeeded();
    }
    for (ranks, kind, pair_ranks) in [(2, "straggler", json!([0])), (3, "idle_role", json!([0, 1]))] {
        let (trace, mut job) = (Trace::at(dir.path().join(kind)), mpi.launch_packaged(ranks, "gmx_mpi"));
        trace
            .record(job.args("mdrun -npme 1 -ntomp 1 -notunepme -pin off -nobackup".split(' ')).current_dir(dir.path()))
            .succeeded();
        let (report, log) = (trace.report(), fs::read_to_string(dir.path().join("md.log")).unwrap());
        let roles = rows(&report, "roles");
        assert_eq!(
            [&roles[0]["ranks"], &roles[1]["ranks"], &roles[1]["function"]],
            [&pair_ranks, &json!([ranks - 1]), &json!("gmx_pmeonly")]
        );
        // GROMACS also computes the forces of step 0.
        assert!((100..=101).contains(&report.number("/steps/count")), "{}", report.0["steps"]);
        // Three ranks may also have to share two cores.
        let found = Vec::from_iter(kinds(&report).into_iter().filter(|&it| it != "shared_core"));
        assert!(found[0] == kind && !found.contains(&"blocked_sends"), "{}", report.0["findings"]);
        assert!(report.0["findings"].to_string().contains("which runs gmx_pmeonly, is idle"), "{}", verdict(&report));

        let share = |section: &str| -> f64 {
            let line = log.lines().find(|line| line.trim_start().starts_with(section)).unwrap();
            line.split_whitespace().last().unwrap().parse().unwrap()
        };
        assert!(share("Force  ") > 3.0 * share("PME mesh"), "{log}");
        let cause = rows(&report, "root_causes").iter().find(|it| it["reason"] == "computing").unwrap();
        assert!(cause["code"][0]["function"].as_str().unwrap().starts_with("nbnxm_kernel_"), "{cause:#}");
    }
}
