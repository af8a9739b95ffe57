//! Our `makecontext`, which tells that the job has user-level threads.

use once_cell::race::OnceNonZeroUsize;

use super::{SavedArguments, ask, detour};
use crate::sys::stack;

detour!("makecontext", note_context);

extern "C" fn note_context(_: &mut SavedArguments) -> usize {
    static REAL: OnceNonZeroUsize = OnceNonZeroUsize::new();
    stack::note_context();
    ask::function(&REAL, "makecontext\0").unwrap_or_default()
}
