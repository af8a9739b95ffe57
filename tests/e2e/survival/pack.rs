//! A trace outlives its directory and its program, and never borrows the lines of another build.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::harness::{
    Report, Trace, assert_refused,
    background::wait_for,
    churn::{Churn, Churning},
    commtrace,
    evidence::{files, notes_mention, read_report, report_command, rows, site_of, try_report},
    repository, run, runtimes, scratch,
};

fn pack(dirs: &[&Path], file: &Path) -> Trace {
    run(commtrace().arg("pack").args(dirs).arg("-o").arg(file)).succeeded();
    Trace::at(file)
}

fn site<'a>(report: &'a Report, function: &str) -> &'a str {
    rows(report, "sites").iter().find(|site| site["function"] == function).unwrap()["site"].as_str().unwrap()
}

/// The `file:line` of each call of `function` in the timeline.
fn timeline_sites(trace: &Trace, function: &str) -> Vec<String> {
    let query = format!(
        "SELECT DISTINCT EXTRACT_ARG(arg_set_id, 'source.file_name') || ':' ||
            EXTRACT_ARG(arg_set_id, 'source.line_number') AS site FROM slice WHERE name = '{function}'"
    );
    let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    trace.sql(&[], &[&query])[0].iter().map(|row| name(row["site"].as_str().unwrap())).collect()
}

#[test]
fn a_pack_of_a_live_or_killed_job_needs_nothing_else() {
    for (mpi, storage) in runtimes().into_iter().zip(["local", "network"].into_iter().cycle()) {
        let (churn, dir, laptop) = (Churn::build(mpi), scratch(), scratch());
        let trace = Trace::at(dir.path().join("trace"));
        let mut job = churn.command(dir.path(), &trace, 1);
        let mut job = Churning::start(job.env("COMMTRACE_STORAGE", storage), dir.path(), 1);
        job.advance(3000);
        wait_for("a trace", || files(&trace.dir, &["ctrace"]).pop());
        let live = (pack(&[&trace.dir], &laptop.path().join("live job.pack")), job.ledger());
        job.race_past(6000);
        job.kill();
        let killed = (pack(&[&trace.dir], &laptop.path().join("killed")), job.ledger());
        drop((churn, dir));

        let line = site_of("survival/churn.c", "MPI_Send(");
        assert_eq!(timeline_sites(&live.0, "MPI_Send"), [line.as_str()], "{mpi:?}");
        for (packed, ledger) in [live, killed] {
            let report = packed.report();
            ledger.assert_all_in(&report, &format!("{mpi:?}, {:?}", packed.dir));
            assert_eq!(site(&report, "MPI_Send"), line, "{mpi:?}");
        }
    }
}

#[test]
fn a_pack_of_several_directories_is_one_smaller_file_with_the_same_report() {
    let (mpi, dir, laptop) = (runtimes()[0], scratch(), scratch());
    let program = mpi.compile("survival/numbered.c", &[], dir.path());
    let (trace, other) = (Trace::at(dir.path().join("trace")), dir.path().join("other node"));
    trace.record(mpi.launch(2, program).args(["1000", "1", "2"])).succeeded();
    let [first, second] = files(&trace.dir, &["ctrace"]).try_into().unwrap();
    let size = |file: &Path| file.metadata().unwrap().len();
    let unpacked_size = size(&first) + size(&second);
    // Two nodes may well choose the same file name.
    fs::create_dir(&other).unwrap();
    fs::rename(second, other.join(first.file_name().unwrap())).unwrap();

    let packed = pack(&[&trace.dir, &other], &laptop.path().join("job.pack"));
    let expected = read_report(&mut report_command(&[&trace.dir, &other]));
    drop(dir);
    let report = packed.report();
    assert_eq!((report.matching(), &report.0["complete"]), ([1000, 0, 0, 0], &json!(true)));
    assert_eq!(report.0, expected.0);
    assert_eq!(timeline_sites(&packed, "MPI_Recv"), [site_of("survival/numbered.c", "MPI_Recv(")]);
    assert!(size(&packed.dir) < unpacked_size);

    // A copy that was cut short is read as far as it goes, or refused, but never taken for whole.
    let bytes = fs::read(&packed.dir).unwrap();
    fs::write(&packed.dir, &bytes[..bytes.len() / 2]).unwrap();
    assert!(try_report(&packed.dir).is_none_or(|report| report.0["complete"] == false));
}

#[test]
fn a_rebuilt_programs_lines_are_never_used() {
    let (mpi, dir) = (runtimes()[0], scratch());
    let program = mpi.compile("survival/numbered.c", &[], dir.path());
    let [read_before, read_after] = ["before", "after"].map(|name| Trace::at(dir.path().join(name)));
    for trace in [&read_before, &read_after] {
        trace.record(mpi.launch(2, &program).arg("1")).succeeded();
    }
    let line = site_of("survival/numbered.c", "MPI_Send(");
    assert_eq!(site(&read_before.report(), "MPI_Send"), line);

    // The same machine code, from other lines.
    let edited = dir.path().join("numbered.c");
    let source = fs::read_to_string(repository().join("tests/programs/survival/numbered.c")).unwrap();
    fs::write(&edited, "\n".repeat(100) + &source).unwrap();
    assert_eq!(mpi.compile(edited.to_str().unwrap(), &[], dir.path()), program);

    assert_eq!(site(&read_before.report(), "MPI_Send"), line, "lines that were resolved in time are kept");
    let report = read_after.report();
    assert!(site(&report, "MPI_Send").ends_with("(numbered)"), "{}", report.0);
    assert!(notes_mention(&report, "numbered"), "{}", report.0);
}

#[test]
fn no_export_replaces_a_trace() {
    let (dir, fixture) = (scratch(), repository().join("tests/fixtures/version-1.ctpack"));
    let packed = dir.path().join("job.ctpack");
    fs::copy(&fixture, &packed).unwrap();
    for verb in ["report --html", "export -o", "export --format insight -o", "export --format parquet -o"] {
        assert_refused(commtrace().args(verb.split(' ')).args([&packed, &packed]), "job.ctpack");
        assert!(fs::read(&packed).unwrap() == fs::read(&fixture).unwrap(), "{verb}");
    }
}

#[test]
fn a_pack_replaces_only_an_earlier_pack_of_its_own_job() {
    let dir = scratch();
    for name in ["version-1", "version-1-gpu"] {
        run(Command::new("cp").arg("-r").arg(repository().join("tests/fixtures").join(name)).arg(dir.path()))
            .succeeded();
    }
    let [own, other, packed] = ["version-1", "version-1-gpu", "job.ctpack"].map(|name| dir.path().join(name));
    (0..2).for_each(|_| _ = pack(&[&own], &packed));
    for (trace, output) in [(&other, &packed), (&own, &files(&own, &["ctrace"])[0])] {
        assert_refused(commtrace().arg("pack").arg(trace).arg("-o").arg(output), "it holds a trace");
    }
}

#[test]
fn output_is_written_through_a_link() {
    let dir = scratch();
    let [trace, link, target] = ["job.ctpack", "link", "target"].map(|name| dir.path().join(name));
    fs::copy(repository().join("tests/fixtures/version-1.ctpack"), &trace).unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    for verb in ["report --html", "export -o", "pack -o"] {
        let before = fs::read(&target).unwrap_or_default();
        run(commtrace().args(verb.split(' ')).args([&link, &trace])).succeeded();
        assert!(link.is_symlink() && fs::read(&target).unwrap() != before, "{verb}");
    }
}
