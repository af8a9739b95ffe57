//! What a transport layer's calls refer to: where messages arrive, the ways there, and how a send was asked for.

use serde::{Deserialize, Serialize};

use crate::GroupId;

/// Where messages arrive, such as a UCP worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UcxWorker {
    pub id: GroupId,
    /// What other processes' connections call it.
    pub uid: u64,
    /// The program has promised that no two senders use one tag.
    pub tags_name_senders: bool,
}

/// A way from one UCX worker to another, such as a UCP endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub id: GroupId,
    /// Of several definitions with one id, the highest revision holds.
    pub revision: u32,
    pub ucx_worker: GroupId,
    pub remote: Remote,
    /// The [`Definition::Text`](crate::Definition::Text) in which the runtime lists its protocols, or 0.
    pub tables: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Remote {
    /// The runtime made the connection itself, to answer on.
    Unknown,
    UcxWorker(u64),
    /// Both ends know the client's address and the server's. Ports are reused, so the time tells which connection has the other end.
    Socket {
        addresses: [std::net::SocketAddr; 2],
        is_client: bool,
        unix_ns: u64,
    },
}

/// The largest packets of one transport on one device, headers included.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transport {
    pub name: String,
    pub max_copied: u64,
    pub max_zero_copy: u64,
}

/// A UCX worker keeps each kind of message apart. In an [`Envelope`](crate::Envelope) the port stands in for the peer.
pub mod port {
    pub const TAGGED: i64 = 0;
    pub const ACTIVE: i64 = 1;
    /// Bytes on one connection, with no boundaries between sends.
    pub const STREAM: i64 = 2;
}

/// The value of a `mode` word: all about a call, besides its size, that decides its protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mode(pub u64);

impl Mode {
    pub const SYNCHRONOUS: u64 = 1;
    pub const FAST_COMPLETION: u64 = 1 << 1;
    pub const MULTI_SEND: u64 = 1 << 2;
    /// The data is a list of pieces, whose number is in [`Self::pieces`].
    pub const IOV: u64 = 1 << 3;
    /// The program packs the data itself.
    pub const GENERIC: u64 = 1 << 4;
    /// The call says that the data is on the host, or that it is on a device.
    pub const HOST_MEMORY: u64 = 1 << 5;
    pub const DEVICE_MEMORY: u64 = 1 << 6;
    /// The call has a parameter or a datatype that the recorder did not know.
    pub const UNKNOWN: u64 = 1 << 7;
    pub const PIECES_SHIFT: u32 = 8;

    #[inline(always)]
    pub fn has(self, any_of: u64) -> bool {
        self.0 & any_of != 0
    }

    /// Up to 255, as UCX counts them.
    pub fn pieces(self) -> u8 {
        (self.0 >> Self::PIECES_SHIFT) as u8
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names = [
            (Self::SYNCHRONOUS, "sync"),
            (Self::FAST_COMPLETION, "fast-completion"),
            (Self::MULTI_SEND, "multi"),
            (Self::IOV, "iov"),
            (Self::GENERIC, "generic"),
            (Self::DEVICE_MEMORY, "device-memory"),
            (Self::UNKNOWN, "unknown"),
        ];
        let names: Vec<_> = names.into_iter().filter(|&(bit, _)| self.has(bit)).map(|(_, name)| name).collect();
        if names.is_empty() { out.write_str("plain") } else { out.write_str(&names.join(" ")) }
    }
}
