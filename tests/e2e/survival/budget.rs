//! By default a trace leaves the job its room, on the disk and in memory, and gives up detail but no total.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use nix::{
    sys::{stat::Mode, statvfs::statvfs},
    unistd::mkfifo,
};
use tempfile::TempDir;

use crate::harness::{
    Mpi, Ran, Report, Trace,
    background::{Background, signal},
    compile_without_mpi,
    evidence::{files, notes_mention, read_report, report_command, rows, warnings},
    namespace::Namespace,
    runtimes, runtimes_with, scratch,
    standin::{self, Library},
};

const MIB: u64 = 1 << 20;
/// A call that never repeats takes over 10 bytes.
const CALLS_PER_MIB: u64 = 100_000;

/// A small file system for the trace and the job's result, and another for the spool.
struct Node {
    dir: TempDir,
    namespace: Namespace,
}

impl Node {
    fn new(disk: &str, spool: &str) -> Self {
        let node = Self { dir: scratch(), namespace: Namespace::new() };
        node.namespace.mount_tmpfs(&node.path("disk"), disk);
        node.namespace.mount_tmpfs(&node.path("spool"), spool);
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The same place, for the test itself.
    fn seen(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}", self.namespace.pid(), self.path(name).display()).into()
    }

    fn free(&self) -> u64 {
        let disk = statvfs(&self.seen("disk")).unwrap();
        disk.blocks_available() * disk.fragment_size()
    }

    /// Has a neighbour take `length` more bytes. False if the disk is full before that.
    fn take(&self, length: u64) -> bool {
        let mut file = File::options().create(true).append(true).open(self.seen("disk/neighbour")).unwrap();
        file.write_all(&vec![1; length as usize]).is_ok()
    }

    fn command(&self, mpi: Mpi, ranks: u64, options: &[&str]) -> Command {
        let program = mpi.compile("survival/ring_and_result.c", &[], self.dir.path());
        let mut job = mpi.launch(ranks as usize, program);
        job.args([self.path("disk/result"), self.path("done")]).env("COMMTRACE_SPOOL_DIR", self.path("spool"));
        self.namespace.enter(&Trace::at(self.path("disk/trace")).command(options, &job))
    }

    fn start(&self, command: &mut Command, ranks: u64) -> Job<'_> {
        File::create(self.path("done")).unwrap();
        Job { node: self, process: Background::start(command), ranks, lines: 0, rings: 0, sends: 0 }
    }

    fn launch(&self, ranks: u64, options: &[&str]) -> Job<'_> {
        self.start(&mut self.command(runtimes()[0], ranks, options), ranks)
    }
}

fn size_of(dir: &Path) -> u64 {
    let sizes = fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some(if metadata.is_dir() { size_of(&entry.path()) } else { metadata.blocks() * 512 })
    });
    sizes.sum()
}

/// `ring_and_result.c`, with the count of what each rank was told to do.
struct Job<'a> {
    node: &'a Node,
    process: Background,
    ranks: u64,
    lines: u64,
    rings: u64,
    sends: u64,
}

impl Job<'_> {
    #[track_caller]
    fn order(&mut self, line: String, mut meanwhile: impl FnMut()) {
        self.process.type_line(&line);
        self.lines += 1;
        let is_done = || self.node.path("done").metadata().unwrap().len() == self.lines;
        self.process.wait_for(&line, || {
            meanwhile();
            is_done().then_some(())
        });
    }

    /// Makes more than `mib` of trace over all ranks.
    #[track_caller]
    fn call_while(&mut self, mib: u64, meanwhile: impl FnMut()) {
        let sends = mib * CALLS_PER_MIB / self.ranks;
        (self.rings, self.sends) = (self.rings + 1, self.sends + sends);
        self.order(format!("calls {sends}"), meanwhile);
    }

    #[track_caller]
    fn call(&mut self, mib: u64) {
        self.call_while(mib, || ());
    }

    #[track_caller]
    fn write(&mut self, length: u64) {
        self.order(format!("write {length}"), || ());
    }

    /// Lets the job end, and requires exact totals.
    #[track_caller]
    fn finish(mut self) -> (Ran, Report) {
        let ran = self.process.finish().succeeded();
        assert_eq!(warnings(&ran), [""; 0]);
        let report = read_report(&mut report_command(&[&self.node.seen("disk/trace")]));
        let (ranks, sends, rings) = (self.ranks, self.sends, self.rings);
        assert_eq!(report.function("MPI_Bsend").0, ranks * sends, "{}", report.0);
        assert_eq!(report.function("MPI_Ibarrier").0, ranks * self.lines, "{}", report.0);
        assert_eq!(report.pairs(), Vec::from_iter((0..ranks).map(|rank| [rank, (rank + 1) % ranks, rings, 8 * rings])));
        assert_eq!((report.number("/lost_calls"), &report.matching()[1..3]), (0, &[0, 0][..]), "{}", report.0);
        assert!(!notes_mention(&report, "tail") && !notes_mention(&report, "damaged"), "{}", report.0);
        (ran, report)
    }

    #[track_caller]
    fn finish_having_dropped(self, why: &str) -> Ran {
        let (ran, report) = self.finish();
        let note = format!("The oldest {} calls of rank", report.number("/dropped_calls"));
        assert!(notes_mention(&report, &note) && notes_mention(&report, why), "{}", report.0["notes"]);
        ran
    }
}

/// The job makes more calls than the disk could hold. Then, while it makes none, a neighbour takes what the job does not
/// need, as fast as the trace gives way. Then it goes on.
fn share_a_small_disk(ranks: u64) {
    for (storage, mpi) in ["local", "network"].into_iter().zip(runtimes().into_iter().cycle().skip(ranks as usize / 4))
    {
        println!("{storage}, {mpi:?}");
        let node = Node::new("size=16m", "size=64m");
        let mut job = node.start(&mut node.command(mpi, ranks, &["--no-export", "--storage", storage]), ranks);
        job.call_while(16, || assert!(node.free() > 10 * MIB, "{} bytes are free", node.free()));
        job.write(8 * MIB);
        job.write(0);

        // Buffers that were asked to be on the disk stay there.
        let buffers = if storage == "local" { files(&node.seen("disk/trace"), &["cbuf"]).len() as u64 } else { 0 };
        for _ in 0..28 - buffers.div_ceil(2) {
            job.process.wait_for("room for the neighbour", || (node.free() >= MIB).then_some(()));
            assert!(node.take(MIB / 2));
        }
        job.process.wait_for("room for the result", || (node.free() >= MIB + MIB / 8).then_some(()));
        job.call(3);
        job.write(MIB);
        job.finish_having_dropped("to leave the job free space");
    }
}

#[test]
fn one_rank_shares_a_small_disk() {
    share_a_small_disk(1);
}

#[test]
fn four_ranks_share_a_small_disk() {
    share_a_small_disk(4);
}

#[test]
fn sixteen_ranks_share_a_small_disk() {
    share_a_small_disk(16);
}

#[test]
fn totals_survive_a_neighbour_that_takes_every_free_byte() {
    for storage in ["local", "network"] {
        let node = Node::new("size=16m", "size=64m");
        let mut job = node.launch(2, &["--no-export", "--storage", storage]);
        job.call(3);
        job.process.wait_for("the trace", || (size_of(&node.seen("disk/trace")) > MIB).then_some(()));
        job.call_while(3, || while node.take(MIB) {});
        job.finish_having_dropped("free space");
    }
}

#[test]
fn a_disk_that_is_nearly_full_at_the_start() {
    let node = Node::new("size=16m", "size=64m");
    assert!(node.take(14 * MIB + MIB / 2));
    let mut job = node.launch(4, &[]);
    job.call(2);
    job.write(MIB);
    let ran = job.finish_having_dropped("free space");
    assert!(ran.stderr.contains("wrote no timeline") && node.free() > MIB / 4, "{ran:#?}");
}

#[test]
fn the_buffers_of_many_threads_count_too() {
    for storage in ["local", "network"] {
        let node = Node::new("size=8m", "size=8m");
        let mut job = node.launch(1, &["--no-export", "--storage", storage]);
        (job.rings, job.sends) = (1, 40 * 100);
        job.order("threads 40".into(), || ());
        assert!(size_of(&node.seen("spool")) < 2 * MIB);
        job.write(6 * MIB);
        job.finish();
    }
}

#[test]
fn definitions_that_outgrow_the_disk_are_given_up_too() {
    let node = Node::new("size=1m", "size=64m");
    let open_mpi = runtimes_with(Mpi::is_open_mpi)[0];
    let mut job = node.start(&mut node.command(open_mpi, 1, &["--no-export"]), 1);
    job.order("comms 9000".into(), || ());
    job.write(MIB / 8);
    assert!(matches!(warnings(&job.process.finish().succeeded())[..], [only] if only.contains("No space left")));
    let report = read_report(&mut report_command(&[&node.seen("disk/trace")]));
    assert!(report.function("MPI_Comm_dup").0 + report.number("/lost_calls") >= 9000, "{}", report.0);
    assert!(notes_mention(&report, "No space left"), "{}", report.0["notes"]);
    assert_eq!(rows(&report, "per_rank")[0]["ending"], "finished");
}

#[test]
fn the_job_is_left_inodes() {
    let node = Node::new("size=16m,nr_inodes=16", "size=64m");
    let mut job = node.launch(4, &["--no-export"]);
    job.call(4);
    job.write(MIB);
    job.finish_having_dropped("free inodes");
}

#[test]
fn the_job_is_left_its_quota() {
    let node = Node::new("size=64m", "size=64m");
    let quota = compile_without_mpi("survival/quota.c", &["-shared", "-fPIC"], node.dir.path());
    let mut command = node.command(runtimes()[0], 2, &["--no-export"]);
    let mut job = node.start(command.env("LD_PRELOAD", quota).env("QUOTA_DIRECTORY", node.path("disk/trace")), 2);
    job.call(4);
    assert!(size_of(&node.seen("disk/trace")) <= 2 * MIB);
    job.finish_having_dropped("quota");
}

#[test]
fn restarts_and_their_timelines_leave_room_for_the_next_step() {
    let node = Node::new("size=8m", "size=64m");
    for _ in 0..4 {
        let mut job = node.launch(1, &["--append"]);
        job.call(2);
        let ran = job.process.finish().succeeded();
        assert!(ran.stderr.contains("trace.pftrace (") && ran.stderr.contains("to leave room on the disk"), "{ran:#?}");
    }
    assert!(node.free() > 4 * MIB, "{}", node.free());
}

#[test]
fn the_ranks_of_a_node_share_a_small_spool() {
    let node = Node::new("size=8m", "size=8m");
    let mut job = node.launch(4, &["--no-export", "--storage", "network"]);
    job.call_while(8, || assert!(size_of(&node.seen("spool")) < 3 * MIB));
    job.finish_having_dropped("free space");
}

/// The directory stalls, since the file that a buffer is next copied to is a pipe that nobody reads.
#[test]
fn a_spool_gives_way_while_the_directory_stalls() {
    let node = Node::new("size=64m", "size=8m");
    let mut job = node.launch(1, &["--no-export", "--storage", "network"]);
    let copy = job.process.wait_for("a copy", || files(&node.seen("disk/trace"), &["cbuf"]).pop());
    let (pipe, pid) = (copy.with_extension("cbuf.new"), copy.to_str().unwrap().rsplit('-').nth(1).unwrap());
    job.process.wait_for("the pipe", || mkfifo(&pipe, Mode::S_IRWXU).ok());
    job.write(0);
    job.process.wait_for("the stall", || {
        let calls = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|task| task.unwrap().path().join("wchan"));
        calls.filter_map(|file| fs::read_to_string(file).ok()).find(|it| it == "wait_for_partner" || it == "fifo_open")
    });
    job.call(4);
    assert!((MIB..2 * MIB).contains(&size_of(&node.seen("spool"))));
    fs::write(node.seen("spool/neighbour"), vec![1; 6 * MIB as usize]).unwrap();
    job.process.wait_for("the spool to shrink", || (size_of(&node.seen("spool")) < 7 * MIB).then_some(()));

    fs::read(&pipe).unwrap();
    assert!(matches!(warnings(&job.process.finish().succeeded())[..], [only] if only.contains("not keeping up")));
    let report = read_report(&mut report_command(&[&node.seen("disk/trace")]));
    assert!(report.function("MPI_Bsend").0 + report.number("/lost_calls") >= job.sends, "{}", report.0);
    assert!(notes_mention(&report, "did not keep up") && !notes_mention(&report, "disk"), "{}", report.0["notes"]);
}

/// Only root can make a cgroup, so the job is shown the files of one.
#[test]
fn a_spool_in_memory_heeds_the_cgroup() {
    let node = Node::new("size=64m", "size=1g");
    node.namespace.mount_tmpfs(Path::new("/sys/fs/cgroup"), "rw");
    let root = PathBuf::from(format!("/proc/{}/root/sys/fs/cgroup", node.namespace.pid()));
    let statistics = format!("active_file {}\ninactive_file {}\n", 3 * MIB, 5 * MIB);
    fs::write(root.join("memory.stat"), statistics).unwrap();
    fs::write(root.join("memory.max"), format!("{}\n", 1000 * MIB)).unwrap();
    fs::write(root.join("memory.current"), format!("{}\n", 992 * MIB)).unwrap();
    let mut job = node.launch(2, &["--no-export", "--storage", "network"]);
    job.call_while(6, || assert!(size_of(&node.seen("spool")) < 3 * MIB));
    job.finish_having_dropped("memory");
}

/// The test double writes no log, so the test writes where NCCL would have.
#[test]
fn a_log_that_grows_keeps_its_start_and_its_end() {
    let node = Node::new("size=8m", "size=64m");
    let program = Library::Nccl.compile("steps.c", node.dir.path());
    let mut job = standin::launch(&program, 0..1);
    // It waits for a second rank that never comes.
    job.args(["plain", "2"]);
    let command = Trace::at(node.path("disk/trace")).command(&["--no-export", "--nccl-log"], &job);
    let mut process = Background::start(&mut node.namespace.enter(&command));
    let trace = node.seen("disk/trace");
    let name = process.wait_for("the log's name", || {
        let text = String::from_utf8_lossy(&fs::read(files(&trace, &["ctrace"]).pop()?).ok()?).into_owned();
        Some(text.split_once("/%h-%p-")?.1.get(.."01234567.nccl.log".len())?.to_owned())
    });
    let buffer = process.wait_for("a buffer", || files(&trace, &["cbuf"]).pop());
    let [_, pid, host] = buffer.file_name().unwrap().to_str().unwrap().rsplitn(3, '-').collect::<Vec<_>>()[..] else {
        panic!("{buffer:?}")
    };
    let mut log = File::create(trace.join(format!("{}-{pid}-{name}", host.split('.').next().unwrap()))).unwrap();
    writeln!(log, "node:1:1 [0] init.cc:1 NCCL WARN First").unwrap();
    for _ in 0..10 {
        log.write_all("node:1:1 [0] NCCL INFO Busy.....\n".repeat(32 << 10).as_bytes()).unwrap();
        process.wait_for("room for the job", || (node.free() > 5 * MIB).then_some(()));
    }
    writeln!(log, "node:1:1 [0] init.cc:2 NCCL WARN Last").unwrap();
    signal(pid.parse().unwrap(), libc::SIGKILL);
    process.finish();
    let report = read_report(&mut report_command(&[&trace]));
    assert_eq!(Vec::from_iter(rows(&report, "runtime_log").iter().map(|line| &line["message"])), ["First", "Last"]);
    assert!(notes_mention(&report, "middle of NCCL's log"), "{}", report.0);
}
