//! Our own questions to a runtime, past our wrappers.

use std::{ffi::CStr, num::NonZeroUsize};

use once_cell::race::OnceNonZeroUsize;

use super::lookup::find_function_guarded;

/// Calls the function named `$name` with each argument as a word. `None` if it is missing. The caller vouches that the
/// arguments suit it, and cuts the result down to its type.
macro_rules! call {
    ($name:expr, $($argument:expr),*) => {{
        static REAL: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
        $crate::link::ask::function(&REAL, concat!($name, "\0"))
            .map(|real| $crate::link::ask::call_with_words(real, [$($argument as usize),*]))
    }};
}
pub(crate) use call;

const MISSING: NonZeroUsize = NonZeroUsize::MIN;

#[inline(always)]
pub fn function(slot: &OnceNonZeroUsize, name: &str) -> Option<usize> {
    let find = || find_function_guarded(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?.try_into().ok();
    let real = slot.get_or_init(|| find().unwrap_or(MISSING));
    (real != MISSING).then_some(real.get())
}

/// # Safety
/// `real` takes these integers and pointers.
#[inline(always)]
pub unsafe fn call_with_words<const N: usize>(real: usize, arguments: [usize; N]) -> usize {
    const { assert!(N <= 9) };
    type Short = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;
    type Long = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
    let [a, b, c, d, e, f, g, h, i] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // Safety: the caller vouches for the arguments. On both processors a function ignores any beyond its own.
    unsafe {
        match N {
            ..=6 => std::mem::transmute::<usize, Short>(real)(a, b, c, d, e, f),
            _ => std::mem::transmute::<usize, Long>(real)(a, b, c, d, e, f, g, h, i),
        }
    }
}
