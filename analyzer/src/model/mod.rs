//! Turns processes' calls into a job: ranks, groups, one clock, operations and matched messages.

mod alignment;
mod attempts;
mod clock;
mod connections;
mod device;
mod device_clock;
mod excerpt;
mod groups;
mod inbox;
mod job;
mod mail;
mod mailboxes;
mod matching;
mod message;
mod observer;
mod ordering;
mod outlet;
mod pairs;
mod parcels;
mod protocol_tables;
mod protocols;
mod regions;
mod replay;
mod rounds;
mod seats;
mod skew;
mod sources;
mod steps;
mod symbols;
mod timers;
mod tracker;
mod work;
mod worlds;

#[cfg(test)]
mod matching_test;

pub use attempts::{Attempt, Launches};
pub use clock::Nanos;
pub use excerpt::{Window, excerpt};
pub use groups::GroupIndex;
pub use job::{Job, Member, Rank};
pub use matching::Leftovers;
pub use message::{Arrival, Channel, End, Span};
pub use observer::{Access, CallView, Finished, MessageSink, Observer, Origin, Poster, Region};
pub use protocol_tables::transport_of_lane;
pub use protocols::{Choice, Chosen, Protocol, Protocols};
pub use replay::{Progress, Replay, replay, replay_alone, replay_in_rounds};
pub use sources::Source;
pub use steps::Step;
pub use work::{Doubt, Enqueue, Execution, Kind, Run, Timing, Variety, Work};
