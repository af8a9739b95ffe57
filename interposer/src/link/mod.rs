//! How calls reach the wrappers, and how the wrappers find the real functions.

mod dlsym;
mod entry;
mod lookup;
mod objects;
mod probes;
mod symbol;

pub use entry::{Entry, Registers, SavedArguments};
pub(crate) use entry::{detour, export};
pub use lookup::{find_data, find_function};
pub use objects::{Object, object_at, unload_count};
pub use probes::withdraw_from_probes;
pub use symbol::{Spec, Symbol};
