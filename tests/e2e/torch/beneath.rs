//! NCCL and MPI beneath a process group, through a backend of our own.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::{ENVIRONMENT, isolated, program, python, torchrun};
use crate::harness::{
    Mpi, Recording, Report,
    cache::compiled,
    evidence::{rows, site_of},
    run,
    standin::Library,
};

fn backend(mut compiler: Command, flags: &[String]) -> PathBuf {
    let ask = "import torch, sys; print(torch.__path__[0], sys.base_prefix, sep='\\n')";
    let answer = run(Command::new(python()).args(["-c", ask])).succeeded().stdout;
    let (package, prefix) = answer.trim_end().split_once('\n').unwrap();
    compiler.args(["-std=c++20", "-shared", "-fPIC"]).arg(program("backend.cpp")).args(flags);
    // conda-forge keeps the headers and libraries outside the package.
    for root in [package, prefix].map(Path::new) {
        compiler.arg("-I").arg(root.join("include")).arg("-L").arg(root.join("lib"));
    }
    compiled(compiler.args(["-ltorch_cpu", "-lc10"]), "backend.so")
}

/// Rank 0 waits 60 times for 40 ms.
fn assert_nested(report: &Report, inner: &str) {
    let counts = |name: &str| {
        let row = rows(report, "functions").iter().find(|it| it["name"] == name).unwrap();
        json!([row["calls"], row["inner_calls"]])
    };
    assert_eq!([counts("all_reduce"), counts(inner)], [json!([120, 0]), json!([120, 120])]);
    assert!((1_800_000_000..3_400_000_000).contains(&report.number("/waiting_ns")), "{}", report.0["waits"]);
    let cause = &rows(report, "root_causes")[0];
    assert_eq!(json!([cause["rank"], cause["site"]]), json!([1, site_of("torch/nested.py", "# sum")]));
    let task = json!({"name": "data_loader", "site": site_of("torch/nested.py", "# late")});
    assert_eq!(cause["code"][0]["task"], task, "{cause}");
}

#[test]
fn nccl_has_the_groups_name_and_the_waiting() {
    let library = backend(Command::new("g++"), &[Library::Nccl.flags(), vec!["-UNCCL".into()]].concat());
    let Recording { report, .. } = Recording::of_job("NCCL".into(), |_| {
        let mut job = torchrun(&python(), "nested.py");
        job.arg(library);
        job
    });
    assert_nested(&report, "ncclAllReduce");
    let communicator = rows(&report, "communicators").iter().find(|it| it["layer"] == "nccl").unwrap();
    assert_eq!(communicator["description"], "gradients");
    assert_eq!(report.0["waits"][0]["on_device"], true);
}

#[test]
fn mpi_is_an_inner_layer() {
    let library = backend(Mpi::OpenMpi4.compiler("mpicxx"), &["-DWITH_MPI".into()]);
    let Recording { report, .. } = Recording::of_job("MPI".into(), |_| {
        isolated(Mpi::OpenMpi4.launch(2, python()).arg(program("nested.py")).arg(library).envs(ENVIRONMENT))
    });
    assert_nested(&report, "MPI_Iallreduce");
}

#[test]
fn a_backend_that_blocks_while_it_posts_waits_there() {
    let library = backend(Mpi::OpenMpi4.compiler("mpicxx"), &["-DWITH_MPI".into()]);
    let Recording { report, .. } = Recording::of_job("MPI".into(), |_| {
        let mut job = Mpi::OpenMpi4.launch(2, python());
        isolated(job.arg(program("nested.py")).arg(library).envs(ENVIRONMENT).env("BLOCKS_IN_POST", "1"))
    });
    assert_nested(&report, "MPI_Iallreduce");
    assert_eq!(report.0["waits"][0]["function"], "all_reduce");
}
