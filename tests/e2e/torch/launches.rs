//! Ways to start a job besides torchrun on one host.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::json;

use super::{ENVIRONMENT, isolated, program, python};
use crate::harness::{
    Recording, Trace,
    cluster::{Cluster, NAMES},
    commtrace,
    evidence::{column, site_of},
    findings::Findings,
    manual::examples,
    namespace::words,
    run, scratch,
};

fn spawn(arguments: &[&str]) -> Command {
    isolated(Command::new(python()).arg(program("spawn.py")).args(arguments))
}

#[test]
fn only_the_workers_of_spawn_are_ranks() {
    let Recording { report, .. } = Recording::of_job("spawn".into(), |_| spawn(&[]));
    assert_eq!((report.number("/ranks"), report.function("all_reduce")), (2, (10, 120)));
    assert_eq!(column(&report, "attempts", "ranks"), json!([2]));
}

#[test]
fn the_exception_that_spawn_catches_is_the_cause() {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    assert_eq!(trace.record(&spawn(&["fault"])).code, 1);
    let findings = Findings::of(&trace.dir);
    assert_eq!((findings.kinds(), &findings.0["outcome"]), (vec!["missing_rank"], &json!("failed")));
    assert_eq!(findings.at("missing_rank", &site_of("torch/spawn.py", "# raise"))["culprits"], json!([1]));
}

fn write_script(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The script runs on a third host, as it does under `salloc`. Slurm's part is played by two scripts.
#[test]
fn the_recipe_for_several_nodes_works_as_written() {
    let dir = scratch();
    let (cluster, path) = (Cluster::new(dir.path()), |name: &str| dir.path().join(name));
    fs::write(path("hosts"), "127.0.0.1 localhost\n192.168.77.1 alpha\n192.168.77.2 beta\n").unwrap();
    for host in &cluster.hosts {
        host.run(&["mount", "--bind", path("hosts").to_str().unwrap(), "/etc/hosts"]);
    }
    let login = cluster.hosts[0].neighbour();
    login.run(&["hostname", "login"]);
    let [first, second] =
        cluster.hosts.each_ref().map(|it| format!(r#"nsenter -m -n -u -t {} env -C "$PWD" "$@""#, it.pid()));
    write_script(&path("srun"), &format!("shift 2\n{first} &\n{second} && wait $!"));
    write_script(&path("scontrol"), r#"[ "$1 $2" = "show hostnames" ] && echo "$3" | tr , '\n'"#);
    write_script(&path("torchrun"), &format!(r#"exec {} -m torch.distributed.run "$@""#, python().display()));
    fs::copy(program("plain.py"), path("train.py")).unwrap();

    let recipe = examples("recipes", "sh").into_iter().find(|it| it.contains("--rdzv-endpoint")).unwrap();
    let mut script = words(&["timeout", "--kill-after=10", "200", "env", "-C", dir.path().to_str().unwrap()]);
    let binaries = Path::new(commtrace().get_program()).parent().unwrap().to_owned();
    let search = format!("{}:{}:{}", dir.path().display(), binaries.display(), std::env::var("PATH").unwrap());
    script.args(["sh", "-ec", &recipe]).env("PATH", search).envs(ENVIRONMENT).env("GLOO_SOCKET_IFNAME", "wire");
    script.envs([("SLURM_JOB_ID", "77"), ("SLURM_NNODES", "2"), ("GPUS_PER_NODE", "1")]);
    let ran = run(&mut login.enter(script.env("SLURM_JOB_NODELIST", NAMES.join(",")))).succeeded();
    assert!(
        ran.stdout.starts_with(&"gradient 3.0\n".repeat(2)) && ran.stdout.contains("2 ranks on 2 hosts"),
        "{ran:?}"
    );
    let report = Trace::at(path("trace-77")).report();
    assert_eq!((&report.0["complete"], column(&report, "attempts", "job_id")), (&json!(true), json!(["77"])));
}
