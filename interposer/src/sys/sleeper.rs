//! A thread of ours that sleeps between chores, and that the job does not notice.
//!
//! It gets none of the job's signals, and it has its own table of descriptors. So the files that it opens take no
//! descriptor from the job and shift no numbers, and it can open them when the job has none left.
//!
//! It is no `std::thread`, whose start takes the loader's lock. A job that makes its first call from a library's
//! constructor holds that lock while it waits for us.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    fs,
    mem::{self, MaybeUninit},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::PathBuf,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use super::{
    guard::{lock, without_signals},
    identity,
    objects::thread_local_size,
    stop,
};

pub const HALF_SECOND_NS: u64 = 500_000_000;
const STACK_SIZE: usize = 512 << 10;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread is a sleeper.
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// When a chore is to be done again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    Now,
    /// 47 times a second, which no program's steps are likely to keep in step with.
    Sample,
    /// The same at 11 times a second.
    SlowSample,
    /// At the next tenth of a second.
    Soon,
    HalfSecond,
    /// At the next whole second of wall time, so that all ranks are disturbed at one moment.
    Second,
}

impl Next {
    fn time(self) -> Instant {
        let period = match self {
            Self::Now => return Instant::now(),
            Self::Sample => 21_277_000,
            Self::SlowSample => 90_907_000,
            Self::Soon => 100_000_000,
            Self::HalfSecond => HALF_SECOND_NS,
            Self::Second => 1_000_000_000,
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let until = |period| period - now % period;
        // A pulse has promised the next one for the half second.
        Instant::now() + Duration::from_nanos(until(period).min(until(period.max(HALF_SECOND_NS))))
    }
}

/// A closure on the stack of a thread that waits for it to be run.
struct Request(*mut (dyn FnMut() + Send));

// Safety: the closure is `Send`, and its owner leaves it alone meanwhile.
unsafe impl Send for Request {}

#[derive(Default)]
struct State {
    request: Option<Request>,
    is_serving: bool,
    is_woken: bool,
    is_stopping: bool,
    /// The thread's id, and its directory in `/proc`, which may count in another namespace.
    task: Option<(u32, PathBuf)>,
}

#[derive(Default)]
struct Control {
    thread: Option<libc::pthread_t>,
    cannot_start: bool,
    /// The one CPU that the thread has been put on.
    cpu: Option<c_int>,
    /// Until when the CPU is taken to be shared with other busy threads.
    is_crowded_until: Option<Instant>,
}

pub struct Sleeper {
    /// It is told whether the thread ends after it.
    chore: fn(bool) -> Next,
    /// Held by the job's thread that starts or stops it, or has a request.
    control: Mutex<Control>,
    state: Mutex<State>,
    called: Condvar,
    answered: Condvar,
}

impl Sleeper {
    pub fn new(chore: fn(bool) -> Next) -> Self {
        let (control, state) = Default::default();
        Self { chore, control, state, called: Condvar::new(), answered: Condvar::new() }
    }

    /// Starts the thread unless it runs. False if it cannot be started.
    pub fn start(&'static self) -> bool {
        self.started().thread.is_some()
    }

    fn started(&'static self) -> MutexGuard<'static, Control> {
        let mut control = lock(&self.control);
        if control.thread.is_none() && !control.cannot_start {
            *lock(&self.state) = State::default();
            let thread = spawn(move || self.serve());
            *control = Control { thread, cannot_start: thread.is_none(), ..Control::default() };
        }
        control
    }

    /// Runs `work` on the thread and waits for it. If that cannot be started, runs it here.
    pub fn run<T: Send>(&'static self, work: impl FnOnce() -> T + Send) -> T {
        // A handler that ends the process or jumps away would leave the request behind.
        without_signals(|| {
            let mut control = self.started();
            if control.thread.is_none() {
                drop(control);
                return work();
            }
            let (mut work, mut result) = (Some(work), None);
            let mut call = || result = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
            // Safety: only the lifetime changes, and this function waits below until the closure has returned.
            let request = Request(unsafe { mem::transmute::<&mut (dyn FnMut() + Send), _>(&mut call) });
            let mut state = lock(&self.state);
            if let Some((task, _)) = state.task {
                control.bring_to_this_cpu(task);
            }
            (state.request, state.is_serving) = (Some(request), true);
            drop(state);
            self.called.notify_one();
            if lock(&self.state).is_serving {
                control.make_way();
            }
            drop(self.answered.wait_while(lock(&self.state), |state| state.is_serving));
            result.expect("the request was served").unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// Has the chore done now.
    pub fn wake(&self) {
        lock(&self.state).is_woken = true;
        self.called.notify_one();
    }

    /// Whether the thread runs or waits for a CPU, and not for a disk or a server.
    pub fn is_computing(&self) -> bool {
        let task = lock(&self.state).task.clone();
        let status = task.and_then(|(_, directory)| fs::read_to_string(directory.join("stat")).ok());
        status.is_some_and(|status| status.rsplit(") ").next().is_some_and(|fields| fields.starts_with('R')))
    }

    /// Ends the thread after one more chore, if `is_unused` still holds. It can be started again.
    pub fn stop(&self, is_unused: impl FnOnce() -> bool) {
        let mut control = lock(&self.control);
        if let Some(thread) = control.thread.take_if(|_| is_unused()) {
            lock(&self.state).is_stopping = true;
            self.wake();
            // Safety: the thread was made joinable, and is joined once.
            unsafe { libc::pthread_join(thread, std::ptr::null_mut()) };
        }
    }

    fn serve(&self) {
        // Only a panic that is caught here lets the thread go on to answer those who wait for it.
        let directory =
            catch_unwind(|| fs::canonicalize("/proc/thread-self")).ok().and_then(Result::ok).unwrap_or_default();
        let (mut due, mut has_failed) = (Instant::now(), false);
        let mut state = lock(&self.state);
        state.task = Some((identity::thread_id(), directory));
        loop {
            if let Some(Request(call)) = state.request.take() {
                drop(state);
                // Safety: the closure's owner waits until `is_serving` is false. It catches its own panics.
                unsafe { (*call)() };
                lock(&self.state).is_serving = false;
                self.answered.notify_one();
                state = lock(&self.state);
            } else if mem::take(&mut state.is_woken) || Instant::now() >= due {
                let is_last = state.is_stopping;
                drop(state);
                let next = if has_failed { None } else { catch_unwind(|| (self.chore)(is_last)).ok() };
                if next.is_none() && !mem::replace(&mut has_failed, true) {
                    stop::switch_off();
                }
                if is_last {
                    return;
                }
                due = next.unwrap_or(Next::Second).time();
                state = lock(&self.state);
            } else {
                let waited = self.called.wait_timeout(state, due.saturating_duration_since(Instant::now()));
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }
}

impl Control {
    /// A thread that sleeps may be woken on another CPU, and one that yields goes on where it was. But on a shared CPU
    /// a yield gives every other thread its turn, so there the caller only sleeps.
    fn make_way(&mut self) {
        let began = Instant::now();
        if self.is_crowded_until.is_none_or(|time| time <= began) {
            std::thread::yield_now();
            let spent = began.elapsed();
            self.is_crowded_until =
                (spent > Duration::from_millis(1)).then(|| began + 100 * spent.min(Duration::from_millis(50)));
        }
    }

    /// The caller's CPU is about to be free, and has the data in its cache. Any other is another rank's, or asleep.
    fn bring_to_this_cpu(&mut self, task: u32) {
        // Safety: a set of zeros is empty, the number is within it, and the task is a live thread of this process.
        unsafe {
            let cpu = libc::sched_getcpu();
            if self.cpu.replace(cpu) != Some(cpu) && (0..libc::CPU_SETSIZE).contains(&cpu) {
                let mut set = mem::zeroed();
                libc::CPU_SET(cpu as usize, &mut set);
                libc::sched_setaffinity(task as _, size_of_val(&set), &set);
            }
        }
    }
}

/// Asks `question` on a thread of its own, which is left behind if it has no answer in time.
pub fn ask<T: Send + 'static>(question: impl FnOnce() -> T + Send + Clone + 'static, time: Duration) -> Option<T> {
    let (slot, answered) = &*Box::leak(Box::new((Mutex::new(None), Condvar::new())));
    let copy = question.clone();
    let Some(thread) = spawn(move || {
        let answer = copy();
        *lock(slot) = Some(answer);
        answered.notify_one();
    }) else {
        return Some(question());
    };
    let waited = answered.wait_timeout_while(lock(slot), time, |answer| answer.is_none());
    let answer = waited.unwrap_or_else(PoisonError::into_inner).0.take();
    // Safety: the thread was made joinable, and is not used again. Joining lets the next one reuse its heap.
    unsafe {
        if answer.is_some() { libc::pthread_join(thread, std::ptr::null_mut()) } else { libc::pthread_detach(thread) }
    };
    answer
}

fn spawn<F: FnOnce() + Send + 'static>(work: F) -> Option<libc::pthread_t> {
    extern "C" fn start<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        IS_OURS.set(true);
        // Safety: the name is NUL-terminated and short enough.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"commtrace".as_ptr()) };
        let _ = catch_unwind(take_own_descriptors);
        // Safety: the pointer is the box that was made for this thread.
        let _ = catch_unwind(AssertUnwindSafe(unsafe { Box::from_raw(work.cast::<F>()) }));
        std::ptr::null_mut()
    }
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
    let work = Box::into_raw(Box::new(work)).cast();
    // Safety: the attributes are initialised before their use, and `start` takes the box as the type that it has.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        // glibc takes a thread's variables out of its stack, and Fortran's `threadprivate` arrays can be large.
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_SIZE + thread_local_size());
        let error = without_signals(|| libc::pthread_create(&mut thread, attributes.as_ptr(), start::<F>, work));
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        (error == 0).then_some(thread)
    }
}

/// Leaves the calling thread with none of the job's files open, so that a pipe ends when the job closes it. Where a
/// sandbox forbids that, the thread goes on sharing the job's table.
fn take_own_descriptors() {
    // Safety: descriptors are closed only in a table that this thread alone has, and in which nothing is ours yet.
    unsafe {
        // `close_range` needs Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) != 0 {
            if libc::unshare(libc::CLONE_FILES) != 0 {
                return;
            }
            libc::close(0);
            let listed = fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
            let open: Vec<_> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            open.into_iter().for_each(|descriptor| _ = libc::close(descriptor));
        }
        // No file of the trace may get the number to which a panic's message is written.
        let placeholder = libc::open(c"/".as_ptr(), libc::O_PATH);
        libc::dup2(placeholder, libc::STDERR_FILENO);
        libc::close(placeholder);
    }
}
