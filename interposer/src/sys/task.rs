//! What the kernel says of a thread of this process. It takes no signal and no `ptrace`, so the thread notices nothing.

use std::{fs, io::Read, mem};

use commtrace_format::ThreadState;

use super::identity;

#[derive(Clone, Copy, PartialEq)]
pub struct Task {
    id: u32,
    /// `/proc` may count in another namespace.
    id_in_proc: u32,
}

fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec::default();
    // Safety: `time` is valid for writing.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Of all threads but the calling one.
pub fn job_cpu_ns() -> u64 {
    let [own, all] = [libc::CLOCK_THREAD_CPUTIME_ID, libc::CLOCK_PROCESS_CPUTIME_ID].map(read_clock);
    all.unwrap_or(0).saturating_sub(own.unwrap_or(0))
}

fn has_children() -> bool {
    // Safety: the record is valid for writing. With these flags the call neither waits nor reaps.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) == 0 }
}

impl Task {
    pub fn current() -> Self {
        let (id, link) = (identity::thread_id(), fs::read_link("/proc/thread-self").unwrap_or_default());
        Self { id, id_in_proc: link.file_name().and_then(|name| name.to_str()?.parse().ok()).unwrap_or(id) }
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.id_in_proc) << 32 | u64::from(self.id)
    }

    /// 0 is none.
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self { id: bits as u32, id_in_proc: (bits >> 32) as u32 })
    }

    /// `None` once it has ended.
    pub fn cpu_ns(self) -> Option<u64> {
        // As `pthread_getcpuclockid` makes it, which needs a thread that is known to live.
        read_clock((!self.id << 3 | 6).cast_signed())
    }

    /// The file's first two words.
    fn read(self, name: &str) -> Option<[String; 2]> {
        let mut bytes = [0; 64];
        let mut file = fs::File::open(format!("/proc/self/task/{}/{name}", self.id_in_proc)).ok()?;
        let length = file.read(&mut bytes).ok()?;
        let mut words = str::from_utf8(&bytes[..length]).ok()?.split_whitespace();
        Some([(); 2].map(|()| words.next().unwrap_or_default().into()))
    }

    /// How long it has waited for a core.
    pub fn queued_ns(self) -> Option<u64> {
        self.read("schedstat")?[1].parse().ok()
    }

    pub fn state(self) -> ThreadState {
        let Some([call, first_argument]) = self.read("syscall") else { return ThreadState::Blocked };
        match call.parse().map(|call| state_in(call, first_argument == "0x0")) {
            Err(_) => ThreadState::Running,
            Ok(ThreadState::Sleeping | ThreadState::Locked) if has_children() => ThreadState::Blocked,
            Ok(state) => state,
        }
    }
}

/// With no descriptors, `poll` and `select` are ways to sleep.
fn state_in(call: libc::c_long, lacks_descriptors: bool) -> ThreadState {
    let polling = if lacks_descriptors { ThreadState::Sleeping } else { ThreadState::AwaitingEvent };
    match call {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => {
            ThreadState::Sleeping
        }
        libc::SYS_futex => ThreadState::Locked,
        libc::SYS_ppoll | libc::SYS_pselect6 => polling,
        libc::SYS_epoll_pwait => ThreadState::AwaitingEvent,
        // A sleep or a poll that a stop has interrupted.
        libc::SYS_restart_syscall => ThreadState::Sleeping,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => ThreadState::Sleeping,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll | libc::SYS_select => polling,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => ThreadState::AwaitingEvent,
        _ => ThreadState::Blocked,
    }
}
