//! Damaged files cost what they held and no more, and the report says so.

use std::{fs, path::Path};

use serde_json::json;

use crate::harness::{
    Trace, commtrace,
    evidence::{files, notes_mention, read_report, report_command, sizes_of_arrows},
    namespace::words,
    run, runtimes, scratch,
};

const MESSAGES: u64 = 2000;

/// Records `numbered.c` with traces of many chunks. Rank 0's file is the smaller.
fn record(dir: &Path) -> Trace {
    // The reader is the same for every runtime.
    let mpi = runtimes()[0];
    let trace = Trace::at(dir.join("original"));
    let program = mpi.compile("survival/numbered.c", &[], dir);
    trace.record(mpi.launch(2, program).args([&MESSAGES.to_string(), "60", "90"])).succeeded();
    trace
}

fn copy(original: &Trace, name: &str) -> Trace {
    let copy = Trace::at(original.dir.with_file_name(name));
    run(words(&["cp", "-r"]).args([&original.dir, &copy.dir])).succeeded();
    copy
}

type Damage = fn(&mut Vec<u8>, usize);

#[test]
fn good_chunks_are_kept_and_the_bad_file_is_named() {
    let dir = scratch();
    let original = record(dir.path());
    // Each strikes the middle of a file. The flag says whether the file's end survives.
    let damages: [(&str, Damage, bool); 4] = [
        ("truncated", |bytes, middle| bytes.truncate(middle), false),
        ("flipped", |bytes, middle| bytes[middle] ^= 0x10, true),
        ("zeroed", |bytes, middle| bytes[middle..middle + 4096].fill(0), true),
        ("shortened", |bytes, middle| drop(bytes.drain(middle..middle + 1001)), true),
    ];
    for (rank, (name, damage, end_survives)) in [0, 1, 1, 0].into_iter().zip(damages) {
        let trace = copy(&original, name);
        let file = &files(&trace.dir, &["ctrace"])[rank];
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() / 2;
        damage(&mut bytes, middle);
        fs::write(file, bytes).unwrap();

        let report = trace.report();
        println!("{name}: {}", report.0);
        assert!(notes_mention(&report, file.file_name().unwrap().to_str().unwrap()));
        assert_eq!(report.0["complete"], false);
        let [matched, unmatched_sends, unmatched_receives, unknown] = report.matching();
        assert_eq!((unmatched_sends, unmatched_receives, matched + unknown), (0, 0, MESSAGES));
        assert!(unknown > 0 && matched > MESSAGES / 3);
        if end_survives {
            // Each rank also calls MPI_Init, MPI_Barrier and MPI_Finalize.
            assert_eq!(report.number("/calls") + report.number("/lost_calls"), MESSAGES * (61 + 91) + 6);
            assert!(report.number("/lost_calls") < report.number("/calls") / 10);
        }
        assert_eq!(sizes_of_arrows(&trace).len() as u64, matched);
    }
}

#[test]
fn a_missing_or_unreadable_file_is_a_missing_rank() {
    let dir = scratch();
    let original = record(dir.path());
    for (name, content) in [("missing", None), ("empty", Some("")), ("foreign", Some("This is not a trace file.\n"))] {
        let trace = copy(&original, name);
        let file = &files(&trace.dir, &["ctrace"])[1];
        content.map_or_else(|| fs::remove_file(file), |content| fs::write(file, content)).unwrap();

        let report = trace.report();
        println!("{name}: {}", report.0);
        assert_eq!(notes_mention(&report, file.file_name().unwrap().to_str().unwrap()), content.is_some());
        assert_eq!((&report.0["missing_ranks"], &report.0["complete"]), (&json!([1]), &json!(false)));
        assert_eq!(report.matching(), [0, 0, 0, MESSAGES]);
    }
}

#[test]
fn file_names_and_second_copies_change_nothing() {
    let dir = scratch();
    let original = record(dir.path());
    let trace = copy(&original, "renamed");
    let [first, second] = files(&trace.dir, &["ctrace"]).try_into().unwrap();
    fs::rename(&first, trace.dir.join("rank 1, or é.ctrace")).unwrap();
    fs::copy(&second, &first).unwrap();

    let (report, expected) = (trace.report(), original.report());
    assert_eq!(report.matching(), [MESSAGES, 0, 0, 0]);
    for field in ["complete", "calls", "functions", "sites", "per_rank", "messages"] {
        assert_eq!(report.0[field], expected.0[field], "{field}");
    }
}

/// Most of a file is events. Its two ends hold the descriptions and totals that everything else relies on.
#[test]
fn a_flipped_bit_near_either_end_never_misleads() {
    let dir = scratch();
    let trace = record(dir.path());
    let mut random = fastrand::Rng::with_seed(1);
    for file in files(&trace.dir, &["ctrace"]) {
        let intact = fs::read(&file).unwrap();
        for _ in 0..20 {
            let distance = 2f64.powf(14.0 * random.f64()) as usize - 1;
            let offset = if random.bool() { distance } else { intact.len() - 1 - distance };
            let mut bytes = intact.clone();
            bytes[offset] ^= 1 << random.u8(..8);
            fs::write(&file, bytes).unwrap();

            let report = trace.report();
            let context = format!("byte {offset} of {}: {}", intact.len(), report.0);
            assert!(notes_mention(&report, file.file_name().unwrap().to_str().unwrap()), "{context}");
            assert_eq!(report.matching()[1..3], [0, 0], "{context}");
        }
        fs::write(&file, intact).unwrap();
    }
}

fn answer(paths: &[&Path]) -> serde_json::Value {
    read_report(&mut report_command(paths)).0
}

/// Lengths that end in the first head, in the first definition, in a later one, in a chunk, and in the last block.
fn cuts(length: usize) -> [usize; 6] {
    [20, 40, 300, length / 2, length - 1500, length - 1]
}

#[test]
fn a_copy_that_is_cut_off_changes_nothing_beside_the_whole_file() {
    let dir = scratch();
    let original = record(dir.path());
    let pack = dir.path().join("whole.ctpack");
    run(commtrace().arg("pack").arg(&original.dir).arg("-o").arg(&pack)).succeeded();
    let (expected, file) = (answer(&[&original.dir]), &files(&original.dir, &["ctrace"])[1]);
    assert_eq!((&expected["complete"], &expected["notes"]), (&json!(true), &json!([])));
    let (bytes, packed) = (fs::read(file).unwrap(), fs::read(&pack).unwrap());

    // As rsync names it, which sorts first, and as a user would.
    let names = [format!(".{}.Xq3z9A", file.file_name().unwrap().display()), "zz copy.ctrace".into()];
    for (length, name) in cuts(bytes.len()).into_iter().zip(names.iter().cycle()) {
        fs::write(original.dir.join(name), &bytes[..length]).unwrap();
        assert_eq!(answer(&[&original.dir]), expected, "{length} bytes in {name}");
        fs::remove_file(original.dir.join(name)).unwrap();
    }
    // In a second directory: a file that was only just made, and one whose space was reserved.
    let (second, partial) = (dir.path().join("second"), dir.path().join("partial.ctpack"));
    fs::create_dir(&second).unwrap();
    for copy in [vec![], [&bytes[..bytes.len() / 2], &vec![0; bytes.len() / 2]].concat()] {
        fs::write(second.join(file.file_name().unwrap()), &copy).unwrap();
        assert_eq!(answer(&[&second, &original.dir]), expected, "{} bytes", copy.len());
    }
    // A pack of that second directory says of itself that something is missing.
    run(commtrace().arg("pack").arg(&second).arg("-o").arg(&partial)).succeeded();
    assert_eq!(answer(&[&partial, &original.dir]), expected);
    assert_eq!(answer(&[&pack, &second]), expected);
    for length in [packed.len() / 4, packed.len() - 1] {
        fs::write(&partial, &packed[..length]).unwrap();
        assert_eq!(answer(&[&partial, &original.dir]), expected, "{length} bytes of the pack");
        assert_eq!(answer(&[&pack, &partial]), expected, "{length} bytes of the pack");
    }

    // Two copies that are both cut off make no whole one.
    fs::write(file, &bytes[..bytes.len() - 200_000]).unwrap();
    fs::write(original.dir.join(&names[1]), &bytes[..bytes.len() / 4]).unwrap();
    let report = original.report();
    assert!(notes_mention(&report, &format!("{} is cut off", file.display())) && report.0["complete"] == false);
}

#[test]
fn a_killed_jobs_file_is_named_only_if_it_has_no_whole_copy() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    trace.record(mpi.launch(2, mpi.compile("survival/killed.c", &[], dir.path())).arg("20000"));
    let expected = answer(&[&trace.dir]);
    for (extension, lengths) in [("cbuf", [20, 63, 200]), ("ctrace", [20, 300, 100_000])] {
        let file = &files(&trace.dir, &[extension])[1];
        let (bytes, copy) = (fs::read(file).unwrap(), trace.dir.join(format!("a copy.{extension}")));
        for length in lengths {
            fs::write(&copy, &bytes[..length]).unwrap();
            assert_eq!(answer(&[&trace.dir]), expected, "{length} bytes of a .{extension}");
        }
        fs::remove_file(file).unwrap();
        assert!(notes_mention(&trace.report(), &format!("{} is cut off", copy.display())), "{extension}");
        fs::write(&copy, bytes).unwrap();
    }
}

/// Each segment starts with the same definitions, so the start of one looks like a copy of the next.
#[test]
fn a_segment_that_is_cut_off_is_not_taken_for_a_copy_of_another() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let trace = Trace::at(dir.path().join("trace"));
    let mut job = mpi.launch(2, mpi.compile("survival/numbered.c", &[], dir.path()));
    run(&mut trace.command(&["--no-export", "--max-size", "1m"], job.args(["600", "60", "60"]))).succeeded();
    let is_second = |file: &&std::path::PathBuf| file.to_str().unwrap().ends_with(".1.ctrace");
    let file = files(&trace.dir, &["ctrace"]).iter().find(is_second).unwrap().clone();
    let bytes = fs::read(&file).unwrap();
    for length in cuts(bytes.len()) {
        fs::write(&file, &bytes[..length]).unwrap();
        let report = trace.report();
        assert!(notes_mention(&report, &format!("{} is cut off", file.display())), "{length}: {}", report.0["notes"]);
    }
}
