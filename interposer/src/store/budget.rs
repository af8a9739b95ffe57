//! How much this process may hold in the trace directory or in the spool, and when to look at that again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant, SystemTime},
};

use commtrace_format::{BUFFER_EXTENSION, FILE_EXTENSION, Limit};
use commtrace_settings::{
    Allowance, FreeSpace, Usage, file_size_limit, launcher_node_size, launcher_size, spool_ceiling, trace_ceiling,
};

use crate::sys::{config::config, sleeper::Next};

/// Under a limit on the size of files, a process keeps no more than this many.
const MAX_SEGMENTS: u64 = 64;
/// Bytes a second. A server is asked no more often than it could be filled at this rate.
const FASTEST_FILLING: u64 = 32 << 30;
/// With less than this free, a second is too long to wait between looks.
const LITTLE_SPACE: u64 = 1 << 30;

static JOB_SIZE: AtomicU32 = AtomicU32::new(0);
static TRACED: AtomicU32 = AtomicU32::new(1);

/// Notes that the job has at least this many ranks.
pub fn learn_job_size(size: u32) {
    if JOB_SIZE.fetch_max(size, Ordering::Relaxed) < size {
        let ranks = config().ranks.as_ref();
        let traced = ranks.map_or(size, |(ranks, _)| ranks.count_below(size));
        TRACED.fetch_max(traced, Ordering::Relaxed);
    }
}

/// The processes that share the trace directory, as far as is known yet.
fn traced_processes() -> u32 {
    TRACED.load(Ordering::Relaxed)
}

/// `None` if the user has said how much each keeps.
pub fn sharers_at_start() -> Option<u32> {
    learn_job_size(launcher_size().unwrap_or(1));
    config().max_size.is_none().then(traced_processes)
}

enum Kind {
    Fixed(u64),
    Trace(EarlierAttempts),
    /// With the most processes that the node can have.
    Spool(u32),
}

pub struct Budget {
    directory: PathBuf,
    kind: Kind,
    pub allowance: Allowance,
    /// The longest that a file may be.
    pub max_length: u64,
    free: u64,
    /// What a write that was refused has taught, and until when that holds.
    refusal: Option<((u64, Limit), Instant)>,
    next_look: Instant,
    written_since_look: u64,
    processes_at_look: u32,
}

impl Budget {
    pub fn of_trace() -> Self {
        let earlier = EarlierAttempts { before: SystemTime::now(), bytes: 0, next_count: Some(Instant::now()) };
        Self::new(config().dir.path().into(), config().max_size.map_or(Kind::Trace(earlier), Kind::Fixed))
    }

    pub fn of_spool() -> Self {
        // Safety: the call takes no pointers.
        let cpus = || unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32;
        Self::new(config().spool_dir.clone(), Kind::Spool(launcher_node_size().unwrap_or_else(cpus)))
    }

    /// It asks the file system nothing yet, since that may stall.
    fn new(directory: PathBuf, kind: Kind) -> Self {
        Self {
            directory,
            kind,
            allowance: FreeSpace::UNLIMITED.share(1, Usage::default(), 0),
            max_length: u64::MAX,
            free: u64::MAX,
            refusal: None,
            next_look: Instant::now(),
            written_since_look: 0,
            processes_at_look: 0,
        }
    }

    pub fn is_fixed(&self) -> bool {
        matches!(self.kind, Kind::Fixed(_))
    }

    /// Brings the allowance up to date, if need be, before `length` bytes are added to what is `held`.
    pub fn before_writing(&mut self, length: u64, held: Usage) {
        self.written_since_look += length;
        if self.written_since_look > (self.allowance.bytes.0 / 16).max(16 << 10)
            || self.processes_at_look != traced_processes()
            || Instant::now() >= self.next_look
        {
            self.look(held);
        }
    }

    /// Looks at the free space while nothing is written, and says when to do so again.
    pub fn watch(&mut self, held: Usage) -> Next {
        if self.free < FASTEST_FILLING || Instant::now() >= self.next_look {
            self.look(held);
        }
        if self.free < LITTLE_SPACE { Next::Soon } else { Next::Second }
    }

    /// Learns from a write that failed. A file system can refuse what it showed to be free, under a quota that it
    /// hides.
    pub fn after_failure(&mut self, error: &io::Error, held: Usage) {
        let lesson = match error.raw_os_error() {
            Some(libc::ENOSPC) => Some((Limit::FreeSpace, Duration::from_secs(60))),
            Some(libc::EDQUOT) => Some((Limit::Quota, Duration::from_secs(24 * 3600))),
            _ => None,
        };
        self.refusal = lesson.map(|(limit, time)| ((held.bytes / 4, limit), Instant::now() + time)).or(self.refusal);
        self.look(held);
    }

    fn look(&mut self, held: Usage) {
        let (now, processes) = (Instant::now(), traced_processes());
        (self.written_since_look, self.processes_at_look, self.max_length) = (0, processes, file_size_limit());
        let space = if self.is_fixed() { FreeSpace::UNLIMITED } else { FreeSpace::of(&self.directory) };
        self.free = space.bytes.0;
        self.next_look = now + Duration::from_secs((self.free / FASTEST_FILLING).clamp(1, 30));
        let (sharers, earlier, ceiling) = match &mut self.kind {
            Kind::Fixed(size) => (1, 0, (*size, Limit::MaxSize)),
            Kind::Trace(earlier) => {
                // Listing a large job's directory costs its server, so it is put off until the answer could matter.
                if held.bytes > space.share(processes, held, 0).bytes.0 / 16 {
                    earlier.update(&self.directory);
                }
                (processes, earlier.bytes, (trace_ceiling(processes), Limit::Ceiling))
            }
            Kind::Spool(on_node) => {
                let sharers = processes.min(*on_node);
                (sharers, 0, (spool_ceiling(sharers), Limit::Ceiling))
            }
        };
        self.allowance = space.share(sharers, held, earlier);
        let refused = self.refusal.filter(|&(_, until)| now < until && !self.is_fixed()).map(|(bytes, _)| bytes);
        let in_files = (self.max_length.saturating_mul(MAX_SEGMENTS), Limit::FileSize);
        self.allowance.bytes = [ceiling, in_files].into_iter().chain(refused).fold(self.allowance.bytes, Ord::min);
    }
}

/// What earlier starts of the job have left in the trace directory. It is never removed to make space.
struct EarlierAttempts {
    before: SystemTime,
    bytes: u64,
    next_count: Option<Instant>,
}

impl EarlierAttempts {
    /// The sizes of this many files stand for all.
    const SAMPLE: usize = 64;

    fn update(&mut self, directory: &Path) {
        if self.next_count.is_none_or(|time| Instant::now() < time) {
            return;
        }
        let files = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let files: Vec<_> = files
            .filter(|file| file.extension().is_some_and(|it| it == FILE_EXTENSION || it == BUFFER_EXTENSION))
            .collect();
        let step = files.len().div_ceil(Self::SAMPLE).max(1);
        let sample = files.iter().step_by(step).filter_map(|file| file.metadata().ok());
        // A file's time is coarser than the clock. Those of ranks that started a little earlier are not old either.
        let is_old =
            |file: &fs::Metadata| file.modified().is_ok_and(|time| time + Duration::from_millis(20) < self.before);
        self.bytes = sample.filter(is_old).map(|file| file.len() * step as u64).sum();
        // They can only become fewer, as under `--overwrite`. The job as a whole lists once a second at most.
        self.next_count = (self.bytes > 0).then(|| Instant::now() + Duration::from_secs(traced_processes().into()));
    }
}
