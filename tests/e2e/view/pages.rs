//! Makes the traces that `viewer/tests` look at in a browser, and runs those tests.

use std::{fs, path::Path, process::Command};

use commtrace_synthetic::{Host, Message, RankWriter, WORLD};
use serde_json::json;

use super::Viewer;
use crate::harness::{
    Trace,
    background::Background,
    commtrace,
    dataset::{foreign, store},
    repository, run, scratch,
    ucx::{open_mpi, use_ucx},
};

fn record_jobs(work: &Path, shelf: &Path) {
    let mpi = open_mpi();
    let mut melt = mpi.launch_packaged(2, "lmp");
    melt.args(["-in", "/usr/share/lammps/examples/melt/in.melt"]).env("OMP_NUM_THREADS", "1").current_dir(work);
    Trace::at(shelf.join("melt")).record(use_ucx(&mut melt)).succeeded();

    let nested = mpi.launch(4, mpi.compile("view/nested.c", &[], work));
    Trace::at(shelf.join("my runs/nested")).record(&nested).succeeded();

    let mut deadlock = mpi.launch(3, mpi.compile("survival/deadlock.c", &[], work));
    let options = ["--no-export", "--hang-timeout", "2s", "--kill-on-hang"];
    assert_eq!(run(&mut Trace::at(shelf.join("deadlock")).command(&options, deadlock.current_dir(work))).code, 124);

    let (endings, partial) = (mpi.compile("endings/endings.c", &[], work), Trace::at(shelf.join("partial")));
    for name in ["fails_later", "none"] {
        run(&mut Trace::at(shelf.join("retried"))
            .command(&["--no-export", "--append"], mpi.launch(2, &endings).arg(name)));
    }
    partial.record(mpi.launch(2, &endings).arg("none")).succeeded();
    fs::remove_file(&crate::harness::evidence::files(&partial.dir, &["ctrace"])[0]).unwrap();
}

/// 48 ranks on 3 hosts meet in 4 barriers, and then rank 40 sends rank 41 the only message.
fn write_wide(dir: &Path) {
    fs::create_dir(dir).unwrap();
    for rank in 0..48 {
        let mut writer = RankWriter::create(dir, rank, 48, Host { number: rank / 16, ..Host::default() });
        (0..4).for_each(|_| writer.barrier(WORLD));
        let message = |peer| Message { comm: WORLD, peer, tag: 0, bytes: 8 };
        match rank {
            40 => writer.send(message(41)),
            41 => writer.recv(message(40), message(40)),
            _ => {}
        }
        writer.finish();
    }
}

/// Those that are too large or too slow for the overview's tests. The job runs until the tests end it.
fn start_others(work: &Path, shelf: &Path) -> Background {
    let mpi = open_mpi();
    Trace::at(shelf.join("one-sided")).record(&mpi.launch(2, mpi.compile("view/one_sided.c", &[], work))).succeeded();

    Trace::at(shelf.join("exchanges")).record(&mpi.launch(6, mpi.compile("view/exchanges.c", &[], work))).succeeded();
    crate::waiting::steps::write(
        &shelf.join("stall"),
        5000,
        |step, rank| if (step, rank) == (4100, 2) { 20_000_000 } else { 0 },
    );
    for rank in 0..2 {
        let dir = shelf.join(format!("nodes/{rank}"));
        fs::create_dir_all(&dir).unwrap();
        let mut writer = RankWriter::create(&dir, rank, 2, Host { number: rank, ..Host::default() });
        writer.barrier(WORLD);
        writer.finish();
    }

    fs::create_dir(shelf.join("long")).unwrap();
    let mut writer = RankWriter::create(&shelf.join("long"), 0, 1, Host::default());
    (0..2_100_000).for_each(|_| writer.barrier(WORLD));
    writer.finish();

    let mut live = mpi.launcher_with_timeout("900");
    live.args(["-n", "1"]).arg(commtrace().get_program()).args(["exec", "-o"]).arg(shelf.join("live"));
    live.envs(commtrace().get_envs().filter_map(|(name, value)| Some((name, value?))));
    Background::start(live.arg(mpi.compile("view/on_demand.c", &[], work)).current_dir(work))
}

fn write_datasets(shelf: &Path) {
    let mut files = foreign();
    let nodes = &mut files["graph/graph.msgpack"]["nodes"];
    let slice = |id: u64| json!({"rank_id": 0, "mem_type": "MS_CCU", "offset": id * 4096, "len": 1024});
    nodes[2]["src_groups"][0] = (10..18).map(slice).collect();
    nodes[2]["src_groups"][1] = json!([slice(3)]);
    let half = json!({"rank_id": 0, "mem_type": "MS_CCU", "offset": 10 * 4096, "len": 512});
    nodes[2]["src_groups"][0].as_array_mut().unwrap().push(half);
    nodes[7]["note"] = "<img src=x onerror=\"window.hacked=1\">".into();
    store(&files, &shelf.join("ccu"));
    store(&files, &shelf.join("damaged"));
    let graph = shelf.join("damaged/graph/graph.msgpack");
    fs::write(&graph, &fs::read(&graph).unwrap()[..500]).unwrap();
}

#[test]
fn every_page_works_in_a_browser() {
    let work = scratch();
    let (shelf, empty, page) = (work.path().join("shelf"), work.path().join("empty"), work.path().join("summary.html"));
    record_jobs(work.path(), &shelf);
    write_wide(&shelf.join("wide"));
    write_datasets(&shelf);
    let solver = repository().join("tests/fixtures/version-2-samples");
    run(Command::new("cp").arg("-r").arg(solver).arg(shelf.join("solver"))).succeeded();
    fs::create_dir(&empty).unwrap();
    run(commtrace().arg("report").arg(shelf.join("my runs/nested")).arg("--html").arg(&page)).succeeded();

    let _live = start_others(work.path(), &work.path().join("others"));

    let [full, empty, others] = [shelf, empty, work.path().join("others")].map(|dir| Viewer::of(&dir, &[]));
    let mut tests = Command::new("npm");
    tests.args(["test", "--silent"]).current_dir(repository().join("viewer"));
    tests.env("VIEWER_URL", &full.url).env("EMPTY_VIEWER_URL", &empty.url).env("OTHER_VIEWER_URL", &others.url);
    run(tests.env("SUMMARY_FILE", page).env("LIVE_JOB_DIR", work.path())).succeeded();
}
