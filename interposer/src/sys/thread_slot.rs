//! One thread-local word, which holds the address of the thread's location.
//!
//! In a shared library `thread_local!` calls `__tls_get_addr` at each use. The initial-exec model takes two
//! instructions, and stable Rust offers it only through assembly.

use std::arch::{asm, global_asm};

/// Values of the word that are not an address.
pub const NO_LOCATION_YET: usize = 0;
pub const NOT_RECORDING: usize = 1;

global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl commtrace_thread_slot",
    ".hidden commtrace_thread_slot",
    ".type commtrace_thread_slot, @tls_object",
    "commtrace_thread_slot: .zero 8",
    ".popsection",
);

#[inline(always)]
fn address() -> *mut usize {
    let address;
    // Safety: it adds the slot's offset to the thread pointer, as the processor's TLS ABI lays down.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, fs:[0]; add {0}, [rip + commtrace_thread_slot@GOTTPOFF]",
            out(reg) address, options(nostack, pure, readonly),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:commtrace_thread_slot; ldr {0}, [{0}, :gottprel_lo12:commtrace_thread_slot]",
            "mrs {1}, tpidr_el0; add {0}, {0}, {1}",
            out(reg) address, out(reg) _, options(nostack, pure, readonly),
        );
    }
    address
}

/// [`NO_LOCATION_YET`] in a new thread.
#[inline(always)]
pub fn get() -> usize {
    // Safety: the slot is this thread's own, and lives as long as the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            let value;
            asm!(
                "mov {0}, [rip + commtrace_thread_slot@GOTTPOFF]; mov {0}, fs:[{0}]",
                out(reg) value, options(nostack, pure, readonly, preserves_flags),
            );
            value
        }
        #[cfg(target_arch = "aarch64")]
        *address()
    }
}

pub fn set(value: usize) {
    // Safety: as in `get`.
    unsafe { *address() = value }
}
