//! UCX, whose messages go to a worker and not to a rank.

mod protocol_tables;
mod protocols;
mod router;

pub use protocol_tables::transport_in_line;
pub use protocols::Protocol;
pub(crate) use protocols::{Choice, Chosen, Protocols};
pub(crate) use router::UcxRouter;
