//! What the kernel says of a thread of this process. It takes no signal and no `ptrace`, so the thread notices nothing.

use std::{fs, io::Read, mem};

use commtrace_format::{Reason, ThreadState};

use super::identity;

/// A thread that may run on more CPUs is not pinned to any.
const MAX_FEW_CPUS: usize = 8;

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

pub fn own_cpu_ns() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// A thread's totals, from `getrusage`.
#[derive(Clone, Copy, Default)]
pub struct ThreadUsage {
    /// As of the last timer tick, or the thread's last change of state.
    pub cpu_ns: u64,
    pub system_ns: u64,
    pub faults: u64,
    /// Those that waited for a disk.
    pub major_faults: u64,
    pub disk_blocks: u64,
    pub sleeps: u64,
    pub preemptions: u64,
}

impl ThreadUsage {
    pub fn of_this_thread() -> Self {
        // Safety: zeros are a valid record, and it is valid for writing.
        let usage = unsafe {
            let mut usage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        let [user_ns, system_ns] =
            [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as u64 * 1_000_000_000 + it.tv_usec as u64 * 1000);
        Self {
            cpu_ns: user_ns + system_ns,
            system_ns,
            faults: (usage.ru_minflt + usage.ru_majflt) as u64,
            major_faults: usage.ru_majflt as u64,
            disk_blocks: (usage.ru_inblock + usage.ru_oublock) as u64,
            sleeps: usage.ru_nvcsw as u64,
            preemptions: usage.ru_nivcsw as u64,
        }
    }

    pub fn since(self, before: Self) -> Self {
        let new = |field: fn(Self) -> u64| field(self).saturating_sub(field(before));
        Self {
            cpu_ns: new(|it| it.cpu_ns),
            system_ns: new(|it| it.system_ns),
            faults: new(|it| it.faults),
            major_faults: new(|it| it.major_faults),
            disk_blocks: new(|it| it.disk_blocks),
            sleeps: new(|it| it.sleeps),
            preemptions: new(|it| it.preemptions),
        }
    }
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

    pub fn id(self) -> u32 {
        self.id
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

    /// The words of one of its short files.
    fn read(self, name: &str) -> Option<Vec<String>> {
        let mut bytes = [0; 256];
        let mut file = fs::File::open(format!("/proc/self/task/{}/{name}", self.id_in_proc)).ok()?;
        let length = file.read(&mut bytes).ok()?;
        Some(str::from_utf8(&bytes[..length]).ok()?.split_whitespace().map(String::from).collect())
    }

    /// How long it has waited for a core.
    pub fn queued_ns(self) -> Option<u64> {
        self.read("schedstat")?.get(1)?.parse().ok()
    }

    /// How often it has read and written, and how many bytes.
    pub fn transfers(self) -> Option<[u64; 2]> {
        let words = self.read("io")?;
        let sum = |names: [&str; 2]| -> Option<u64> {
            words.chunks_exact(2).filter(|it| names.contains(&&*it[0])).map(|it| it[1].parse::<u64>().ok()).sum()
        };
        sum(["syscr:", "syscw:"]).zip(sum(["rchar:", "wchar:"])).map(<[u64; 2]>::from)
    }

    /// Those on which it may run, or none if they are many.
    pub fn few_cpus(self) -> Vec<u32> {
        // Safety: zeros are an empty set, whose size the kernel is told, and the numbers lie within it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sched_getaffinity(self.id as _, size_of_val(&set), &mut set);
            let cpus = Vec::from_iter((0..libc::CPU_SETSIZE as u32).filter(|&cpu| libc::CPU_ISSET(cpu as usize, &set)));
            if cpus.len() <= MAX_FEW_CPUS { cpus } else { Vec::new() }
        }
    }

    /// Why it does not run, with its stack pointer and its program counter.
    pub fn blocked_at(self) -> Option<(Reason, usize, usize)> {
        let words = self.read("syscall")?;
        let [call, .., stack_pointer, program_counter] = &words[..] else { return None };
        let reason = match call.parse().ok()? {
            -1 => Reason::PageFaults,
            libc::SYS_wait4 | libc::SYS_waitid => Reason::Sleeping,
            call => match state_in(call, words[1] == "0x0") {
                ThreadState::Sleeping | ThreadState::Locked => Reason::Sleeping,
                _ => Reason::Io,
            },
        };
        let address = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        Some((reason, address(stack_pointer)?, address(program_counter)?))
    }

    pub fn state(self) -> ThreadState {
        let Some(words) = self.read("syscall").filter(|words| !words.is_empty()) else { return ThreadState::Blocked };
        match words[0].parse().map(|call| state_in(call, words.get(1).is_some_and(|it| it == "0x0"))) {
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
