//! How calls reach the wrappers, and how the wrappers find the real functions.

pub mod ask;
mod copies;
mod dlerror;
mod dlsym;
mod dynamic;
mod entry;
#[cfg(test)]
pub mod headers;
mod lookup;
mod next;
mod objects;
mod probes;
pub mod sanitizer;
mod symbol;
pub mod table;

pub use copies::Copies;
pub use entry::{Entry, Registers, SavedArguments};
pub(crate) use entry::{detour, export};
pub use lookup::{find_data, find_function, find_global, find_in, open_library};
pub use next::NextFunction;
pub use objects::{Object, is_ours, object_at, own_path, thread_local_size, unload_count};
pub use probes::withdraw_from_probes;
pub use symbol::{Spec, Symbol, call_nccl_rccl};
