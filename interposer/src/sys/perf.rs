//! Samples of a running thread's registers and stack, which the kernel takes with no signal (`perf_event_open`).

use std::{
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use commtrace_format::SamplingRefusal;
use commtrace_settings::Sampling;

use super::config::config;

const STACK_BYTES: usize = 16 << 10;
/// It holds 15 samples. A user may lock about twice as much for each core before it counts against the job's own limit.
const RING_BYTES: usize = 256 << 10;
/// In the page before the ring: how far the kernel has written, and how far we have read.
const HEAD_AT: usize = 1024;
const TAIL_AT: usize = 1032;
const RECORD_SAMPLE: u32 = 9;
/// The frame pointer, on AArch64 the link register, then the stack pointer and the program counter.
const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 0b1111 << 29 };

/// The start of `struct perf_event_attr`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 4],
    sample_regs_user: u64,
    sample_stack_user: u32,
    clockid: i32,
}

/// The kernel samples for as long as the ring is mapped, so it takes no descriptor.
pub struct SampleRing {
    address: usize,
    page: usize,
    pub period_ns: u64,
}

pub struct Sample<'a> {
    pub monotonic_ns: u64,
    pub program_counter: usize,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    pub link_register: Option<usize>,
    ring: &'a SampleRing,
    /// Where in the ring the copy of the stack is, and its length.
    stack: (u64, usize),
}

impl Sample<'_> {
    pub fn stack_word(&self, address: usize) -> Option<usize> {
        let offset = address.checked_sub(self.stack_pointer).filter(|&it| it % 8 == 0 && it < self.stack.1 & !7)?;
        Some(self.ring.word(self.stack.0 + offset as u64) as usize)
    }
}

fn refusal_of(error: io::Error) -> SamplingRefusal {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok().and_then(|it| it.trim().parse().ok());
    match (error.kind(), level) {
        (io::ErrorKind::PermissionDenied, Some(level @ 3..)) => SamplingRefusal::Paranoid(level),
        _ => SamplingRefusal::Failed(error.raw_os_error().unwrap_or(0)),
    }
}

fn has_seccomp_filter() -> bool {
    fs::read_to_string("/proc/thread-self/status").is_ok_and(|status| status.contains("\nSeccomp:\t2"))
}

impl SampleRing {
    /// One sample for each `period_ns` that the thread runs, unless it is in the kernel then.
    pub fn open(thread: u32, period_ns: u64) -> Result<Self, SamplingRefusal> {
        if config().samples == Sampling::Auto && has_seccomp_filter() {
            return Err(SamplingRefusal::Seccomp);
        }
        let (software, task_clock, close_on_exec) = (1, 1, 8);
        let (time, user_registers, user_stack) = (1 << 2, 1 << 12, 1 << 13);
        let (exclude_kernel, exclude_hypervisor, use_clockid) = (1 << 5, 1 << 6, 1 << 25);
        let attributes = Attributes {
            kind: software,
            size: size_of::<Attributes>() as u32,
            config: task_clock,
            sample_period: period_ns,
            sample_type: time | user_registers | user_stack,
            flags: exclude_kernel | exclude_hypervisor | use_clockid,
            sample_regs_user: REGISTERS,
            sample_stack_user: STACK_BYTES as u32,
            clockid: libc::CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        // Safety: the attributes say how long they are, the descriptor is new, and so is the mapping.
        unsafe {
            let event = libc::syscall(libc::SYS_perf_event_open, &attributes, thread, -1, -1, close_on_exec as u64);
            if event < 0 {
                return Err(refusal_of(io::Error::last_os_error()));
            }
            let (event, page) = (OwnedFd::from_raw_fd(event as _), libc::sysconf(libc::_SC_PAGESIZE) as usize);
            let (access, length) = (libc::PROT_READ | libc::PROT_WRITE, page + RING_BYTES);
            match libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, event.as_raw_fd(), 0) {
                libc::MAP_FAILED => Err(SamplingRefusal::LockedMemory),
                address => Ok(Self { address: address.expose_provenance(), page, period_ns }),
            }
        }
    }

    fn at(&self, offset: usize) -> &AtomicU64 {
        // Safety: the callers' offsets are aligned and lie within the mapping, which lives as long as `self`.
        unsafe { &*std::ptr::with_exposed_provenance(self.address + offset) }
    }

    fn word(&self, position: u64) -> u64 {
        self.at(self.page + ((position as usize % RING_BYTES) & !7)).load(Ordering::Relaxed)
    }

    /// Shows the samples that have come since the last time.
    pub fn drain(&self, mut show: impl FnMut(&Sample)) {
        let (head, mut tail) = (self.at(HEAD_AT).load(Ordering::Acquire), self.at(TAIL_AT).load(Ordering::Relaxed));
        while tail < head {
            let header = self.word(tail);
            (header as u32 == RECORD_SAMPLE).then(|| self.sample_at(tail)).flatten().inspect(&mut show);
            tail += (header >> 48).max(8);
        }
        self.at(TAIL_AT).store(head, Ordering::Release);
    }

    /// After its header come the time, the kind of the registers, those, and the stack between its room and its length.
    fn sample_at(&self, position: u64) -> Option<Sample<'_>> {
        let (field, count) = (|index: u64| self.word(position + 8 * index), u64::from(REGISTERS.count_ones()));
        let (has_registers, stack_at) = (field(2) != 0, position + 8 * (4 + count));
        let room = Some(field(3 + count)).filter(|&room| has_registers && room > 0)?;
        Some(Sample {
            monotonic_ns: field(1),
            frame_pointer: field(3) as usize,
            link_register: cfg!(target_arch = "aarch64").then(|| field(4) as usize),
            stack_pointer: field(1 + count) as usize,
            program_counter: field(2 + count) as usize,
            ring: self,
            stack: (stack_at, self.word(stack_at + room).min(room) as usize),
        })
    }
}

impl Drop for SampleRing {
    fn drop(&mut self) {
        // Safety: the mapping is this value's, and no sample outlives it.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.page + RING_BYTES) };
    }
}
