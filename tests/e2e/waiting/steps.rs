//! Steps, on made-up jobs. LAMMPS is in `mpi::lammps`, PETSc in `mpi::petsc`, and DDP in `torch::calls`.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::simulator::Simulator;
use crate::harness::{Trace, assert_refused, commtrace, dataset::Dataset, run, scratch};

const MS: u64 = 1_000_000;

/// Four ranks read 30 lines of input. Each step then takes 1 ms and `more`, has a halo exchange and an allreduce, and every
/// tenth writes output.
pub fn write(dir: &std::path::Path, steps: u64, more: impl Fn(u64, usize) -> u64) -> Trace {
    std::fs::create_dir(dir).unwrap();
    let (mut job, mut random) = (Simulator::new(dir, 4), fastrand::Rng::with_seed(steps));
    for _ in 0..30 {
        job.compute(0x100, |_| 2000);
        job.bcast(0);
    }
    for step in 0..steps {
        job.compute(0x200, |rank| MS + random.u64(..MS / 100) + more(step, rank));
        job.halo(|_| 0);
        job.compute(0x300, |_| 0);
        job.allreduce();
        if step % 10 == 9 {
            job.compute(0x400, |_| 0);
            job.reduce(0);
        }
    }
    job.compute(0x500, |_| 0);
    job.barrier();
    job.finish();
    Trace::at(dir)
}

fn job(steps: u64, more: impl Fn(u64, usize) -> u64) -> (TempDir, Trace) {
    let dir = scratch();
    let trace = write(&dir.path().join("trace"), steps, more);
    (dir, trace)
}

fn on_two_ranks(program: impl FnOnce(&mut Simulator)) -> (TempDir, Trace) {
    let dir = scratch();
    let trace = Trace::at(dir.path().join("trace"));
    std::fs::create_dir(&trace.dir).unwrap();
    let mut job = Simulator::new(&trace.dir, 2);
    program(&mut job);
    job.finish();
    (dir, trace)
}

#[test]
fn one_stall_among_5000_steps_is_the_slowest_and_can_be_exported() {
    let (_dir, trace) = job(5000, |step, rank| if (step, rank) == (4100, 2) { 20 * MS } else { 0 });
    let steps = &trace.report().0["steps"];
    let (slowest, in_ms) = (&steps["slowest"][0], |time: &Value| time.as_u64().unwrap() / MS);
    assert_eq!([&steps["count"], &slowest["step"], &slowest["late_rank"]], [5000, 4100, 2]);
    assert_eq!([&steps["median_ns"], &slowest["time_ns"], &steps["slowest"][1]["time_ns"]].map(in_ms), [1, 21, 1]);
    assert!((19..=21).contains(&in_ms(&slowest["cause"]["time_ns"])) && steps["patterns"] == json!([]), "{steps:#}");

    let of_steps = "SELECT EXTRACT_ARG(arg_set_id, 'debug.step') AS step, dur / 1000000 AS ms
        FROM slice JOIN track ON track.id = track_id WHERE track.name = 'Steps' ORDER BY ts";
    let calls = "SELECT COUNT(*) AS n FROM slice WHERE name = 'MPI_Waitall'";
    let [steps, calls] = trace.sql(&["--steps", "4099-4101"], &[of_steps, calls]).try_into().unwrap();
    assert_eq!(json!(steps), json!([{"step": 4099, "ms": 1}, {"step": 4100, "ms": 21}, {"step": 4101, "ms": 1}]));
    assert_eq!(calls, [json!({"n": 12})]);
    for (steps, reason) in [("5000", "steps 0 to 4,999"), ("9-3", "not a step")] {
        assert_refused(commtrace().args(["export", "-o", "/dev/null", "--steps", steps]).arg(&trace.dir), reason);
    }
}

#[test]
fn an_imbalance_a_periodic_stall_and_a_drift_are_told_apart() {
    type More = fn(u64, usize) -> u64;
    let cases: [(&str, &str, More); 3] = [
        ("imbalance", "rank 3", |_, rank| if rank == 3 { MS } else { 0 }),
        ("periodic_stall", "every 25 ", |step, rank| if step % 25 == 7 && rank == 1 { 8 * MS } else { 0 }),
        ("drift", "slower", |step, _| step * 2000),
    ];
    for (kind, words, more) in cases {
        let patterns = job(500, more).1.report().0["steps"]["patterns"].take();
        let is_it = patterns[0]["kind"] == kind && patterns[0]["message"].as_str().unwrap().contains(words);
        assert!(is_it && patterns[1].is_null(), "{kind}: {patterns}");
    }
}

#[test]
fn the_steps_of_loops_that_run_in_turn_add_up() {
    for lengths in [&[100, 60][..], &[100, 80, 120, 100, 90, 110]] {
        let (_dir, trace) = on_two_ranks(|job| {
            for (site, &length) in (0x1000..).step_by(0x1000).zip(lengths) {
                for _ in 0..length {
                    job.compute(site, |_| MS);
                    job.halo(|_| 0);
                    job.compute(site + 0x100, |_| 0);
                    job.allreduce();
                }
            }
        });
        assert_eq!(trace.report().0["steps"]["count"], lengths.iter().sum::<u64>());
    }
}

#[test]
fn output_is_not_taken_for_the_steps_when_their_pace_changes() {
    // So many steps are fast, and then the rest of each cycle is slow.
    for (fast, cycle) in [(50, 250), (90, 250), (105, 250), (120, 250), (200, 250), (20, 45), (45, 100)] {
        let (_dir, trace) = on_two_ranks(|job| {
            for step in 0..250 {
                job.compute(0x1000, |_| if step % cycle < fast { MS } else { 30 * MS });
                job.halo(|_| 0);
                if step % 50 == 49 {
                    job.compute(0x2000, |_| 0);
                    job.allreduce();
                }
            }
        });
        assert_eq!(trace.report().0["steps"]["count"], 250, "{fast} of {cycle}");
    }
}

#[test]
fn a_solvers_iterations_are_not_taken_for_the_steps_when_their_pace_changes() {
    for (fast, steps) in [(2, 6), (3, 7), (3, 8), (4, 10), (8, 20), (9, 20), (12, 30), (25, 60)] {
        let (_dir, trace) = on_two_ranks(|job| {
            for step in 0..steps {
                job.compute(0x1000, |_| 0);
                job.halo(|_| 0);
                for _ in 0..20 + step * step % 7 {
                    job.compute(0x2000, |_| if step < fast { MS } else { 30 * MS });
                    job.allreduce();
                }
            }
        });
        assert_eq!(trace.report().0["steps"]["count"], steps, "{fast} of {steps}");
    }
}

#[test]
fn other_loops_that_are_about_as_long_are_not_the_main_one_in_the_graph() {
    let (_dir, trace) = on_two_ranks(|job| {
        for (site, length, time_ns) in [(0x1000, 9, 0), (0x2000, 10, MS), (0x3000, 11, 0)] {
            for _ in 0..length {
                job.compute(site, |_| time_ns);
                if time_ns > 0 {
                    job.halo(|_| 0);
                }
                job.allreduce();
            }
        }
    });
    let graph = Dataset::export(&trace, &[]);
    let loops = graph.of_type("START").into_iter().map(|it| &graph.own(it)["loop"]);
    assert_eq!(Vec::from_iter(loops.filter(|it| it["is_main"] == true).map(|it| &it["iterations"])), [10; 2]);
}

#[test]
fn a_program_without_a_main_loop_has_no_steps() {
    let (_dir, trace) = job(1, |_, _| 500 * MS);
    assert_eq!(trace.report().0.get("steps"), Some(&Value::Null));
    assert_refused(commtrace().args(["export", "-o", "/dev/null", "--steps", "0"]).arg(&trace.dir), "no steps");
}

#[test]
fn runs_of_different_lengths_compare_per_step() {
    let [(_a, short), (_b, long), (_c, slow)] =
        [(100, 0), (400, 0), (50, MS / 2)].map(|(steps, more)| job(steps, |_, _| more));
    let diff = |other: &Trace| {
        let ran = run(commtrace()
            .args(["diff", "--json", "--per-step", "--fail-above", "10%"])
            .args([&short.dir, &other.dir]));
        let found: Value = serde_json::from_str(&ran.stdout).unwrap();
        (ran.code, (100.0 * found["steps"]["change"].as_f64().unwrap()).round() as i64)
    };
    assert!(matches!([diff(&long), diff(&slow)], [(0, 0), (1, 49..=50)]), "{:?}", [diff(&long), diff(&slow)]);
}
