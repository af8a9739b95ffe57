//! Keeps our panics from the job: recording stops, and the call is forwarded.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    mem::{ManuallyDrop, MaybeUninit},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null_mut,
    sync::atomic::{AtomicBool, Ordering},
};

use super::stop;

/// The standard hook would write to the job's stderr. The job's own Rust code has another copy of it.
pub fn install_hook() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(cfg!(test));
    if !IS_INSTALLED.load(Ordering::Relaxed) && !IS_INSTALLED.swap(true, Ordering::Relaxed) {
        std::panic::set_hook(Box::new(stop::for_panic));
    }
}

/// Runs code that calls nothing of the job's, at no cost. `None` if it panicked.
#[inline(always)]
pub fn caught<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(forget_panic).ok()
}

#[cold]
#[inline(never)]
fn forget_panic(_: Box<dyn Send + std::any::Any>) {
    stop::announce();
}

/// What the real function has returned, once it has been called.
pub struct Answer<T>(Cell<Option<T>>);

impl<T: Copy> Answer<T> {
    #[inline(always)]
    pub fn keep(&self, returned: T) -> T {
        self.0.set(Some(returned));
        returned
    }
}

/// Runs a handler, which keeps the real function's answer. After a panic the job gets that, or else the one from
/// `forward`.
///
/// `catch_unwind` will not do around the real function. It ends the process when an exception of the job's arrives, or
/// the unwinding of a cancelled thread.
#[inline(always)]
pub fn contained<T: Copy, H: FnOnce(&Answer<T>) -> T>(handler: H, forward: impl FnOnce() -> T) -> T {
    struct Work<T, H> {
        handler: ManuallyDrop<H>,
        answer: Answer<T>,
        result: MaybeUninit<T>,
    }
    unsafe extern "C-unwind" fn run<T, H: FnOnce(&Answer<T>) -> T>(work: *mut c_void) -> Exception {
        // Safety: it is the `Work` below, which is run once.
        let Work { handler, answer, result } = unsafe { &mut *work.cast::<Work<T, H>>() };
        // Safety: as above.
        result.write(unsafe { ManuallyDrop::take(handler) }(answer));
        null_mut()
    }
    let mut work =
        Work { handler: ManuallyDrop::new(handler), answer: Answer(Cell::new(None)), result: MaybeUninit::uninit() };
    // Safety: `run` takes this type.
    let exception = unsafe { call_catching_panic((&raw mut work).cast(), run::<T, H>) };
    if exception.is_null() {
        // Safety: `run` has returned, so it wrote the result.
        return unsafe { work.result.assume_init() };
    }
    end_panic(exception);
    work.answer.0.get().unwrap_or_else(forward)
}

type Exception = *mut c_void;
type UnwindContext = *mut c_void;

// The unwinder's interface, from the Itanium C++ ABI.
unsafe extern "C-unwind" {
    fn _Unwind_RaiseException(exception: Exception) -> c_int;
    pub(super) fn _Unwind_GetIP(context: UnwindContext) -> usize;
    fn _Unwind_SetIP(context: UnwindContext, address: usize);
    fn _Unwind_SetGR(context: UnwindContext, register: c_int, value: usize);
}

/// The standard library counts a thread as panicking until it has caught the panic itself.
#[cold]
fn end_panic(exception: Exception) {
    // Safety: the exception is a panic that nothing has disposed of.
    caught(|| unsafe { _Unwind_RaiseException(exception) });
}

/// Returns what `run` does, or a panic of ours that came out of it.
#[unsafe(naked)]
unsafe extern "C-unwind" fn call_catching_panic(
    work: *mut c_void,
    run: unsafe extern "C-unwind" fn(*mut c_void) -> Exception,
) -> Exception {
    // 0x1b says that the routine's address is a 32-bit distance.
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; .cfi_personality 0x1b, {personality}",
        "push rax; .cfi_adjust_cfa_offset 8; call rsi; pop rcx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc",
        personality = sym personality,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; .cfi_personality 0x1b, {personality}",
        "stp x29, x30, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "blr x1; ldp x29, x30, [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore x29; .cfi_restore x30",
        "ret; .cfi_endproc",
        personality = sym personality,
    );
}

/// The unwinder asks this what [`call_catching_panic`] does with an exception.
unsafe extern "C" fn personality(
    _: c_int,
    phase: c_int,
    _: u64,
    exception: Exception,
    context: UnwindContext,
) -> c_int {
    const SEARCH_PHASE: c_int = 1;
    const HANDLER_FRAME: c_int = 4;
    const HANDLER_FOUND: c_int = 6;
    const INSTALL_CONTEXT: c_int = 7;
    const CONTINUE_UNWIND: c_int = 8;
    if phase & SEARCH_PHASE != 0 && std::thread::panicking() {
        HANDLER_FOUND
    } else if phase & HANDLER_FRAME != 0 {
        // Safety: the context is the unwinder's. Register 0 holds a function's result on both processors, so the frame
        // goes on as if its call had returned the exception.
        unsafe {
            _Unwind_SetGR(context, 0, exception.expose_provenance());
            _Unwind_SetIP(context, _Unwind_GetIP(context));
        }
        INSTALL_CONTEXT
    } else {
        CONTINUE_UNWIND
    }
}

/// A place at which the tests make a debug build panic: `PANIC_AT=clock:3` does so on the third pass of `clock`.
#[inline(always)]
pub fn injection_point(stage: &str) {
    if cfg!(debug_assertions) {
        use std::sync::{LazyLock, atomic::AtomicU64};
        static WANTED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("PANIC_AT").ok());
        static PASSES: AtomicU64 = AtomicU64::new(0);
        if let Some(pass) = WANTED.as_ref().and_then(|wanted| wanted.strip_prefix(stage)?.strip_prefix(':')) {
            assert!(pass.parse() != Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1), "injected at {stage}");
        }
    }
}
