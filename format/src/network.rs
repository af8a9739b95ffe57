//! The counters of a node's network ports.

use serde::{Deserialize, Serialize};

use crate::Ticks;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortReading {
    pub at: Ticks,
    /// Processes with one boot id and one network namespace see the same ports.
    pub namespace: u64,
    /// Those whose counters have changed since the process started.
    pub ports: Vec<(String, PortCounters)>,
}

/// Each is counted from the start of the process, over all traffic of the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortCounters {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub sent_packets: u64,
    pub errors: u64,
    pub retransmissions: u64,
}
