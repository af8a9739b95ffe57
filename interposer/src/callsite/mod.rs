//! Where a call comes from: the user's frame behind a binding, a script's line, and the file that holds an address.

mod caller;
mod modules;
pub mod python;

pub use caller::{Callers, UserFrame};
pub use modules::Modules;
