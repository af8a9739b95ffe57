//! Where a call comes from and what a thread runs: native frames, a script's lines, and the file that holds an address.

mod call_paths;
mod modules;
pub mod python;
mod rules;
mod stack_words;
mod unwind;

pub use call_paths::{CallPaths, KnownPath};
pub use modules::{Modules, path_word};
pub use unwind::{Registers, Stack, Unwinder};
