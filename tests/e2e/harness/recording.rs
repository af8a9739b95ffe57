//! A job that ran to its end under `commtrace run`, and the checks that every such trace must pass.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Mpi, Report, Slice, Timeline, Trace, evidence::rows, findings::Findings, repository, scratch};

/// A function's name, calls and bytes, over all ranks.
pub type Counts<'a> = (&'a str, u64, u64);

pub struct Recording {
    /// Says which build and runtime this is when a check fails.
    pub label: String,
    pub trace: Trace,
    pub report: Report,
    pub stdout: String,
    /// The job's working directory.
    pub dir: TempDir,
}

impl Recording {
    /// Traces the job that `prepare` returns, in an empty directory that `prepare` may fill.
    #[track_caller]
    pub fn of_job(label: String, prepare: impl FnOnce(&Path) -> Command) -> Self {
        println!("{label}");
        let dir = scratch();
        let trace = Trace::at(dir.path().join("trace"));
        let ran = trace.record(prepare(dir.path()).current_dir(dir.path())).succeeded();
        assert!(!ran.stderr.contains("commtrace: warning"), "{label}: {}", ran.stderr);
        let report = trace.report();
        assert_eq!(report.0["complete"], true, "{label}: {}", report.0["notes"]);
        assert_eq!(report.number("/undecoded_calls"), 0, "{label}");
        report.assert_waits_add_up(&label);
        // Some programs make calls that fail, on purpose.
        let has_failed_calls = rows(&report, "functions").iter().any(|row| row["errors"] != 0);
        let findings = Findings::of(&trace.dir);
        let is_meant = |kind: &serde_json::Value| {
            has_failed_calls
                && ["invalid_task", "invalid_argument", "failed_call", "truncation"].iter().any(|it| kind == it)
        };
        let has_threads = findings.0["notes"].to_string().contains("order between threads");
        assert!(
            findings.errors().all(|it| is_meant(&it["kind"])) && (findings.skipped() == 0 || has_threads),
            "{label}: {}",
            findings.0
        );
        super::dataset::assert_every_layer_exports(&trace, &report);
        super::otf2::export(&trace, &[]);
        Self { label, trace, report, stdout: ran.stdout, dir }
    }

    /// Builds and traces `tests/programs/mpi/SOURCE`, and checks the source line of every call.
    #[track_caller]
    pub fn of(mpi: Mpi, ranks: usize, source: &str, flags: &[&str]) -> Self {
        let recording = Self::of_job(format!("{source} {flags:?} on {mpi:?}"), |dir| {
            mpi.launch(ranks, mpi.compile(&format!("mpi/{source}"), flags, dir))
        });
        for (function, file, line) in recording.sites() {
            let text = fs::read_to_string(Self::source(&file)).unwrap_or_default();
            let text = text.lines().nth(line - 1).unwrap_or_default();
            // Macros in the programs add these endings.
            let stem = function.trim_end_matches("_c").trim_end_matches("_init");
            assert!(text.contains(stem), "{}: {function} is not at {file}:{line}", recording.label);
        }
        recording
    }

    pub fn source(name: &str) -> PathBuf {
        repository().join("tests/programs/mpi").join(name)
    }

    /// Each call site's function, file and line.
    #[track_caller]
    pub fn sites(&self) -> Vec<(String, String, usize)> {
        let mut sites = Vec::new();
        for row in self.report.0["sites"].as_array().unwrap() {
            let place = row["site"].as_str().unwrap().rsplit_once(':');
            let (file, line) = place.unwrap_or_else(|| panic!("{}: no source line in {row}", self.label));
            sites.push((row["function"].as_str().unwrap().to_owned(), file.to_owned(), line.parse().unwrap()));
        }
        sites
    }

    /// The trace holds these calls and no others, besides the polls that the program printed and each rank's `MPI_Init`
    /// and `MPI_Finalize`. Rows of one function add up.
    #[track_caller]
    pub fn assert_functions(&self, expected: &[Counts]) {
        let ranks = self.report.number("/ranks");
        self.assert_all_functions(&[expected, &[("MPI_Init", ranks, 0), ("MPI_Finalize", ranks, 0)]].concat());
    }

    /// As [`Self::assert_functions`], for a program that starts MPI in another way.
    #[track_caller]
    pub fn assert_all_functions(&self, expected: &[Counts]) {
        let polls = self.stdout.lines().filter_map(|line| line.strip_prefix("polled ")?.split_once(' '));
        let polls = polls.map(|(name, calls)| (name, calls.parse().unwrap(), 0));
        let mut totals = BTreeMap::<&str, (u64, u64)>::new();
        for (name, calls, bytes) in polls.chain(expected.iter().copied()) {
            let total = totals.entry(name).or_default();
            *total = (total.0 + calls, total.1 + bytes);
        }
        for row in
            self.report.0["functions"].as_array().unwrap().iter().filter(|row| row["calls"] != row["inner_calls"])
        {
            totals.entry(row["name"].as_str().unwrap()).or_default();
        }
        let wrong: Vec<_> = (totals.iter().filter(|&(name, &total)| self.report.function(name) != total))
            .map(|(name, total)| format!("{name}: calls and bytes are {:?}, not {total:?}", self.report.function(name)))
            .collect();
        assert!(wrong.is_empty(), "{}\n{}", self.label, wrong.join("\n"));
        assert_eq!(self.report.number("/calls"), totals.values().map(|total| total.0).sum::<u64>(), "{}", self.label);
    }

    /// The messages are these, as from, to, count and bytes, and all are matched.
    #[track_caller]
    pub fn assert_pairs(&self, expected: &[[u64; 4]]) {
        let mut pairs = self.report.pairs();
        pairs.sort();
        assert_eq!(pairs, expected, "{}", self.label);
        assert_eq!(self.report.matching(), [expected.iter().map(|pair| pair[2]).sum(), 0, 0, 0], "{}", self.label);
    }

    /// The whole trace in Perfetto, with an arrow for each matched message and nothing left open.
    #[track_caller]
    pub fn timeline(&self) -> Timeline {
        let timeline = Timeline::export(&self.trace, &[]);
        assert_eq!(timeline.arrows.len() as u64, self.report.matching()[0], "{}", self.label);
        // Nobody sees the end of a request that was freed while live, as runtimes do with their own.
        let frees = self.report.function("MPI_Request_free").0 > 0;
        let unfinished = |slice: &Slice| {
            slice.arg("unfinished").is_some()
                && !(frees && slice.category == "request")
                && slice.category != "ucx_request"
        };
        let open = timeline.slices.iter().find(|slice| slice.end < slice.begin || unfinished(slice));
        assert!(open.is_none(), "{}: {open:?}", self.label);
        timeline
    }
}
