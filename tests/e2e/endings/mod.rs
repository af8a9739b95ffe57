//! Every way in which a job ends, and what each output says of it.

mod crashes;
mod generated;
mod hangs;
mod healthy;
mod hosts;
mod outputs;
mod pulse;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};

use crate::harness::{
    Trace,
    background::{Background, signal, wait_for},
    commtrace,
    evidence::site_of,
    findings::Findings,
    run,
};

const ENDINGS: &str = "endings/endings.c";
const SECOND: u64 = 1_000_000_000;
const KILLING: [&str; 4] = ["--no-export", "--hang-timeout", "2500ms", "--kill-on-hang"];

/// The line that a scenario of `endings.c` marks.
fn site(mark: &str) -> String {
    site_of(ENDINGS, &format!("/* {mark} */"))
}

fn status(dir: &Path) -> Option<Value> {
    serde_json::from_str(&run(commtrace().args(["status", "--json"]).arg(dir)).stdout).ok()
}

fn text_of(verb: &str, dir: &Path) -> String {
    run(commtrace().arg(verb).arg(dir)).stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `launcher`, with `commtrace exec` before the program. Arguments added to it name the program.
fn with_exec(mut launcher: Command, ranks: usize, dir: &Path) -> Command {
    launcher.args(["-n", &ranks.to_string()]).arg(commtrace().get_program()).args(["exec", "-o"]).arg(dir).arg("--");
    launcher.envs(commtrace().get_envs().filter_map(|(name, value)| Some((name, value?))));
    launcher
}

/// Words before a program that keep its death from the launcher, which then leaves the others waiting, as `srun` does.
const HIDING_DEATH: [&str; 4] = ["sh", "-c", r#""$@" || exec sleep 100"#, "sh"];

/// What `check`, `status` and `report` must agree on.
#[derive(Debug)]
struct Expected<'a> {
    outcome: &'a str,
    /// The kind and the culprits of the one error, if there is one.
    error: Option<(&'a str, &'a [u32])>,
}

impl Expected<'_> {
    #[track_caller]
    fn assert(&self, dir: &Path, label: &str) -> Findings {
        let (findings, report) = (Findings::of(dir), Trace::at(dir).report().0);
        // Messages to a rank that leaves early may be lost besides.
        let is_its_doing = |it: &Value| self.error.is_some_and(|(_, culprits)| it["culprits"] == json!(culprits));
        let errors = findings.errors().filter(|it| it["kind"] != "unmatched_message" || !is_its_doing(it));
        let errors = Value::from_iter(errors.map(|it| json!([it["kind"], it["culprits"]])));
        let outcomes = [&findings.0["outcome"], &report["outcome"], &status(dir).unwrap()["outcome"]].map(Value::clone);
        let expected = Value::from_iter(self.error.map(|(kind, culprits)| json!([kind, culprits])));
        assert_eq!((outcomes, errors), ([self.outcome; 3].map(Value::from), expected), "{label}: {:#}", findings.0);
        let kind = report["findings"][0]["kind"].as_str().filter(|kind| ["hang", "failure"].contains(kind));
        let expected = [("hung", "hang"), ("failed", "failure")].into_iter().find(|it| it.0 == self.outcome);
        assert_eq!(kind, expected.map(|it| it.1), "{label}: {report:#}");
        findings
    }
}

/// A job that a test watches, and then kills as a batch system does.
struct Watched {
    launcher: Background,
    dir: PathBuf,
}

impl Watched {
    fn start(job: &mut Command, dir: &Path) -> Self {
        Self { launcher: Background::start(job), dir: dir.into() }
    }

    #[track_caller]
    fn wait_until(&mut self, what: &str, is_there: impl Fn(&Value) -> bool) -> Value {
        let dir = self.dir.clone();
        self.launcher.wait_for(what, || {
            std::thread::sleep(Duration::from_millis(150));
            status(&dir).filter(|it| it["missing_ranks"] == json!([]) && is_there(it))
        })
    }

    #[track_caller]
    fn wait_until_stalled(&mut self, seconds: u64) -> Value {
        self.wait_until("a standstill", |it| {
            let has_started = it["ranks"].as_array().unwrap().iter().all(|it| !it["call"].to_string().contains("Init"));
            has_started && it["stalled_ns"].as_u64() >= Some(seconds * SECOND)
        })
    }

    fn signal_ranks(&self, number: i32) {
        let status = status(&self.dir).unwrap();
        let running = status["ranks"].as_array().unwrap().iter().filter(|it| it["running"] == true);
        running.for_each(|it| signal(it["pid"].as_u64().unwrap() as u32, number));
    }

    fn kill(mut self) {
        self.signal_ranks(libc::SIGKILL);
        self.end();
    }

    /// Waits for the ranks to be gone. A launcher that does not follow them is ended.
    fn end(&mut self) {
        let is_gone = |it: &Value| it["ranks"].as_array().unwrap().iter().all(|it| it["running"] == false);
        wait_for("the ranks' end", || {
            std::thread::sleep(Duration::from_millis(100));
            status(&self.dir).filter(|it| it["missing_ranks"] == json!([]) && is_gone(it))
        });
        self.launcher.end_after(Duration::from_secs(2));
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        (std::thread::panicking() && status(&self.dir).is_some()).then(|| self.signal_ranks(libc::SIGKILL));
    }
}
