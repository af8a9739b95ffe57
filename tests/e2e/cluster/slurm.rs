//! Real Slurm, with Debian's Open MPI and MPICH.

use std::{fs, path::Path};

use serde_json::json;
use tempfile::TempDir;

use super::{STEPS, ask, assert_says, fields};
use crate::harness::{Mpi, Ran, commtrace, manual::examples, namespace::words, run, scratch, slurm::Slurm};

/// Each with the value of `--mpi` that fits it.
const RUNTIMES: [(Mpi, &str); 2] = [(Mpi::OpenMpi4, "pmix"), (Mpi::Mpich4, "pmi2")];
const HELPERS: &str = r#"
drain() { while squeue --noheader | grep -q .; do sleep 0.1; done; }
stepping() { until grep -qs 'step 50' "slurm-$1.out"; do sleep 0.1; done; }
"#;

/// A cluster, and a directory that has the program as `app` and as `other`.
struct Login {
    slurm: Slurm,
    dir: TempDir,
    plugin: &'static str,
}

impl Login {
    fn new((mpi, plugin): (Mpi, &'static str)) -> Self {
        let dir = scratch();
        let program = mpi.compile(STEPS, &[], dir.path());
        for name in ["app", "other"] {
            fs::hard_link(&program, dir.path().join(name)).unwrap();
        }
        Self { slurm: Slurm::start(), dir, plugin }
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Ran {
        let binaries = Path::new(commtrace().get_program()).parent().unwrap().display().to_string();
        let mut shell = words(&["sh", "-ec", &format!("{HELPERS}{script}")]);
        shell.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap())).current_dir(&self.dir);
        run(&mut self.slurm.login(shell.env("SLURM_MPI_TYPE", self.plugin).env("UCX_TLS", "sm,self,tcp"))).succeeded()
    }

    fn ask(&self, words: &str, trace: &str) -> serde_json::Value {
        ask(words, &self.dir.path().join(trace))
    }
}

#[test]
fn the_recipe_survives_a_requeue_and_scancel() {
    for login in RUNTIMES.map(Login::new) {
        let recipe = examples("recipes", "sh")[0].replace("./app", "./app endless");
        fs::write(login.dir.path().join("job.sh"), recipe).unwrap();
        login.shell(
            "submit() { sbatch --nodes 2 --ntasks-per-node 1 --time 30 --job-name 'my job' job.sh; }
            submit; stepping 1; scontrol requeue 1
            until squeue --noheader --states PENDING | grep -q .; do sleep 0.1; done
            sleep 2; scontrol update job=1 StartTime=now; drain
            submit; stepping 2; scancel 2; drain",
        );
        let report = login.ask("report", "trace-1");
        assert_eq!(json!([report["attempt"], report["outcome"], report["complete"]]), json!([2, "finished", true]));
        assert_eq!(
            fields(&report["attempts"], "job_id cluster name program step restarts requeued failed time_limit_ns"),
            json!([
                ["1", "test", "my job", "app", "0", 0, true, true, 1_800_000_000_000u64],
                ["1", "test", "my job", "app", "0", 1, false, false, 1_800_000_000_000u64]
            ])
        );
        let first = login.ask("report --restart 0", "trace-1");
        assert_eq!(first["outcome"], "killed");
        assert_says(&first["verdict"], "requeued");
        let jobs = login.ask("jobs", "");
        let mut jobs = fields(&jobs["jobs"], "job outcome attempts");
        jobs.as_array_mut().unwrap().sort_by_key(|it| it.to_string());
        assert_eq!(jobs, json!([["1", "finished", 2], ["2", "killed", 1]]));
    }
}

#[test]
fn steps_and_array_tasks_are_listed_and_chosen() {
    for login in RUNTIMES.map(Login::new) {
        let ran = login.shell(
            "salloc --nodes 2 commtrace run -o four -- sh -c 'for it in app other app other; do srun ./$it; done'
            commtrace run -o array -- sbatch --array 4,7 --ntasks 2 --wrap 'srun ./app'; drain",
        );
        for (step, program) in ["app", "other", "app", "other"].into_iter().enumerate() {
            let is_heading =
                |line: &&str| line.contains(&format!("{program}: 2 ranks")) && line.ends_with(&format!("job 1.{step}"));
            assert_eq!(ran.stderr.lines().filter(is_heading).count(), 1, "{}", ran.stderr);
        }
        assert!(
            ran.stderr.contains("the job is submitted, and will record") && !ran.stderr.contains("nothing"),
            "{ran:?}"
        );
        for (options, attempt) in [("report --job .1", 2), ("check --job 1.2", 3), ("status --program app", 3)] {
            assert_eq!(login.ask(options, "four")["attempt"], attempt, "{options}");
        }
        let refused = run(commtrace().args(["report", "--job", "9"]).arg(login.dir.path().join("four")));
        assert!(refused.code == 2 && refused.stderr.contains("other in 1.3"), "{refused:?}");
        for task in ["4", "7"] {
            let report = login.ask(&format!("report --job 2_{task}"), "array");
            let own = &report["attempts"][report["attempt"].as_u64().unwrap() as usize - 1];
            assert_eq!(
                json!([own["array_job"], own["array_task"], own["ranks"], report["complete"]]),
                json!(["2", task, 2, true])
            );
        }
    }
}

#[test]
fn run_inside_srun_makes_one_trace_and_one_summary() {
    for login in RUNTIMES.map(Login::new) {
        // The second task comes when the first has made its files.
        let ran = login.shell(
            r#"srun --nodes 2 sh -c '[ "$SLURM_PROCID" = 0 ] || sleep 1; exec commtrace run -o given -- ./app'
            srun --nodes 2 commtrace run -- ./app
            if srun --nodes 2 commtrace run -o given -- ./app; then exit 1; fi"#,
        );
        assert_eq!(ran.stderr.matches("app: 2 ranks").count(), 2, "{}", ran.stderr);
        assert!(
            !ran.stderr.contains("INCOMPLETE") && ran.stderr.matches("already holds").count() >= 1,
            "{}",
            ran.stderr
        );
        assert_eq!(
            fields(&login.ask("jobs", "")["jobs"], "ranks attempts outcome"),
            json!([[2, 1, "finished"], [2, 1, "finished"]])
        );
    }
}

#[test]
fn the_wrong_plugin_is_a_finding() {
    let login = Login::new((Mpi::Mpich4, "pmix"));
    login.shell("commtrace run -o wrong -- srun --ntasks 2 ./app; sbatch --ntasks 2 --wrap 'commtrace run -o alone -- ./app'; drain");
    let report = login.ask("report", "wrong");
    assert_eq!(json!([report["findings"][0]["kind"], report["healthy"]]), json!(["separate_worlds", false]));
    assert_says(&report["verdict"], "started 2 tasks");
    assert_says(&report["verdict"], "--mpi=pmi2");
    assert_eq!(
        fields(&login.ask("check", "wrong")["findings"], "kind severity"),
        json!([["separate_worlds", "warning"]])
    );
    assert_eq!(login.ask("report", "alone")["healthy"], true);
}

/// The shortest limit is a minute, so all jobs share it.
#[test]
fn jobs_end_at_their_time_limit() {
    let login = Login::new(RUNTIMES[0]);
    let built = scratch();
    fs::rename(RUNTIMES[1].0.compile(STEPS, &[], built.path()), login.dir.path().join("mpich")).unwrap();
    login.shell(
        r#"limited() { sbatch --time 1 --ntasks "$1" --wrap "srun --mpi=$2 commtrace exec -o $3 -- $4"; }
        limited 2 pmix open-mpi-hang './app hang'; limited 2 pmi2 mpich-hang './mpich hang'; limited 1 pmix busy './app endless'
        drain"#,
    );
    for (trace, outcome) in [("open-mpi-hang", "hung"), ("mpich-hang", "hung"), ("busy", "killed")] {
        let check = login.ask("check", trace);
        assert_eq!(
            json!([check["outcome"], check["attempts"][0]["time_limit_ns"]]),
            json!([outcome, 60_000_000_000u64])
        );
        assert_says(&check["verdict"], "at its time limit of 60.0 s");
        assert_eq!(fields(&check["findings"], "culprits"), if outcome == "hung" { json!([[[1]]]) } else { json!([]) });
    }
}
