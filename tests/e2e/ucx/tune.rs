//! `commtrace tune`. No test depends on which protocol is faster, but for a choice that is absurd on any machine.

use std::{fs, process::Command};

use commtrace_synthetic::{Host, RankWriter};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Trace, assert_refused, commtrace, evidence::files, namespace::wrap, run, scratch, ucx};

/// A job that sent even 8 bytes by rendezvous, over TCP, which takes several trips for one.
fn record() -> TempDir {
    let dir = scratch();
    let mut job = ucx::job(&ucx::compile("sizes.c", &[], dir.path()));
    job.args(["plain:8"; 50]).args(["plain:1000", "plain:1010"]).envs([("UCX_TLS", "tcp"), ("UCX_RNDV_THRESH", "1")]);
    Trace::at(dir.path().join("trace")).record(job.env("UCX_LOG_FILE", dir.path().join("log.%p"))).succeeded();
    dir
}

fn tune(dir: &TempDir, options: &[&str]) -> Command {
    let mut command = commtrace();
    command.args(["tune", "--rounds", "9"]).arg(dir.path().join("trace")).args(options);
    command
}

#[test]
fn it_measures_the_jobs_sizes_on_its_transports_under_any_launcher() {
    let dir = record();
    let files = || dir.path().read_dir().unwrap().count();
    let before = files();
    let mut mpirun = ucx::open_mpi().launcher();
    mpirun.args(["--bind-to", "none", "-n", "2"]);
    let mut elsewhere = Command::new("unshare");
    elsewhere.args(["--map-root-user", "--uts", "sh", "-c", r#"hostname far && exec "$@""#, "sh"]);
    for (launcher, is_far) in [(None, false), (Some(mpirun), false), (Some(elsewhere), true)] {
        let mut command = tune(&dir, &["--json"]);
        if let Some(launcher) = &launcher {
            command = wrap(tune(&dir, &["--json", "--"]), launcher);
        }
        let advice: Value = serde_json::from_str(&run(&mut command).succeeded().stdout).unwrap();
        let sizes: Vec<_> =
            advice["sizes"].as_array().unwrap().iter().map(|row| json!([row["bytes"], row["count"]])).collect();
        assert_eq!(json!(sizes), json!([[8, 50], [1005, 2]]));
        assert_eq!((&advice["transports"], advice["hosts"][1] == "far"), (&json!(["tcp/lo"]), is_far));
        assert!(advice["version"].as_str().unwrap().starts_with(if ucx::is_new() { "1.22" } else { "1.13" }));
        assert_eq!(advice["settings"][0]["was"], "1");
        assert!(advice["sizes"][0]["eager_zcopy_ns"].as_f64().unwrap() > 0.0);
        assert_ne!(advice["rendezvous_crossover"], 8, "{advice}");
    }
    assert_eq!(files(), before, "the job's log file is no setting to take over");
    let text = run(&mut tune(&dir, &[])).succeeded().stdout;
    assert!(text.contains("Rendezvous beats eager") && text.contains("UCX_RNDV_SEND_NBR_THRESH  keep auto"), "{text}");
}

/// Which source wins is as in UCX's `ucs_config_parse_config_files` and `ucs_config_parser_fill_opts`.
#[test]
fn it_starts_from_the_settings_that_were_in_effect() {
    let (dir, home, elsewhere) = (scratch(), scratch(), scratch());
    let homes = "UCX_TLS=sm\nUCX_RNDV_THRESH=1\nUCX_RNDV_SEND_NBR_THRESH=4096\nUCX_TOKEN=hunter2\n";
    fs::write(home.path().join("ucx.conf"), homes).unwrap();
    let own = "\u{feff}UCX_TLS = tcp ; slow\r\n#UCX_TLS=sm\r\nUCX_RNDV_THRESH=2048\r\nUCX_TCP_TX_SEG_SIZE=4k\r\n";
    fs::write(dir.path().join("ucx.conf"), own).unwrap();
    // What the user has set since must not count.
    fs::write(elsewhere.path().join("ucx.conf"), "UCX_TLS=sm\nUCX_TCP_RX_SEG_SIZE=nonsense\n").unwrap();
    let program = ucx::compile("sizes.c", &[], dir.path());
    for (variables, expected) in [
        (&[("UCX_ZCOPY_THRESH", "300")][..], ["2048", "4096", "300"]),
        (
            &[("UCX_RNDV_THRESH", "100"), ("MODIFY", "RNDV_THRESH 555"), ("OWN_UCX_ZCOPY_THRESH", "777")],
            ["555", "4096", "777"],
        ),
    ] {
        let (mut job, trace) = (ucx::job(&program), Trace::at(dir.path().join("trace")));
        job.arg("plain:8").env("UCX_CONFIG_DIR", home.path()).envs(variables.iter().copied()).current_dir(&dir);
        run(&mut trace.command(&["--overwrite", "--no-export"], &job)).succeeded();
        let written = String::from_utf8_lossy(&fs::read(&files(&trace.dir, &["ctrace"])[0]).unwrap()).into_owned();
        assert!(written.contains("UCX_TCP_TX_SEG_SIZE") && !written.contains("hunter2"));

        let mut tune = commtrace();
        tune.args(["tune", "--rounds", "3", "--json"]).arg(&trace.dir).current_dir(&elsewhere);
        let advice: Value = serde_json::from_str(&run(&mut tune).succeeded().stdout).unwrap();
        assert_eq!([0, 1, 2].map(|index| advice["settings"][index]["was"].as_str().unwrap()), expected);
        assert_eq!(advice["transports"], json!(["tcp/lo"]));
    }
}

#[test]
fn what_cannot_be_measured_is_refused() {
    let without_ucx = scratch();
    RankWriter::create(without_ucx.path(), 0, 1, Host::default()).finish();
    assert_refused(commtrace().arg("tune").arg(without_ucx.path()), "nothing to tune");
    let dir = record();
    for (options, reason) in [
        (&["--library", "/no/libucp.so"][..], "cannot load /no/libucp.so"),
        (&["--library", "libm.so.6"], "the library has no ucp_"),
        (&["--", "/no/launcher"], "cannot start /no/launcher"),
        (&["--", "false"], "ended with no result"),
        (&["--", "env", "PMI_RANK=0", "PMI_SIZE=4"], "started 4 processes"),
    ] {
        let ran = run(&mut tune(&dir, options));
        assert!(
            ran.code == 2 && ran.stdout.is_empty() && ran.stderr.lines().last().unwrap().contains(reason),
            "{ran:?}"
        );
    }
}
