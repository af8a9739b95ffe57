//! Turns calls into records: the hot path, each thread's location, the pulse, fork and exit.

mod callback_scope;
pub mod crashes;
mod fast_path;
mod location;
mod loop_state;
mod names;
mod network;
mod process;
mod pulse;
pub mod python_audit;
mod recording;
mod repeats;
mod runtime;
mod sampler;
mod signalled;
mod suspended;
pub mod termination;
mod time_use;

pub use callback_scope::{CallbackScope, as_program};
pub use fast_path::FastPath;
pub use location::{LayerStates, count_progress_call, forget_handles, has_made_calls, note_failure, set_paused};
pub use names::{count_repeat, define_text, new_group_id};
pub use process::{
    admit, admit_by_launcher, admit_by_launcher_or, awaiting_rank, define, define_once, mark_milestone, on_load,
};
pub use recording::{Exit, Recording};
pub use runtime::{Runtime, note_unrecorded_libraries, settings};
pub use time_use::note_worker_threads;
