//! Lets AddressSanitizer start behind this library.
//!
//! It refuses to unless it is the first library that has a name, lest an earlier one replace `malloc`. This one does
//! not, so it goes without its name until its constructor runs. The option that skips the check will not do: a
//! program's own defaults would replace ours, and launchers drop variables.

use std::{
    ffi::{c_char, c_int, c_void},
    iter::successors,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering},
};

/// The public fields of `link_map` and `r_debug` in `<link.h>`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *mut c_char,
    dynamic: *const c_void,
    next: *mut LinkMap,
}

#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *mut LinkMap,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: c_void;
    /// Null in a process without the sanitizer.
    static commtrace_asan_init: *const c_void;
}

static NAME: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

macro_rules! run_while_relocating {
    ($jump:literal) => {
        // The sanitizer starts before any constructor. Only the resolver of an indirect function runs earlier, once the
        // library's other relocations are done.
        std::arch::global_asm!(
            ".pushsection .text.commtrace_resolver, \"ax\"; .balign 4",
            concat!(".type commtrace_resolver, %gnu_indirect_function; commtrace_resolver: ", $jump, " {resolver}"),
            ".popsection; .pushsection .data.rel.ro.commtrace_asan_init, \"aw\"; .balign 8",
            ".weak __asan_init; .globl commtrace_asan_init; .hidden commtrace_asan_init",
            "commtrace_asan_init: .quad __asan_init; .quad commtrace_resolver; .popsection",
            resolver = sym drop_name,
        );
    };
}
#[cfg(target_arch = "x86_64")]
run_while_relocating!("jmp");
#[cfg(target_arch = "aarch64")]
run_while_relocating!("b");

/// The loader's entry for this library, in a process with the sanitizer. It calls nothing of the C library.
fn own_entry() -> Option<&'static mut LinkMap> {
    // Safety: the list holds live entries, and those up to a preloaded library never change.
    unsafe {
        (!commtrace_asan_init.is_null()).then_some(())?;
        let mut entries = successors(_r_debug.first.as_mut(), |entry| entry.next.as_mut());
        entries.find(|entry| entry.dynamic == &raw const _DYNAMIC)
    }
}

/// Its result is never called.
extern "C" fn drop_name() -> usize {
    if let Some(entry) = own_entry() {
        NAME.store(std::mem::replace(&mut entry.name, c"".as_ptr().cast_mut()), Ordering::Relaxed);
    }
    0
}

pub fn restore_name() {
    let name = NAME.load(Ordering::Relaxed);
    if let Some(entry) = own_entry().filter(|_| !name.is_null()) {
        entry.name = name;
    }
}
