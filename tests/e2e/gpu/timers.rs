//! The faults of each version's timers. By default none harms the job, and with any setting no wrong time is shown.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::{FORCED, collectives};
use crate::harness::{
    Report, Timeline, Trace, compile_without_mpi,
    evidence::{notes_mention, rows},
    run, scratch,
    standin::{Library, includes, launch},
};

/// Two ranks of `steps.c` make a kernel for each letter.
#[derive(Clone, Copy)]
struct Script<'a> {
    letters: &'a str,
    version: &'a str,
    variables: &'a [(&'a str, &'a str)],
}

fn script<'a>(letters: &'a str, version: &'a str) -> Script<'a> {
    Script { letters, version, variables: &[] }
}

impl Script<'_> {
    fn job(&self, library: Library, dir: &Path) -> Command {
        let mut job = launch(&library.compile("steps.c", dir), 0..2);
        job.args(["script", "2"]).envs([("SCRIPT", self.letters), ("STANDIN_VERSION", self.version)]);
        job.envs(self.variables.iter().copied());
        job
    }

    /// For each letter: itself if all of its times are true, `!` if one is not, and `-` if it has none. `times` are the bytes
    /// and the nanoseconds of rank 0's operations.
    fn judge(&self, times: impl Iterator<Item = (u64, i64)>, dir: &Path) -> String {
        let pid = fs::read_to_string(dir.join("pid.0")).unwrap();
        let truth = fs::read_to_string(dir.join(format!("kernels.{pid}"))).unwrap();
        let truth: Vec<i64> = truth.lines().map(|line| line.parse().unwrap()).collect();
        let letters: Vec<_> = self.letters.chars().collect();
        let (mut found, mut replays) = (vec!['-'; letters.len()], (0..letters.len()).filter(|&at| letters[at] == 'r'));
        for (bytes, time_ns) in times {
            let place = (bytes % 8192 / 64 - 1) as usize;
            let place = if letters[place] == 'c' { replays.next().unwrap() } else { place };
            let kernel = letters[..place].iter().filter(|&&letter| letter != 'c').count();
            found[place] = if time_ns == truth[kernel] && found[place] != '!' { letters[place] } else { '!' };
        }
        String::from_iter(found)
    }

    /// What a plugin gets that believes the library.
    fn as_told(&self) -> String {
        let dir = scratch();
        let plugin = compile_without_mpi("gpu/witness.c", &[&includes()[2], "-shared", "-fPIC"], dir.path());
        let told = run(self.job(Library::Nccl, dir.path()).env("NCCL_PROFILER_PLUGIN", plugin)).succeeded().stdout;
        let pairs = told.lines().map(|line| line.split_once(' ').unwrap());
        self.judge(pairs.map(|(bytes, time)| (bytes.parse().unwrap(), time.parse().unwrap())), dir.path())
    }

    /// What the trace shows as `device`.
    fn traced(&self, settings: &[(&str, &str)]) -> (String, Report) {
        let dir = scratch();
        let (trace, mut job) = (Trace::at(dir.path().join("trace")), self.job(Library::Nccl, dir.path()));
        run(&mut trace.command(&["--no-export"], job.envs(settings.iter().copied()))).succeeded();
        assert_eq!(dir.path().join("slowed").exists(), self.version == "23102" && settings == [FORCED]);
        let report = trace.report();
        let timeline =
            (!report.0["per_rank"][0]["device_ns"].is_null()).then(|| Timeline::export(&trace, &["--ranks", "0"]));
        let kernels = timeline.iter().flat_map(|timeline| timeline.category("device"));
        (self.judge(kernels.map(|it| (it.number("bytes"), it.end - it.begin)), dir.path()), report)
    }

    /// By default it has no times, and the report says why and how to get them.
    #[track_caller]
    fn assert_untimed(&self, why: &str) -> Report {
        let (times, report) = self.traced(&[]);
        assert_eq!(times, "-".repeat(self.letters.len()));
        assert!(notes_mention(&report, why) && notes_mention(&report, "--gpu-detail kernels"), "{}", report.0["notes"]);
        assert_eq!(report.0["healthy"], false);
        report
    }
}

#[test]
fn a_mixture_of_experts_survives_2_27() {
    let (experts, dir) = (script("ama", "22705"), scratch());
    let report = experts.assert_untimed("NCCL 2.27.5 fails in a group of sends of mixed sizes");
    assert!(collectives(&report, "collective algorithm protocol channels").contains(&"allreduce NVLSTree LL 2".into()));

    let trace = Trace::at(dir.path().join("trace"));
    let forced = trace.record(experts.job(Library::Nccl, dir.path()).envs([FORCED]));
    assert!(forced.code == 3 && forced.stderr.contains("Proxy append mismatch"), "{}", forced.stderr);
}

#[test]
fn a_job_does_not_pay_for_the_timers_of_2_31() {
    script("aaa", "23102").assert_untimed("slow the collectives of NCCL 2.31.2");
    assert_eq!(script("aaa", "23102").traced(&[FORCED]).0, "aaa");
}

#[test]
fn a_graph_after_an_ordinary_call_gets_no_stale_times() {
    for (version, letters, told, shown) in
        [("22809", "acrrara", "a-rra!!", "a-rra--"), ("22705", "acara", "a-a!!", "a-a--")]
    {
        let graph = script(letters, version);
        assert_eq!([graph.as_told(), graph.traced(&[FORCED]).0], [told, shown], "{version}");
    }
    let report = script("acrrara", "23007").assert_untimed("NCCL 2.30.7 mixes them up");
    assert!(notes_mention(&report, "ran them at least 6 times"));
    assert_eq!(script("acrrara", "23207").traced(&[]).0, "a-rrara");
}

#[test]
fn a_broadcast_gives_no_later_kernel_the_time_of_another() {
    for (version, letters, told, shown) in
        [("23102", "abaa", "a-!!", "a---"), ("23203", "abaa", "a-!!", "a---"), ("23007", "abaBaa", "a-a-!!", "a-a---")]
    {
        let broadcast = script(letters, version);
        assert_eq!([broadcast.as_told(), broadcast.traced(&[FORCED]).0], [told, shown], "{version}");
        broadcast.assert_untimed("Timers are off");
    }
    let roots = script("abaBaa", "23207");
    assert_eq!([roots.as_told(), roots.traced(&[]).0], ["aba-!!", "aba---"]);
}

#[test]
fn a_send_to_self_gives_no_later_kernel_the_time_of_another() {
    let all_to_all = script("atab", "22809");
    assert_eq!([all_to_all.as_told(), all_to_all.traced(&[FORCED]).0], ["a!!!", "a---"]);
    all_to_all.assert_untimed("NCCL 2.28.9 mixes them up");
}

#[test]
fn a_late_proxy_thread_gives_no_kernel_the_time_of_a_later_one() {
    let letters = "a".repeat(110);
    let late = |version| Script { variables: &[("STANDIN_LATE_PROXY", "100")], ..script(&letters, version) };
    // The last 64 of the 100 are still in their slots.
    assert_eq!(late("22907").as_told(), "!".repeat(36) + &letters[36..]);
    for (version, settings) in [("22907", &[FORCED][..]), ("23207", &[])] {
        let (times, report) = late(version).traced(settings);
        assert_eq!(times, "-".repeat(36) + &letters[36..]);
        assert!(notes_mention(&report, "72 operations: NCCL's thread fell more than 64 kernels behind"));
    }
    late("22907").assert_untimed("Timers are off");
}

#[test]
fn the_operations_of_a_group_have_one_bandwidth() {
    for (letters, bytes) in [("g", 64 + 8256), ("m", 64 + 8256)] {
        let (times, report) = script(letters, "23207").traced(&[]);
        assert_eq!((&*times, rows(&report, "collectives").len()), (letters, 2));
        let kernel_ns: u64 = (0..2).map(|rank| report.number(&format!("/per_rank/{rank}/device_ns"))).sum();
        let expected = 2e9 * f64::from(bytes) / kernel_ns as f64;
        for row in rows(&report, "collectives") {
            assert!((row["algorithm_bandwidth"].as_f64().unwrap() / expected - 1.0).abs() < 0.02, "{expected} {row}");
            assert_eq!(row["grouped"], true);
        }
        assert!(notes_mention(&report, "have one bandwidth"));
    }
}

#[test]
fn symmetric_kernels_and_the_copy_engine_are_said_to_have_no_times() {
    let (times, report) = Script { variables: &[("STANDIN_SYMMETRIC", "1")], ..script("baeb", "23207") }.traced(&[]);
    assert_eq!(times, "b--b");
    assert!(notes_mention(&report, "for 4 operations") && notes_mention(&report, "symmetric kernels, copy-engine"));
}

#[test]
fn a_version_that_is_not_known_gets_no_timers() {
    script("aa", "23301").assert_untimed("not known to be safe in NCCL 2.33.1");
    assert_eq!(script("aa", "23301").traced(&[FORCED]).0, "aa");
    assert!(notes_mention(&script("aa", "22605").traced(&[FORCED]).1, "NCCL 2.26.5 has no timers"));
}

#[test]
fn rccl_gets_no_plugin_that_it_could_crash_with() {
    let crashing = Script { variables: &[("STANDIN_CRASHES_WITH_PLUGIN", "1")], ..script("aa", "23207") };
    let dir = scratch();
    let (trace, mut job) = (Trace::at(dir.path().join("trace")), crashing.job(Library::Rccl, dir.path()));
    trace.record(&job).succeeded();
    let report = trace.report();
    assert!(notes_mention(&report, "some builds of RCCL crash") && report.0["per_rank"][0]["device_ns"] == json!(null));
    let forced = Trace::at(dir.path().join("forced")).record(job.envs([FORCED, ("ROUND", "1")]));
    assert_eq!(forced.code, 128 + libc::SIGABRT);
}
