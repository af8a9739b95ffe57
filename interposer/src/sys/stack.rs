//! The stacks that the job's calls come from, and spare ones for our slow paths where those are small.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering},
};

use super::{objects::is_ours, panics::_Unwind_GetIP};

/// A slow path may take this much, with the runtime's functions that it calls and a signal handler of the job's.
const NEEDED: usize = 256 << 10;
/// At least a page, on any processor.
const GUARD: usize = 64 << 10;

/// The stack that a thread was started with. Calls from elsewhere are those of user-level threads, or of a handler on
/// the signal stack.
#[derive(Clone, Copy, Default)]
pub struct ThreadStack {
    low: usize,
    size: usize,
}

thread_local!(static OWN: Cell<Option<ThreadStack>> = const { Cell::new(None) });

/// A context's stack may be an array inside the thread's.
static MAKES_CONTEXTS: AtomicBool = AtomicBool::new(false);

pub fn note_context() {
    MAKES_CONTEXTS.store(true, Ordering::Relaxed);
}

impl ThreadStack {
    /// The calling thread's. It is empty if it cannot be found.
    pub fn find() -> Self {
        let found = OWN.get().unwrap_or_else(|| {
            let (mut attributes, mut low, mut size) = (MaybeUninit::uninit(), null_mut(), 0);
            // Safety: the attributes are read and destroyed only if they were filled in.
            unsafe {
                if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                    libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
                    libc::pthread_attr_destroy(attributes.as_mut_ptr());
                }
            }
            Self { low: low.addr(), size }
        });
        OWN.set(Some(found));
        found
    }

    /// The part from `address` up, which is empty if that lies elsewhere.
    pub fn above(self, address: usize) -> std::ops::Range<usize> {
        address..if address.wrapping_sub(self.low) < self.size { self.low + self.size } else { address }
    }

    /// Whether a frame at `address` is certainly the thread's own.
    #[inline(always)]
    pub fn holds(self, address: usize) -> bool {
        address.wrapping_sub(self.low) < self.size && !MAKES_CONTEXTS.load(Ordering::Relaxed)
    }
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
}

/// Gives `read` the unwinder's context of each frame, from the inside, until it finds something.
fn find_in_frames<T>(mut read: impl FnMut(*mut c_void) -> Option<T>) -> Option<T> {
    unsafe extern "C" fn visit(context: *mut c_void, step: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // Safety: `step` is the closure below.
        if unsafe { (*step.cast::<&mut dyn FnMut(*mut c_void) -> bool>())(context) } { STOP } else { GO_ON }
    }
    let mut found = None;
    let mut step: &mut dyn FnMut(*mut c_void) -> bool = &mut |context| {
        found = read(context);
        found.is_some()
    };
    // Safety: `visit` reads `step` as the type that it has, and only during this call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut step).cast()) };
    found
}

/// Whether the current code was called, directly or not, by a call that was made with this stack pointer.
pub fn is_inside_call_from(stack_pointer: usize) -> bool {
    // Safety: the context is the unwinder's.
    find_in_frames(|context| (unsafe { _Unwind_GetCFA(context) } == stack_pointer).then_some(())).is_some()
}

/// The job's function that has called this library.
pub struct Caller {
    pub return_address: usize,
    pub stack_pointer: usize,
    /// Those that a call preserves.
    pub registers: Vec<usize>,
}

pub fn caller_of_library() -> Option<Caller> {
    /// By their DWARF numbers.
    const PRESERVED: &[c_int] = match cfg!(target_arch = "x86_64") {
        true => &[3, 6, 12, 13, 14, 15],
        false => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 72, 73, 74, 75, 76, 77, 78, 79],
    };
    // Safety: the context is the unwinder's, which knows where each preserved register is.
    find_in_frames(|context| unsafe {
        (!is_ours(_Unwind_GetIP(context))).then(|| Caller {
            return_address: _Unwind_GetIP(context),
            stack_pointer: _Unwind_GetCFA(context),
            registers: PRESERVED.iter().map(|&register| _Unwind_GetGR(context, register)).collect(),
        })
    })
}

/// Runs `work`, which must not unwind, with enough stack. It stays on the thread's where it can, because a garbage
/// collector that stops a thread scans from its stack pointer to the top of that stack.
pub fn with_enough_stack(mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    let here = (&raw const work).addr();
    let is_enough = OWN.get().is_some_and(|own| own.holds(here) && here - own.low >= NEEDED);
    match (!is_enough).then(Spare::take).flatten() {
        // Safety: the stack is this call's alone, and its top is aligned.
        Some(spare) => unsafe { call_on(&mut work, run, spare.0.wrapping_byte_add(GUARD + NEEDED)) },
        None => run(&mut work),
    }
}

/// A stack of ours, by its lowest address.
struct Spare(*mut c_void);

/// The library's constructor leaves the first one here, so there is one when the address space has run out.
static UNUSED: [AtomicPtr<c_void>; 8] = [const { AtomicPtr::new(null_mut()) }; _];

impl Spare {
    fn take() -> Option<Self> {
        let unused = UNUSED.iter().map(|slot| slot.swap(null_mut(), Ordering::Acquire)).find(|low| !low.is_null());
        unused.map(Self).or_else(|| {
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // Safety: the mapping is new, and the guard lies inside it.
            unsafe {
                let low = libc::mmap(null_mut(), GUARD + NEEDED, access, kind | libc::MAP_STACK, -1, 0);
                (low != libc::MAP_FAILED).then(|| {
                    libc::mprotect(low, GUARD, libc::PROT_NONE);
                    Self(low)
                })
            }
        })
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let takes_it = |slot: &AtomicPtr<_>| {
            slot.compare_exchange(null_mut(), self.0, Ordering::Release, Ordering::Relaxed).is_ok()
        };
        if !UNUSED.iter().any(takes_it) {
            // Safety: nothing runs on the stack any more.
            unsafe { libc::munmap(self.0, GUARD + NEEDED) };
        }
    }
}

/// Calls `run(work)` on the stack that ends at `top`. Unwinders find their way back through the frame pointer.
#[unsafe(naked)]
unsafe extern "C" fn call_on(work: &mut &mut dyn FnMut(), run: extern "C" fn(&mut &mut dyn FnMut()), top: *mut c_void) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp; mov rsp, rdx; call rsi",
        "mov rsp, rbp; pop rbp; .cfi_def_cfa rsp, 8; ret; .cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp; .cfi_def_cfa_register x29; mov sp, x2; blr x1",
        "mov sp, x29; ldp x29, x30, [sp], #16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30; ret; .cfi_endproc",
    );
}
