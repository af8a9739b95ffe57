//! What a process tells of the room that its trace had.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StorageEvent {
    /// It dropped its oldest data to leave room for the job.
    DroppedForRoom,
}
