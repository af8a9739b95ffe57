//! Notes beside the trace how long the job lives, and when each of its processes on this node ends.
//!
//! A buffer is closed for writing when its mapping goes, so the kernel tells of each end, and nothing polls the job.

use std::{
    collections::HashMap,
    fs,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use commtrace_analyzer::{WATCH_EXTENSION, Watch, unix_now};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
};

use super::directory;

/// In between, it is a hundredth of the job's age.
const PERIODS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(10)];

struct Observer {
    dir: PathBuf,
    watch: Watch,
    inotify: Option<Arc<Inotify>>,
    processes: HashMap<WatchDescriptor, u64>,
    has_trace: bool,
}

#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Observer>>);

impl Heartbeat {
    /// Before the job starts, so that none of its files is missed.
    pub fn new(dir: &Path) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        let inotify = inotify
            .filter(|it| it.add_watch(dir, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO).is_ok())
            .map(Arc::new);
        let watch = Watch { since: unix_now(), ..Watch::default() };
        Self(Arc::new(Mutex::new(Observer {
            dir: dir.into(),
            watch,
            inotify,
            processes: HashMap::new(),
            has_trace: false,
        })))
    }

    fn with<T>(&self, change: impl FnOnce(&mut Observer) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn start(&self) {
        let (this, started) = (self.clone(), Instant::now());
        let _ = thread::Builder::new().spawn(move || {
            let (inotify, mut next) = (this.with(|it| it.inotify.clone()), started + PERIODS[0]);
            while this.with(|it| it.watch.exit_code.is_none()) {
                let mut events = Vec::from_iter(inotify.as_ref().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
                let wait = next.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
                let _ = poll(&mut events, PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
                this.with(Observer::take_events);
                if Instant::now() >= next {
                    this.with(|it| it.watch.exit_code.is_none().then(|| it.write()));
                    next = Instant::now() + (started.elapsed() / 100).clamp(PERIODS[0], PERIODS[1]);
                }
            }
        });
    }

    /// A job that succeeded needs no such note.
    pub fn stop(&self, exit_code: i32, was_hung: bool) {
        self.with(|it| {
            it.take_events();
            (it.watch.exit_code, it.watch.was_hung) = (Some(exit_code), was_hung);
            if exit_code == 0 { drop(fs::remove_file(it.file())) } else { it.write() }
        });
    }
}

impl Observer {
    fn file(&self) -> PathBuf {
        self.dir.join(format!("run-{:x}.{WATCH_EXTENSION}", self.watch.since))
    }

    fn take_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        for event in std::iter::from_fn(|| inotify.read_events().ok()).flatten() {
            let process = |name: &str| u64::from_str_radix(name.strip_suffix(".0.cbuf")?.rsplit('-').next()?, 16).ok();
            if let Some((name, process)) = event.name.as_ref().and_then(|name| Some((name, process(name.to_str()?)?))) {
                self.processes.extend(
                    inotify.add_watch(&self.dir.join(name), AddWatchFlags::IN_CLOSE_WRITE).map(|it| (it, process)),
                );
            } else if event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE) {
                self.watch.deaths.extend(self.processes.get(&event.wd).map(|&process| (process, unix_now())));
            }
        }
    }

    fn write(&mut self) {
        self.has_trace = self.has_trace || !directory::recorded_files(&self.dir).is_empty();
        self.watch.until = unix_now();
        // Without the note, less is known of a hang, and nothing is lost.
        let unfinished = self.dir.join(format!(".run-{:x}.{WATCH_EXTENSION}", self.watch.since));
        if self.has_trace
            && fs::write(&unfinished, self.watch.block()).and_then(|()| fs::rename(&unfinished, self.file())).is_err()
        {
            let _ = fs::remove_file(unfinished);
        }
    }
}
