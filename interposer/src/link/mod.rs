//! How calls reach the wrappers, and how the wrappers find the real functions.

pub mod ask;
mod copies;
mod dlclose;
mod dlerror;
pub mod dlsym;
mod dynamic;
mod entry;
pub mod intercept;
mod launcher;
mod lookup;
mod makecontext;
mod next;
mod probes;
pub mod sanitizer;
mod symbol;
pub mod table;

pub use copies::Copies;
pub use dlclose::known_unloads;
pub use entry::{Entry, Registers, SavedArguments};
pub(crate) use entry::{detour, export};
pub use launcher::restart_if_amended;
pub use lookup::{find_data, find_function, find_global, find_in, open_library};
pub use next::NextFunction;
pub use probes::withdraw_from_probes;
pub(crate) use symbol::symbol;
pub use symbol::{Spec, Symbol, rename_layer};
