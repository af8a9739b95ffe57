//! How calls reach the wrappers, and how the wrappers find the real functions.

pub mod ask;
mod dlsym;
mod entry;
#[cfg(test)]
pub mod headers;
mod lookup;
mod objects;
mod probes;
mod symbol;
pub mod table;

pub use entry::{Entry, Registers, SavedArguments};
pub(crate) use entry::{detour, export};
pub use lookup::{count_providers, find_data, find_function, find_function_for};
pub use objects::{Object, object_at, unload_count};
pub use probes::withdraw_from_probes;
pub use symbol::{Spec, Symbol};
