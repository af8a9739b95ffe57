//! A killed job's buffers have no checksum. Damage to one must not pass for a fact, nor an odd program for damage.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use commtrace_analyzer::{
    Job, Report,
    check::{Check, Depth},
};
use serde_json::Value;

use crate::harness::{
    Mpi, Trace,
    evidence::{files, notes_mention, rows},
    run, runtimes, scratch, ucx,
};

const HEADER_BYTES: usize = 64;

/// Records `killed.c`, and gives rank 0's buffer.
fn record(mpi: Mpi, dir: &Path, options: &[&str], arguments: &[&str]) -> (Trace, PathBuf) {
    let trace = Trace::at(dir.join("trace"));
    let mut job = mpi.launch(2, mpi.compile("survival/killed.c", &[], dir));
    run(&mut trace.command(&[&["--no-export"], options].concat(), job.args(arguments)));
    let report = trace.report();
    assert_eq!(report.0["per_rank"][0]["open_calls"][0]["function"], "MPI_Comm_free", "{}", report.0);
    assert!(!notes_mention(&report, "damaged") && !notes_mention(&report, "cut off"), "{mpi:?}: {}", report.0["notes"]);
    let pid = format!("-{}-", report.number("/per_rank/0/pid"));
    let is_rank_0 = |file: &PathBuf| file.file_name().unwrap().to_str().unwrap().contains(&pid);
    let buffer = files(&trace.dir, &["cbuf"]).into_iter().find(is_rank_0).unwrap();
    (trace, buffer)
}

/// The largest number under a key that ends so.
fn largest(value: &Value, ending: &str) -> u64 {
    let of_field = |(key, value): (&String, &Value)| {
        value
            .as_u64()
            .filter(|_| key.ends_with(ending) && !key.contains("unix"))
            .unwrap_or_else(|| largest(value, ending))
    };
    let of_fields = value.as_object().into_iter().flatten().map(of_field);
    of_fields.chain(value.as_array().into_iter().flatten().map(|item| largest(item, ending))).max().unwrap_or(0)
}

/// Flips each bit of these bytes in turn, and reads the trace in this process. Gives how many flips were noted.
fn flip_each_bit(dir: &Path, buffer: &Path, offsets: std::ops::Range<usize>) -> usize {
    // On so little, handing work to other threads would take most of the time.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let read = |checks: bool| {
        let job = Job::load(commtrace_analyzer::Trace::open(&[dir.into()]).unwrap(), None, &|_, _| {}).unwrap();
        checks.then(|| Check::of(&job, Depth::Everything, &|_, _| {}));
        serde_json::to_value(Report::of(&job, &|_, _| {})).unwrap()
    };
    let (intact, bytes, file) =
        (read(true), fs::read(buffer).unwrap(), File::options().write(true).open(buffer).unwrap());
    let (mut noted, mut absurd) = (0, Vec::new());
    for (offset, bit) in offsets.flat_map(|offset| (0..8).map(move |bit| (offset, bit))) {
        file.write_at(&[bytes[offset] ^ 1 << bit], offset as u64).unwrap();
        // The checks take as long again, and only have to end.
        let report = pool.install(|| read(bit == offset % 8));
        file.write_at(&bytes[offset..][..1], offset as u64).unwrap();
        noted += usize::from(report["notes"] != intact["notes"]);
        // The job moves a few kilobytes between ranks 0 and 1. A size, a count or a time that is wrong but possible
        // cannot be told, so these are far beyond the truth.
        let polls = intact["functions"].as_array().unwrap().iter().find(|row| row["name"] == "MPI_Iprobe").unwrap();
        let most_calls = 2 * polls["time_ns"].as_u64().unwrap() + 100_000;
        let longest_ns = 100 * intact["duration_ns"].as_u64().unwrap() + 60_000_000_000;
        for (key, limit) in [("bytes", 1 << 44), ("calls", most_calls), ("_ns", longest_ns), ("rank", 1), ("to", 1)] {
            let value = largest(&report, key);
            absurd.extend((value > limit).then(|| format!("bit {bit} of byte {offset}: {key} {value}")));
        }
    }
    assert!(absurd.is_empty(), "{} absurd numbers:\n{}", absurd.len(), absurd[..absurd.len().min(40)].join("\n"));
    noted
}

#[test]
fn no_flipped_bit_gives_an_absurd_number() {
    let dir = scratch();
    let (trace, buffer) = record(runtimes()[0], dir.path(), &["--layers", "mpi"], &["0"]);
    let used = u64::from_le_bytes(*fs::read(&buffer).unwrap()[HEADER_BYTES - 8..].first_chunk().unwrap()) as usize;
    let noted = flip_each_bit(&trace.dir, &buffer, 0..HEADER_BYTES + used);
    println!("{noted} of {} flips were noted", 8 * (HEADER_BYTES + used));
    assert!(used > 200 && noted > 2 * used);
}

#[test]
fn every_flipped_bit_of_a_header_is_noted_where_a_chunk_comes_before() {
    let dir = scratch();
    let (trace, buffer) = record(runtimes()[0], dir.path(), &["--layers", "mpi"], &["4100"]);
    // The last word is the length, which may just as well end at another record.
    assert_eq!(flip_each_bit(&trace.dir, &buffer, 0..HEADER_BYTES - 8), 8 * (HEADER_BYTES - 8));
}

#[test]
fn the_calls_before_the_damage_are_kept_and_the_file_is_named() {
    let dir = scratch();
    let (trace, buffer) = record(runtimes()[0], dir.path(), &["--layers", "mpi"], &["0"]);
    // The second MPI_Isend has 600 bytes less than the first, which is stored as the varint of 1199. 1198 is 599 more.
    let mut bytes = fs::read(&buffer).unwrap();
    let at = bytes.windows(4).position(|it| it == [0xab, 0x02, 0xaf, 0x09]).unwrap();
    bytes[at + 2] ^= 1;
    fs::write(&buffer, bytes).unwrap();
    let report = trace.report();
    assert!(
        notes_mention(&report, &format!("{} is damaged: a call's size", buffer.display())),
        "{}",
        report.0["notes"]
    );
    assert_eq!(report.function("MPI_Isend"), (3, 1200 + 1200 + 600));
    assert_eq!(report.matching()[1..3], [0, 0]);
}

#[test]
fn odd_calls_are_not_taken_for_damage() {
    for (mpi, options) in runtimes().into_iter().zip([&["--ranks", "0"][..], &[], &[]]) {
        let dir = scratch();
        let report = record(mpi, dir.path(), options, &["5000", "odd"]).0.report();
        let ranks = rows(&report, "per_rank").len() as u64;
        assert_eq!(report.function("MPI_Iprobe").0, ranks * 100_100, "{mpi:?}");
    }
}

#[test]
fn a_call_that_dies_of_an_impossible_length_is_shown_with_a_doubt() {
    let (dir, mpi) = (scratch(), ucx::open_mpi());
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = mpi.launch_shmem(1, mpi.compile("shmem/negative_length.c", &[], dir.path()));
    assert_ne!(trace.record(job.env("UCX_HANDLE_ERRORS", "none")).code, 0);
    let report = trace.report();
    assert_eq!(report.0["per_rank"][0]["open_calls"][0]["function"], "shmem_putmem");
    assert!(notes_mention(&report, "may be damaged: the call that its thread was inside has an impossible size"));
}
