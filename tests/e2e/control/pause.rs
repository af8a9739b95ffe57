//! `MPI_Pcontrol` leaves calls out, and never shifts a later message onto the wrong receive.

use serde_json::json;

use crate::harness::{Trace, evidence::sizes_of_arrows, runtimes, scratch};

/// The sender's and the receiver's script for `pauses.c`, the messages that must match, and those that may.
type Case = (&'static str, &'static str, &'static [u64], &'static [u64]);

const CASES: [Case; 7] = [
    // Together, at different points, and one rank alone.
    ("mm(mm)mm", "mm(mm]mm", &[1, 2, 5, 6], &[]),
    ("mm(mmm)mmmm", "mmmm(mmm)mm", &[1, 2, 8, 9], &[]),
    ("m(m)m(mm)m", "mmmmmm", &[1, 3, 6], &[]),
    // Pauses do not nest, and one may last to the end.
    (")m((m)mm(m", "mmmmm", &[1, 3, 4], &[]),
    // A communicator made during the pause is used after it.
    ("m(dm)mm", "(mdm)mm", &[3, 4], &[]),
    // Requests that span the pause, end in it, or begin in it.
    ("mi(m)wm", "mi(m)wm", &[1, 4], &[2]),
    ("mi(wi)wmm", "mi(wi)wmm", &[1, 4, 5], &[2, 3]),
];

/// The calls of a script that are made while recording, and while paused. `f` is the closing `MPI_Finalize`.
fn split(script: &str) -> [String; 2] {
    let (mut steps, mut paused) = ([String::new(), String::new()], false);
    for step in script.chars().chain(['f']) {
        paused &= !matches!(step, ')' | ']');
        steps[usize::from(paused)].push(step);
        paused |= step == '(';
    }
    steps
}

#[test]
fn messages_after_a_pause_still_match_and_none_is_unmatched() {
    for mpi in runtimes() {
        let dir = scratch();
        let program = mpi.compile("survival/pauses.c", &[], dir.path());
        for (index, (sender, receiver, must_match, may_match)) in CASES.into_iter().enumerate() {
            let trace = Trace::at(dir.path().join(index.to_string()));
            trace.record(mpi.launch(2, &program).args([sender, receiver])).succeeded();
            let report = trace.report();
            println!("{mpi:?}, {sender} to {receiver}: {}", report.0);

            let ([sent, sent_paused], [received, received_paused]) = (split(sender), split(receiver));
            let count = |steps: &str, step| steps.matches(step).count() as u64;
            assert_eq!(report.function("MPI_Send").0, count(&sent, 'm'));
            assert_eq!(report.function("MPI_Recv").0, count(&received, 'm'));
            assert_eq!(report.function("MPI_Wait").0, count(&sent, 'w') + count(&received, 'w'));
            assert_eq!(report.number("/paused_calls"), (sent_paused.len() + received_paused.len()) as u64);
            assert_eq!(report.0["complete"], json!(true));

            let mut sizes = sizes_of_arrows(&trace);
            let [matched, unmatched_sends, unmatched_receives, unknown] = report.matching();
            assert_eq!((matched, unmatched_sends, unmatched_receives), (sizes.len() as u64, 0, 0));
            // A message that both ranks hid may go uncounted, but no other.
            let visible = count(&sent, 'm').max(count(&received, 'm'));
            assert!((visible..=count(sender, 'm') + count(sender, 'i')).contains(&(matched + unknown)));
            sizes.retain(|size| !may_match.contains(size));
            assert_eq!(sizes, must_match);
        }
    }
}
