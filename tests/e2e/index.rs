//! The index gives the answers that reading the trace gives, whatever has happened to it or to the trace.

use std::{
    fs,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use fastrand::Rng;

use crate::harness::{assert_refused, commtrace, evidence::files, repository, run, runtimes, scratch};

const VERBS: [&str; 8] = [
    "report --json trace",
    "report --full-names --rows 100 trace",
    "report --html /dev/stdout trace",
    "check --json trace",
    "check trace",
    "diff --json trace trace",
    "export --format insight -o graph trace",
    "export -o timeline trace",
];

/// A ring on hosts whose clocks differ, with a late rank. Some ranks may send too much, or be killed.
fn write_job(dir: &Path, random: &mut Rng) {
    let (size, steps, late) = (random.u32(2..7), random.u64(3..200), random.u32(..2));
    let (is_killed, extra_sender) = (random.u8(..3) == 0, random.u32(..2 * size));
    fs::create_dir_all(dir).unwrap();
    for rank in 0..size {
        let host = Host { number: rank / 2, offset_ns: i64::from(rank / 2) * 70_000, ..Host::default() };
        let mut out = RankWriter::create(dir, rank, size, host);
        let message = |offset: u32| Message { comm: WORLD, peer: ((rank + offset) % size).into(), tag: 0, bytes: 64 };
        for step in 0..steps {
            (out.time, out.call_ns) = (step * 1_000_000 + if rank == late { 600_000 } else { 100_000 }, 100);
            out.send(message(1));
            out.call_ns = step * 1_000_000 + 700_000 - out.time;
            out.recv(message(size - 1), message(size - 1));
            out.call_ns = 1000;
            out.allreduce(WORLD, 8);
        }
        (rank == extra_sender).then(|| out.send(message(1)));
        if is_killed { out.kill() } else { out.finish() }
    }
}

fn in_dir(dir: &Path, verb: &str) -> Command {
    let mut command = commtrace();
    command.args(verb.split(' ')).current_dir(dir).env("XDG_CACHE_HOME", dir.join("cache"));
    command
}

/// An export's answer is what it says it wrote, and for a graph its findings.
fn answer(command: &mut Command) -> (i32, String, String, Option<Vec<u8>>) {
    let (ran, graph) = (run(command), command.get_current_dir().unwrap().join("graph"));
    let issues = fs::read(graph.join("validation/issues.msgpack")).ok();
    let _ = fs::remove_dir_all(graph);
    (ran.code, ran.stdout, ran.stderr, issues)
}

#[track_caller]
fn assert_index_changes_nothing(dir: &Path, verbs: &[&str], when: &str) {
    for verb in verbs {
        let with = answer(&mut in_dir(dir, verb));
        assert!(with == answer(in_dir(dir, verb).env("COMMTRACE_INDEX", "off")), "{verb}, {when}: {with:?}");
    }
}

/// A file that is written again is another file.
fn identities(dir: &Path) -> Vec<(PathBuf, u64, i64)> {
    let identity = |file: PathBuf| file.metadata().map(|it| (file, it.ino(), it.mtime_nsec())).unwrap();
    let mut all = Vec::from_iter(files(dir, &["cindex"]).into_iter().map(identity));
    all.sort();
    all
}

fn flip_bit(file: &Path, random: &mut Rng) {
    let (bytes, file) = (fs::read(file).unwrap(), fs::File::options().write(true).open(file).unwrap());
    let (at, modified) = (random.usize(..bytes.len()), file.metadata().unwrap().modified().unwrap());
    file.write_all_at(&[bytes[at] ^ 1 << random.u8(..8)], at as u64).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn every_verb_answers_the_same_from_the_index() {
    let fixtures = ["version-1", "version-1-ucx", "version-1-gpu", "version-2", "version-2-samples"];
    for seed in 0..fixtures.len() + 10 {
        let dir = scratch();
        let trace = dir.path().join("trace");
        match fixtures.get(seed).map(|name| repository().join("tests/fixtures").join(name)) {
            Some(fixture) => _ = run(Command::new("cp").arg("-r").arg(fixture).arg(&trace)).succeeded(),
            None => write_job(&trace, &mut Rng::with_seed(seed as u64)),
        }
        assert_index_changes_nothing(dir.path(), &VERBS, &format!("first reading of job {seed}"));
        let first = identities(&trace);
        assert_index_changes_nothing(dir.path(), &VERBS, &format!("second reading of job {seed}"));
        assert!(first.len() >= 2 && identities(&trace) == first, "job {seed}: {first:?}");
    }
}

#[test]
fn an_index_that_is_damaged_foreign_or_stale_is_not_believed() {
    for seed in 0..24 {
        let (dir, other, random) = (scratch(), scratch(), &mut Rng::with_seed(seed));
        let [trace, foreign] = [&dir, &other].map(|dir| {
            write_job(&dir.path().join("trace"), random);
            for verb in ["report trace", "check trace"] {
                run(&mut in_dir(dir.path(), verb));
            }
            dir.path().join("trace")
        });
        let index = files(&trace, &["cindex"]);
        let recorded = random.choice(files(&trace, &["ctrace"])).unwrap();
        match seed % 6 {
            0 => index.iter().for_each(|file| flip_bit(file, random)),
            1 => index.iter().for_each(|file| fs::write(file, &fs::read(file).unwrap()[..random.usize(..40)]).unwrap()),
            2 => index.iter().for_each(|file| _ = fs::copy(foreign.join(file.file_name().unwrap()), file)),
            3 => flip_bit(&recorded, random),
            4 => fs::remove_file(recorded).unwrap(),
            _ => write_job(&trace, random),
        }
        assert_index_changes_nothing(dir.path(), &[VERBS[0], VERBS[3]], &format!("seed {seed}"));
        let mended = identities(&trace);
        assert_index_changes_nothing(dir.path(), &[VERBS[0], VERBS[3]], &format!("seed {seed} again"));
        assert_eq!(identities(&trace), mended);
    }
}

#[test]
fn debug_information_that_comes_later_is_used() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (program, saved) = (mpi.compile("paths/teams.c", &[], dir.path()), dir.path().join("saved"));
    crate::harness::Trace::at(dir.path().join("trace")).record(&mpi.launch(3, &program)).succeeded();
    let has_lines = || run(&mut in_dir(dir.path(), VERBS[0])).succeeded().stdout.contains("teams.c:");
    fs::rename(&program, &saved).unwrap();
    assert!(!has_lines());
    fs::rename(&saved, &program).unwrap();
    assert!(has_lines());
}

#[test]
fn several_readers_at_once_leave_one_whole_index_that_is_as_private_as_the_trace() {
    let dir = scratch();
    let trace = dir.path().join("trace");
    write_job(&trace, &mut Rng::with_seed(1));
    let private = |file: &PathBuf| fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    files(&trace, &["ctrace", "cbuf"]).iter().for_each(private);
    let expected = answer(in_dir(dir.path(), VERBS[0]).env("COMMTRACE_INDEX", "off"));
    assert!(identities(&trace).is_empty());
    std::thread::scope(|scope| {
        (0..6).for_each(|_| _ = scope.spawn(|| assert!(answer(&mut in_dir(dir.path(), VERBS[0])) == expected)))
    });
    let index = identities(&trace);
    assert!(answer(&mut in_dir(dir.path(), VERBS[0])) == expected && identities(&trace) == index);
    assert!(!index.is_empty() && index.iter().all(|(file, ..)| file.metadata().unwrap().mode() & 0o777 == 0o600));
    assert_refused(in_dir(dir.path(), VERBS[0]).env("COMMTRACE_INDEX", "maybe"), "COMMTRACE_INDEX");
}

#[test]
fn a_read_only_trace_or_a_full_disk_puts_the_index_in_the_users_cache() {
    let full = "mount -t tmpfs -o size=2m none trace && cp original/* trace && (cat /dev/zero >trace/filler || true) 2>/dev/null";
    for set_up in ["mount --bind -o ro original trace", full] {
        let dir = scratch();
        write_job(&dir.path().join("original"), &mut Rng::with_seed(2));
        fs::create_dir(dir.path().join("trace")).unwrap();
        let script = format!(
            r#"{set_up} && COMMTRACE_INDEX=off "$0" report trace >0 && "$0" report trace >1 && ls -il cache/*/index >before &&
            "$0" report trace >2 && ls -il cache/*/index | cmp - before && cmp 0 1 && cmp 0 2 && ls -A trace"#
        );
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_commtrace")]);
        let left = run(command.current_dir(&dir).env("XDG_CACHE_HOME", dir.path().join("cache"))).succeeded().stdout;
        assert!(!left.contains("cindex") && !left.contains(".commtrace-"), "{left}");
        assert!(!identities(&dir.path().join("cache/commtrace/index")).is_empty());
    }
}
