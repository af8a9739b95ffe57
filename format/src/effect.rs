//! What a call does to operations in flight, read from its words. The ledger and the analyzer share this one reading.

use serde::{Deserialize, Serialize};

use crate::{Action, Call, Direction, Field, GroupId, Layer, Layout, ListReference, Mode, Pattern, port, unpack_text};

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

/// One end of a message. `peer` is a rank in the group, or in its remote half. In a layer with UCX workers the group is
/// a connection or a UCX worker, and `peer` is a [`port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Envelope {
    pub layer: Layer,
    pub group: GroupId,
    pub peer: i64,
    pub tag: i64,
    /// The bits of the tag that a receive does not care about. They are set in `tag`.
    pub ignored: i64,
}

impl Envelope {
    #[inline(always)]
    pub fn has_wildcard(&self) -> bool {
        self.peer < 0 || self.ignored != 0
    }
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
    /// The message's length, even if it did not fit.
    pub bytes: u64,
    pub outcome: Outcome,
}

impl Status {
    pub const UNOBSERVED: Self = Self { source: peer::ANY, tag: peer::ANY, bytes: 0, outcome: Outcome::Unobserved };

    #[inline(always)]
    fn read(get: impl Fn(Field) -> u64) -> Self {
        let outcome = Outcome::from_repr(get(Field::Outcome)).unwrap_or(Outcome::Unobserved);
        let bytes = get(Field::ActualBytes);
        Self { source: get(Field::ActualSource) as i64, tag: get(Field::ActualTag) as i64, bytes, outcome }
    }

    #[inline(always)]
    pub fn moved_bytes(&self) -> u64 {
        if self.outcome == Outcome::Done { self.bytes } else { 0 }
    }

    /// This status, unless its receive has [`Posting::assumed_bytes`]. Then a wildcard cannot be resolved.
    #[inline(always)]
    pub fn or_assumed(self, posted: Option<Envelope>, assumed_bytes: Option<u64>) -> Self {
        match posted.zip(assumed_bytes).filter(|_| matches!(self.outcome, Outcome::Done | Outcome::Truncated)) {
            None => self,
            Some((posted, _)) if posted.has_wildcard() => Self::UNOBSERVED,
            Some((posted, bytes)) => Self { source: posted.peer, tag: posted.tag, bytes, ..self },
        }
    }

    /// The message that a receive posted as `posted` took, if it took one. It keeps any wildcard that this status
    /// cannot resolve.
    #[inline(always)]
    pub fn resolve(&self, posted: Envelope) -> Option<Envelope> {
        let peer = if posted.peer == peer::ANY { self.source } else { posted.peer };
        let knows_tag =
            if posted.layer.addresses_workers() { self.outcome != Outcome::Unobserved } else { self.tag >= 0 };
        let (tag, ignored) =
            if posted.ignored != 0 && knows_tag { (self.tag, 0) } else { (posted.tag, posted.ignored) };
        let took_place = !matches!(self.outcome, Outcome::Cancelled | Outcome::Failed);
        took_place.then_some(Envelope { peer, tag, ignored, ..posted })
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
    /// What the receive is taken to get, where the runtime may not say: its room, or the length that a claim found.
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
    /// One-sided access to `peer` of `group`, which is also posted.
    Access {
        direction: Direction,
        group: GroupId,
        peer: i64,
        bytes: u64,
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

    /// Where the call's requests are, if they are too many to be among its arguments.
    #[inline(always)]
    pub fn request_list(&self, args: &[u64]) -> Option<ListReference> {
        ListReference::from_word(self.args.get(args, Field::List))
    }

    /// Whether the call is a poll that found nothing.
    pub fn is_failed_poll(&self, call: &Call) -> bool {
        call.returned && call.results.is_empty() && self.results.has(Field::Found)
    }

    /// Whether the call names a group, a datatype or a parameter that the recorder did not know.
    #[inline(always)]
    pub fn is_undecoded(&self, call: &Call) -> bool {
        use Field::{Comm, Datatype, Endpoint, RecvDatatype, Window, Worker};
        let unknown = |field| self.args.has(field) && self.args.get(call.args, field) == 0;
        self.error(call) == 0
            && match self.layer.addresses_workers() {
                true => unknown(Worker) || unknown(Endpoint) || self.mode(call.args).has(Mode::UNKNOWN),
                false => [Comm, Window, Datatype, RecvDatatype].into_iter().any(unknown),
            }
    }

    /// What the caller gives. Of data that the program packs itself, that is known only afterwards.
    #[inline(always)]
    pub fn given_bytes(&self, call: &Call) -> u64 {
        self.args.get(call.args, Field::Bytes) | self.results.get(call.results, Field::Bytes)
    }

    #[inline(always)]
    pub fn effects(&self, call: &Call, mut emit: impl FnMut(Effect)) {
        let arg = |field| self.args.get(call.args, field);
        let result = |field| self.results.get(call.results, field);
        let handle = |word| self.layer.qualify(word);
        let succeeded = result(Field::Error) == 0;
        match self.action {
            Action::Complete => {
                for item in self.results.items(call.results) {
                    let get = |field| self.results.get_in_item(item, field);
                    let request = match self.request_list(call.args) {
                        Some(_) => Some(get(Field::Index)),
                        None => {
                            let request = self.args.items(call.args).nth(get(Field::Index) as usize);
                            request.map(|request| self.args.get_in_item(request, Field::Request))
                        }
                    };
                    if let Some(request) = request {
                        emit(Effect::Complete { handle: handle(request), status: Status::read(get) });
                    }
                }
            }
            Action::Notice => {
                let source = if self.args.has(Field::ActualBytes) { 0 } else { peer::ANY };
                let status = Status { source, ..Status::read(arg) };
                emit(Effect::Complete { handle: handle(arg(Field::Request)), status });
            }
            Action::Transfer if self.is_failed_poll(call) => {}
            Action::Transfer if succeeded || result(Field::Outcome) == Outcome::Truncated as u64 => {
                let (send, receive) = self.ends(call);
                let bytes = send.map_or(0, |_| self.given_bytes(call));
                // The library beneath it has the message, and knows when it arrives.
                if result(Field::Enqueued) != 0 {
                    return emit(Effect::Post(Posting::plain(bytes | arg(Field::RecvBytes), self.completion(call))));
                }
                let has_no_status = result(Field::NoStatus) != 0 || self.layer.enqueues();
                let assumed_bytes = has_no_status.then(|| arg(Field::RecvBytes));
                emit(Effect::Post(Posting {
                    send,
                    receive,
                    assumed_bytes,
                    ..Posting::plain(bytes, self.completion(call))
                }));
            }
            Action::Collect if succeeded || result(Field::Outcome) == Outcome::Truncated as u64 => {
                let handle = handle(arg(Field::Message)) | MESSAGE_HANDLE;
                emit(Effect::Adopt { handle, completion: self.completion(call) });
            }
            Action::Collective if self.has_thrown(call) => emit(Effect::Post(Posting {
                collective: Some(self.group(call)),
                ..Posting::plain(0, Completion::Never)
            })),
            _ if !succeeded => {}
            Action::Claim if result(Field::Message) != 0 => emit(Effect::Post(Posting {
                receive: self.ends(call).1.and_then(|posted| Status::read(result).resolve(posted)),
                assumed_bytes: self.layer.addresses_workers().then(|| result(Field::ActualBytes)),
                ..Posting::plain(0, Completion::Later(handle(result(Field::Message)) | MESSAGE_HANDLE))
            })),
            Action::Start => {
                let mut renamed = self.results.items(call.results).peekable();
                for (index, item) in (0..).zip(self.args.items(call.args)) {
                    let get = |field| self.args.get_in_item(item, field);
                    let new = renamed.next_if(|new| self.results.get_in_item(new, Field::Index) == index);
                    let request = new.map_or(get(Field::Request), |new| self.results.get_in_item(new, Field::Request));
                    let completion = if call.returned { Completion::Later(handle(request)) } else { Completion::Never };
                    emit(Effect::Post(Posting {
                        send: self.ranked_end(get, Field::Dest, Field::Tag),
                        receive: self.ranked_end(get, Field::Source, Field::Tag),
                        ..Posting::plain(get(Field::Bytes), completion)
                    }));
                }
            }
            Action::Batch => self.batch_effects(call, &mut emit),
            Action::Release => {
                emit(Effect::Complete { handle: handle(arg(Field::Request)), status: Status::UNOBSERVED });
            }
            Action::Cancel => emit(Effect::Cancel { handle: handle(arg(Field::Request)) }),
            Action::RegionBegin | Action::RegionEnd => {
                emit(Effect::Region { name: unpack_text(call.args), begins: self.action == Action::RegionBegin });
            }
            Action::Lifecycle if self.args.has(Field::OldComm) => emit(Effect::FreeGroup(self.group(call))),
            action if action.is_from_profiler() || action.is_declared() => {}
            Action::Lifecycle | Action::Probe | Action::Claim | Action::Prepare => {}
            _ => self.other_effects(call, &mut emit),
        }
    }

    #[inline(always)]
    fn batch_effects(&self, call: &Call, emit: &mut impl FnMut(Effect)) {
        for item in self.args.items(call.args) {
            let get = |field| self.args.get_in_item(item, field) | self.args.get(call.args, field);
            emit(Effect::Post(Posting {
                send: self.ranked_end(get, Field::Dest, Field::Tag),
                receive: self.ranked_end(get, Field::Source, Field::Tag),
                assumed_bytes: Some(get(Field::RecvBytes)),
                ..Posting::plain(get(Field::Bytes), self.completion(call))
            }));
        }
    }

    #[inline(always)]
    fn other_effects(&self, call: &Call, emit: &mut impl FnMut(Effect)) {
        let (group, peer) = (self.group(call), self.args.get(call.args, Field::Target) as i64);
        let bytes = self.given_bytes(call).max(self.args.get(call.args, Field::RecvBytes));
        let bytes = if peer == peer::NULL { 0 } else { bytes };
        let direction = match self.action {
            Action::Put => Some(Direction::Put),
            Action::Get => Some(Direction::Get),
            Action::Atomic => Some(Direction::Atomic),
            _ => None,
        };
        if let Some(direction) = direction.filter(|_| peer >= 0) {
            emit(Effect::Access { direction, group, peer, bytes });
        }
        if self.action == Action::FreeGroup {
            emit(Effect::FreeGroup(group));
        }
        if self.results.has(Field::Request) || !matches!(self.action, Action::FreeGroup | Action::Synchronise) {
            let collective = (self.action == Action::Collective).then_some(group);
            emit(Effect::Post(Posting { collective, ..Posting::plain(bytes, self.completion(call)) }));
        }
    }

    /// A call has one of these fields at most.
    #[inline(always)]
    pub fn group(&self, call: &Call) -> GroupId {
        let fields = [Field::Comm, Field::Window, Field::Endpoint, Field::Worker, Field::OldComm];
        GroupId(fields.into_iter().fold(0, |id, field| id | self.args.get(call.args, field)) as u32)
    }

    /// What the call sends, and what it receives.
    #[inline(always)]
    fn ends(&self, call: &Call) -> (Option<Envelope>, Option<Envelope>) {
        let arg = |field| self.args.get(call.args, field);
        let port = match self.pattern {
            Pattern::Tagged => port::TAGGED,
            Pattern::Active => port::ACTIVE,
            Pattern::Stream => port::STREAM,
            _ => {
                let end = |peer, tag| self.args.has(peer).then(|| self.ranked_end(arg, peer, tag)).flatten();
                return (end(Field::Dest, Field::Tag), end(Field::Source, Field::RecvTag));
            }
        };
        let ignored = if self.args.has(Field::TagMask) { !arg(Field::TagMask) as i64 } else { 0 };
        let tag = (arg(Field::Tag) | arg(Field::RecvTag)) as i64 | ignored;
        let end = Some(Envelope { layer: self.layer, group: self.group(call), peer: port, tag, ignored });
        if self.args.has(Field::Bytes) { (end, None) } else { (None, end) }
    }

    #[inline(always)]
    fn ranked_end(&self, get: impl Fn(Field) -> u64, peer: Field, tag: Field) -> Option<Envelope> {
        let (group, peer, tag) = (GroupId(get(Field::Comm) as u32), get(peer) as i64, get(tag) as i64);
        // A negative tag makes every bit ignored.
        let ignored = tag >> 63;
        (peer >= peer::ANY).then_some(Envelope { layer: self.layer, group, peer, tag: tag | ignored, ignored })
    }

    #[inline(always)]
    fn completion(&self, call: &Call) -> Completion {
        let result = |field| self.results.get(call.results, field);
        match (call.returned, result(Field::Request)) {
            (false, _) => Completion::Never,
            (true, 0) => Completion::Now(Status::read(result)),
            (true, request) => Completion::Later(self.layer.qualify(request)),
        }
    }
}

impl Posting {
    fn plain(bytes: u64, completion: Completion) -> Self {
        Self { send: None, receive: None, collective: None, bytes, assumed_bytes: None, completion }
    }
}
