//! What a call does to operations in flight, read from its words. The ledger and the analyzer share this one reading.

use serde::{Deserialize, Serialize};

use crate::{Action, Call, Field, GroupId, Layout, unpack_text};

/// Ranks and tags that stand for no single value, whatever number the runtime uses for them.
pub mod peer {
    pub const ANY: i64 = -1;
    pub const NULL: i64 = -2;
    /// The root of a collective between two groups, as it names itself.
    pub const ROOT: i64 = -3;
    /// A negative number that the runtime gives no meaning.
    pub const INVALID: i64 = -4;
}

/// Keeps the handles of claimed messages apart from those of requests.
const MESSAGE_HANDLE: u64 = 1 << 63;

/// One end of a message. `peer` is a rank in the group, or in its remote half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Envelope {
    pub group: GroupId,
    pub peer: i64,
    pub tag: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
#[repr(u64)]
pub enum Outcome {
    Done = 0,
    Cancelled = 1,
    /// The receive took a message that did not fit.
    Truncated = 2,
    Failed = 3,
    /// The request was given up, so what became of it is not known.
    Unobserved = 4,
}

/// How an operation ended. The source, tag and bytes mean something only for a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub source: i64,
    pub tag: i64,
    pub bytes: u64,
    pub outcome: Outcome,
}

impl Status {
    pub const UNOBSERVED: Self = Self { source: peer::ANY, tag: peer::ANY, bytes: 0, outcome: Outcome::Unobserved };

    #[inline(always)]
    fn read(get: impl Fn(Field) -> u64) -> Self {
        let outcome = Outcome::from_repr(get(Field::Outcome)).unwrap_or(Outcome::Unobserved);
        let bytes = if outcome == Outcome::Done { get(Field::ActualBytes) } else { 0 };
        Self { source: get(Field::ActualSource) as i64, tag: get(Field::ActualTag) as i64, bytes, outcome }
    }

    /// This status, unless its receive has [`Posting::assumed_bytes`]. Then a wildcard cannot be resolved.
    #[inline(always)]
    pub fn or_assumed(self, posted: Option<Envelope>, assumed_bytes: Option<u64>) -> Self {
        match posted.zip(assumed_bytes).filter(|_| self.outcome == Outcome::Done) {
            None => self,
            Some((posted, _)) if posted.peer < 0 || posted.tag < 0 => Self::UNOBSERVED,
            Some((posted, bytes)) => Self { source: posted.peer, tag: posted.tag, bytes, ..self },
        }
    }

    /// The message that a receive posted as `posted` took, if it took one. It keeps any wildcard that this status
    /// cannot resolve.
    #[inline(always)]
    pub fn resolve(&self, posted: Envelope) -> Option<Envelope> {
        let peer = if posted.peer == peer::ANY { self.source } else { posted.peer };
        let tag = if posted.tag == peer::ANY { self.tag } else { posted.tag };
        (!matches!(self.outcome, Outcome::Cancelled | Outcome::Failed)).then_some(Envelope { peer, tag, ..posted })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// By the call that posted it.
    Now(Status),
    /// By a later call that names this handle.
    Later(u64),
    /// The call never returned.
    Never,
}

/// Operations that are posted together and complete together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posting {
    pub send: Option<Envelope>,
    pub receive: Option<Envelope>,
    /// The group in whose order of collectives this takes the next place.
    pub collective: Option<GroupId>,
    /// Payload that is known when posting, which is all of it but what a receive gets.
    pub bytes: u64,
    /// What the receive is taken to get, where the runtime will not say: the room that it has.
    pub assumed_bytes: Option<u64>,
    pub completion: Completion,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Post(Posting),
    Complete {
        handle: u64,
        status: Status,
    },
    /// This call takes over the receive that a matching probe posted.
    Adopt {
        handle: u64,
        completion: Completion,
    },
    Cancel {
        handle: u64,
    },
    FreeGroup(GroupId),
    Region {
        name: String,
        begins: bool,
    },
}

impl Layout {
    #[inline(always)]
    pub fn error(&self, call: &Call) -> u64 {
        self.results.get(call.results, Field::Error)
    }

    /// Whether the call is a poll that found nothing.
    pub fn is_failed_poll(&self, call: &Call) -> bool {
        call.returned && call.results.is_empty() && self.results.has(Field::Found)
    }

    /// Whether the call names a group or a datatype that the recorder did not know.
    #[inline(always)]
    pub fn is_undecoded(&self, call: &Call) -> bool {
        let unknown = |field| self.args.has(field) && self.args.get(call.args, field) == 0;
        self.error(call) == 0
            && [Field::Comm, Field::Window, Field::Datatype, Field::RecvDatatype].into_iter().any(unknown)
    }

    #[inline(always)]
    pub fn effects(&self, call: &Call, mut emit: impl FnMut(Effect)) {
        let arg = |field| self.args.get(call.args, field);
        let result = |field| self.results.get(call.results, field);
        let succeeded = result(Field::Error) == 0;
        match self.action {
            Action::Complete => {
                for item in self.results.items(call.results) {
                    let get = |field| self.results.get_in_item(item, field);
                    if let Some(request) = self.args.items(call.args).nth(get(Field::Index) as usize) {
                        let handle = self.args.get_in_item(request, Field::Request);
                        emit(Effect::Complete { handle, status: Status::read(get) });
                    }
                }
            }
            Action::Transfer if succeeded || result(Field::Outcome) == Outcome::Truncated as u64 => {
                let end = |peer, tag| self.args.has(peer).then(|| envelope(arg, peer, tag)).flatten();
                let (send, receive) = (end(Field::Dest, Field::Tag), end(Field::Source, Field::RecvTag));
                let bytes = send.map_or(0, |_| arg(Field::Bytes));
                let assumed_bytes = (result(Field::NoStatus) != 0).then(|| arg(Field::RecvBytes));
                emit(Effect::Post(Posting {
                    send,
                    receive,
                    assumed_bytes,
                    ..Posting::plain(bytes, self.completion(call))
                }));
            }
            Action::Collect if succeeded || result(Field::Outcome) == Outcome::Truncated as u64 => {
                emit(Effect::Adopt { handle: arg(Field::Message) | MESSAGE_HANDLE, completion: self.completion(call) });
            }
            _ if !succeeded => {}
            Action::Claim if result(Field::Message) != 0 => emit(Effect::Post(Posting {
                receive: envelope(arg, Field::Source, Field::RecvTag)
                    .and_then(|posted| Status::read(result).resolve(posted)),
                ..Posting::plain(0, Completion::Later(result(Field::Message) | MESSAGE_HANDLE))
            })),
            Action::Start => {
                let mut renamed = self.results.items(call.results).peekable();
                for (index, item) in (0..).zip(self.args.items(call.args)) {
                    let get = |field| self.args.get_in_item(item, field);
                    let new = renamed.next_if(|new| self.results.get_in_item(new, Field::Index) == index);
                    let handle = new.map_or(get(Field::Request), |new| self.results.get_in_item(new, Field::Request));
                    let completion = if call.returned { Completion::Later(handle) } else { Completion::Never };
                    emit(Effect::Post(Posting {
                        send: envelope(get, Field::Dest, Field::Tag),
                        receive: envelope(get, Field::Source, Field::Tag),
                        ..Posting::plain(get(Field::Bytes), completion)
                    }));
                }
            }
            Action::Release => emit(Effect::Complete { handle: arg(Field::Request), status: Status::UNOBSERVED }),
            Action::Cancel => emit(Effect::Cancel { handle: arg(Field::Request) }),
            Action::FreeGroup => emit(Effect::FreeGroup(self.group(call))),
            Action::RegionBegin | Action::RegionEnd => {
                emit(Effect::Region { name: unpack_text(call.args), begins: self.action == Action::RegionBegin });
            }
            Action::Collective | Action::Put | Action::Get | Action::Atomic | Action::FileAccess | Action::Local => {
                let has_peer = arg(Field::Target) as i64 != peer::NULL;
                let bytes = if has_peer { arg(Field::Bytes).max(arg(Field::RecvBytes)) } else { 0 };
                let collective = (self.action == Action::Collective).then(|| self.group(call));
                emit(Effect::Post(Posting { collective, ..Posting::plain(bytes, self.completion(call)) }));
            }
            _ => {}
        }
    }

    fn group(&self, call: &Call) -> GroupId {
        GroupId(self.args.get(call.args, if self.args.has(Field::Comm) { Field::Comm } else { Field::Window }) as u32)
    }

    #[inline(always)]
    fn completion(&self, call: &Call) -> Completion {
        let result = |field| self.results.get(call.results, field);
        match (call.returned, self.results.has(Field::Request)) {
            (false, _) => Completion::Never,
            (true, true) => Completion::Later(result(Field::Request)),
            (true, false) => Completion::Now(Status::read(result)),
        }
    }
}

impl Posting {
    fn plain(bytes: u64, completion: Completion) -> Self {
        Self { send: None, receive: None, collective: None, bytes, assumed_bytes: None, completion }
    }
}

#[inline(always)]
fn envelope(get: impl Fn(Field) -> u64, peer: Field, tag: Field) -> Option<Envelope> {
    let peer = get(peer) as i64;
    (peer >= peer::ANY).then(|| Envelope { group: GroupId(get(Field::Comm) as u32), peer, tag: get(tag) as i64 })
}
