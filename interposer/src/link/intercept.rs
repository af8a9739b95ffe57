//! Stands in front of a C++ function whose arguments are all words, without knowing how many it has.
//!
//! A stub saves the argument registers and calls a handler. That passes the call on with those registers and a copy of the
//! words on the stack, so a result that the function builds in place lands where its caller expects it.

use super::{Entry, SavedArguments, Symbol};
use crate::sys::{
    panics::{Answer, contained},
    stop::is_off,
};

/// Of the arguments, so many words are passed in registers. On x86-64 the address of a result takes one of them.
pub const REGISTER_WORDS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
/// So many words on the stack are passed on.
pub const STACK_WORDS: usize = 12;
/// The first word of the arguments of a function that builds its result in place.
pub const FIRST_AFTER_RESULT: usize = if cfg!(target_arch = "x86_64") { 1 } else { 0 };
const RESULT_REGISTER: usize = if cfg!(target_arch = "x86_64") { 0 } else { 8 };
/// The distance between the stubs of a [`stub_table!`].
pub const STUB_BYTES: usize = 16;

/// A call on its way to the real function.
pub struct Intercepted<'a> {
    saved: &'a SavedArguments,
    real: usize,
    answer: &'a Answer<usize>,
}

impl Intercepted<'_> {
    /// Runs the handler, which must forward the call once. A process that does not record only forwards it: it may be a
    /// forked child, in which other threads' locks are never released.
    ///
    /// # Safety
    /// The arguments are those of a call to `real`, which has only words, and no more of them than are passed on.
    #[inline(always)]
    pub unsafe fn handle(saved: &SavedArguments, real: usize, handler: impl FnOnce(&Intercepted) -> usize) -> usize {
        // Safety: the caller vouches for it.
        let forward = || unsafe { call_with(saved, real) };
        if is_off() { forward() } else { contained(|answer| handler(&Intercepted { saved, real, answer }), forward) }
    }

    #[inline(always)]
    pub fn forward(&self) -> usize {
        // Safety: as `handle` was promised.
        self.answer.keep(unsafe { call_with(self.saved, self.real) })
    }

    /// A word of the arguments, by its place in the registers and then on the stack.
    #[inline(always)]
    pub fn word(&self, index: usize) -> usize {
        match index.checked_sub(REGISTER_WORDS) {
            None => self.saved.integers[index],
            // Safety: these words are the caller's stack, which has frames above them.
            Some(on_stack) => unsafe { super::table::read(self.saved.stack_pointer + 8 * on_stack.min(STACK_WORDS)) },
        }
    }

    /// Where a function builds its result, if it does so in place.
    #[inline(always)]
    pub fn result_address(&self) -> usize {
        self.saved.integers[RESULT_REGISTER]
    }

    #[inline(always)]
    pub fn entry(&self, symbol: &'static Symbol) -> Entry {
        self.saved.entry(symbol)
    }

    pub fn real(&self) -> usize {
        self.real
    }
}

/// Where every stub jumps, with a handler in `r11` or `x9`, and the word that is its second argument in `r10` or `x10`.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn save_and_handle() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; sub rsp, 104; .cfi_adjust_cfa_offset 104",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
        "mov [rsp + 32], r8; mov [rsp + 40], r9; mov [rsp + 72], rbp",
        "mov rax, [rsp + 104]; mov [rsp + 80], rax; lea rax, [rsp + 112]; mov [rsp + 88], rax",
        "mov rdi, rsp; mov rsi, r10; call r11",
        "add rsp, 104; .cfi_adjust_cfa_offset -104; ret; .cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; sub sp, sp, #96; .cfi_adjust_cfa_offset 96",
        "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
        "add x11, sp, #96; stp x8, x29, [sp, #64]; stp x30, x11, [sp, #80]; .cfi_offset x30, -16",
        "mov x0, sp; mov x1, x10; blr x9",
        "ldr x30, [sp, #80]; add sp, sp, #96; .cfi_adjust_cfa_offset -96; .cfi_restore x30; ret; .cfi_endproc",
    );
}

#[unsafe(naked)]
unsafe extern "C-unwind" fn call_with(saved: &SavedArguments, real: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc; sub rsp, 104; .cfi_adjust_cfa_offset 104; mov r11, rsi; mov r10, [rdi + 88]",
        r".irp n, 0,1,2,3,4,5,6,7,8,9,10,11; mov rax, [r10 + 8 * \n]; mov [rsp + 8 * \n], rax; .endr",
        "mov r9, [rdi + 40]; mov r8, [rdi + 32]; mov rcx, [rdi + 24]; mov rdx, [rdi + 16]",
        "mov rsi, [rdi + 8]; mov rdi, [rdi]; call r11",
        "add rsp, 104; .cfi_adjust_cfa_offset -104; ret; .cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc; sub sp, sp, #112; .cfi_adjust_cfa_offset 112; str x30, [sp, #96]; .cfi_offset x30, -16",
        "mov x9, x1; ldr x10, [x0, #88]",
        r".irp n, 0,16,32,48,64,80; ldp x11, x12, [x10, #\n]; stp x11, x12, [sp, #\n]; .endr",
        "ldr x8, [x0, #64]; ldp x6, x7, [x0, #48]; ldp x4, x5, [x0, #32]; ldp x2, x3, [x0, #16]; ldp x0, x1, [x0]",
        "blr x9",
        "ldr x30, [sp, #96]; add sp, sp, #112; .cfi_adjust_cfa_offset -112; .cfi_restore x30; ret; .cfi_endproc",
    );
}

/// Defines the function `$stub`, which calls `$run` with the [`SavedArguments`].
macro_rules! stub {
    ($(#[$attribute:meta])* $stub:ident, $run:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $stub() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "lea r11, [rip + {run}]; jmp {save}",
                run = sym $run, save = sym $crate::link::intercept::save_and_handle,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "adrp x9, {run}; add x9, x9, :lo12:{run}; b {save}",
                run = sym $run, save = sym $crate::link::intercept::save_and_handle,
            );
        }
    };
}
pub(crate) use stub;

/// Defines the function `$table`, in which `$count` stubs start at multiples of [`STUB_BYTES`]. Each calls `$run` with the
/// [`SavedArguments`] and an address inside itself.
macro_rules! stub_table {
    ($table:ident, $count:expr, $run:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $table() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".rept {count}; .balign 16; lea r10, [rip]; jmp 2f; .endr",
                "2: lea r11, [rip + {run}]; jmp {save}",
                count = const $count, run = sym $run, save = sym $crate::link::intercept::save_and_handle,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                ".rept {count}; .balign 16; adr x10, .; b 2f; .endr",
                "2: adrp x9, {run}; add x9, x9, :lo12:{run}; b {save}",
                count = const $count, run = sym $run, save = sym $crate::link::intercept::save_and_handle,
            );
        }
    };
}
pub(crate) use stub_table;

/// Exports each mangled name, with a handler that gets the [`Intercepted`] call to the next function of that name.
macro_rules! intercept {
    ($($($name:literal)|+ => $handler:expr,)*) => {$($(
        const _: () = {
            use $crate::link::{NextFunction, SavedArguments, intercept::Intercepted};

            static REAL: NextFunction = NextFunction::new(concat!($name, "\0"));
            unsafe extern "C-unwind" fn run(saved: &SavedArguments) -> usize {
                let real = REAL.address().expect("its caller is linked to a library that has it");
                // Safety: a mangled name spells out its function's parameters.
                unsafe { Intercepted::handle(saved, real, $handler) }
            }
            $crate::link::intercept::stub!(#[unsafe(export_name = $name)] exported, run);
        };
    )+)*};
}
pub(crate) use intercept;
