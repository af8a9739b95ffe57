//! The few instructions behind each exported name.
//!
//! Rust cannot ask for its return address, so a stub puts it, with the stack and frame pointers and the name's
//! [`Symbol`], into the first four floating-point argument registers, and jumps to the wrapper. Integer and stack
//! arguments stay where they are, and one wrapper serves many names.

use super::Symbol;

/// A wrapper's first four parameters, which the stub fills.
pub type Registers = f64;

/// The state of the machine just after the caller's call instruction.
#[derive(Clone, Copy)]
pub struct Entry {
    pub return_address: usize,
    /// The caller's own stack pointer, as it was before the call.
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    pub symbol: &'static Symbol,
}

impl Entry {
    #[inline(always)]
    pub fn new(registers: [Registers; 4]) -> Self {
        let [return_address, stack_pointer, frame_pointer, symbol] = registers.map(|bits| bits.to_bits() as usize);
        // Safety: wrappers are reached only through `export!`, which passes the address of a static symbol.
        let symbol = unsafe { &*std::ptr::with_exposed_provenance(symbol) };
        Self { return_address, stack_pointer, frame_pointer, symbol }
    }
}

/// Exports `$name`, which enters `$wrapper`.
macro_rules! export {
    // For a function that may have a floating-point argument, which stays in the first register.
    ($name:expr, keeping_first_float $symbol:ident, $wrapper:path) => {
        $crate::link::export!(@stub $name, $symbol, $wrapper, [1 2 3 4]);
    };

    (@stub $name:expr, $symbol:ident, $wrapper:path, [$a:literal $b:literal $c:literal $d:literal]) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn stub() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "movq xmm{a}, [rsp]; lea rax, [rsp + 8]; movq xmm{b}, rax; movq xmm{c}, rbp",
                "lea rax, [rip + {symbol}]; movq xmm{d}, rax; jmp {wrapper}",
                symbol = sym $symbol, wrapper = sym $wrapper, a = const $a, b = const $b, c = const $c, d = const $d,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "fmov d{a}, x30; mov x9, sp; fmov d{b}, x9; fmov d{c}, x29",
                "adrp x9, {symbol}; add x9, x9, :lo12:{symbol}; fmov d{d}, x9; b {wrapper}",
                symbol = sym $symbol, wrapper = sym $wrapper, a = const $a, b = const $b, c = const $c, d = const $d,
            );
        }
    };

    // For a function that has properties beyond those of its spec.
    ($name:expr, $spec:ident having [], $wrapper:path) => { $crate::link::export!($name, $spec, $wrapper); };
    ($name:expr, $spec:ident having [$($property:ident)+], $wrapper:path) => {
        const _: () = {
            static WITH_PROPERTIES: $crate::link::Spec = $spec$(.having(commtrace_format::Property::$property))+;
            $crate::link::export!($name, WITH_PROPERTIES, $wrapper);
        };
    };

    ($name:expr, $spec:expr, $wrapper:path) => {
        const _: () = {
            static SYMBOL: $crate::link::Symbol = $crate::link::symbol!($name, $spec);
            $crate::link::export!(@stub $name, SYMBOL, $wrapper, [0 1 2 3]);
        };
    };
}
pub(crate) use export;

/// What a [`detour!`] saved. A hook may change the arguments.
#[repr(C)]
pub struct SavedArguments {
    pub integers: [usize; 9],
    frame_pointer: usize,
    return_address: usize,
    pub(super) stack_pointer: usize,
}

impl SavedArguments {
    pub fn entry(&self, symbol: &'static Symbol) -> Entry {
        let Self { return_address, stack_pointer, frame_pointer, .. } = *self;
        Entry { return_address, stack_pointer, frame_pointer, symbol }
    }
}

/// Exports `$name`, which calls `$hook` with the [`SavedArguments`] and then jumps to the address that it returns. The
/// function there sees the original caller and every argument, variadic ones included.
macro_rules! detour {
    ($name:expr, $hook:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn stub() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!(
                    ".cfi_startproc; sub rsp, 232; .cfi_adjust_cfa_offset 232",
                    "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
                    "mov [rsp + 32], r8; mov [rsp + 40], r9; mov [rsp + 48], rax; mov [rsp + 72], rbp",
                    "mov rax, [rsp + 232]; mov [rsp + 80], rax; lea rax, [rsp + 240]; mov [rsp + 88], rax",
                    r".irp n, 0,1,2,3,4,5,6,7; movups [rsp + 96 + 16 * \n], xmm\n; .endr",
                    "mov rdi, rsp; call {hook}; mov r11, rax",
                    r".irp n, 0,1,2,3,4,5,6,7; movups xmm\n, [rsp + 96 + 16 * \n]; .endr",
                    "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]",
                    "mov r8, [rsp + 32]; mov r9, [rsp + 40]; mov rax, [rsp + 48]",
                    "add rsp, 232; .cfi_adjust_cfa_offset -232; jmp r11; .cfi_endproc",
                    hook = sym $hook,
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    ".cfi_startproc; sub sp, sp, #224; .cfi_adjust_cfa_offset 224",
                    "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
                    "add x9, sp, #224; stp x8, x29, [sp, #64]; stp x30, x9, [sp, #80]; .cfi_offset x30, -144",
                    "stp q0, q1, [sp, #96]; stp q2, q3, [sp, #128]; stp q4, q5, [sp, #160]; stp q6, q7, [sp, #192]",
                    "mov x0, sp; bl {hook}; mov x16, x0",
                    "ldp q0, q1, [sp, #96]; ldp q2, q3, [sp, #128]; ldp q4, q5, [sp, #160]; ldp q6, q7, [sp, #192]",
                    "ldp x0, x1, [sp]; ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]; ldp x6, x7, [sp, #48]",
                    "ldr x8, [sp, #64]; ldr x30, [sp, #80]; add sp, sp, #224; br x16; .cfi_endproc",
                    hook = sym $hook,
                );
            }
        };
    };
}
pub(crate) use detour;
