//! The sends, receives and collectives that one rank has posted, and that have not completed.

use commtrace_format::{Action, Completion, Envelope, Field, GroupId, Layer, Outcome, Posting, Properties, raw_handle};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Inside;
use crate::{
    job::{GroupIndex, Job, Member, Rank, Span},
    ops::{CallView, Channel, End, Finished, Origin, Poster, Rules},
};

const MAX_RIVALS: usize = 7;

/// One end of a message that is under way.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OpenEnd {
    pub envelope: Envelope,
    pub group: Option<GroupIndex>,
    pub peer: Option<Rank>,
    /// What a send has, or a receive can hold.
    pub bytes: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OpenCollective {
    pub group: GroupId,
    /// Counted from 1, if it is known.
    pub number: Option<u64>,
    /// The rank that it certainly waits for, and whether it certainly waits for all.
    pub root: Option<Rank>,
    pub needs_all: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Operation {
    pub origin: Origin,
    pub layer: Layer,
    pub properties: Properties,
    pub span: Span,
    pub bytes: u64,
    pub note: u32,
    pub handle: Option<u64>,
    /// Of the requests that had the same handle while it was open. A call that names it may have meant any of them.
    pub rivals: Vec<Origin>,
    pub send: Option<OpenEnd>,
    pub receive: Option<OpenEnd>,
    pub collective: Option<OpenCollective>,
}

/// The call that a message's end comes from, with the datatypes that it sends and receives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Note {
    pub origin: Origin,
    pub datatypes: [u64; 2],
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Operations {
    pub open: FxHashMap<u64, Operation>,
    by_handle: FxHashMap<u64, u64>,
    /// Those that the current call has posted, and those that were given up since the last call.
    pub(super) posted: Vec<u64>,
    pub(super) given_up: Vec<u64>,
    /// One has completed since the program's last call.
    pub(super) has_completed: bool,
    notes: Vec<Note>,
    note_ids: FxHashMap<(usize, [u64; 2]), u32>,
    /// The datatype and the capacity of each persistent request.
    prepared: FxHashMap<u64, [u64; 2]>,
    /// Requests that got more than they could hold, by sender and note: how many, and the most bytes.
    pub overflows: FxHashMap<(Rank, u32), (u64, u64)>,
    /// The requests that were cancelled since the last that took place: where one was posted, and from when to when.
    pub retries: Option<(Origin, Span)>,
    pub sends: u64,
    pub requests: u64,
}

impl Operation {
    /// Its own origin comes first.
    pub(crate) fn with_rivals(&self) -> Vec<Origin> {
        let others = self.rivals.iter().copied().filter(|rival| rival.number != self.origin.number);
        [self.origin].into_iter().chain(others.take(MAX_RIVALS)).collect()
    }
}

impl OpenEnd {
    pub(crate) fn new(job: &Job, member: &Member, envelope: Envelope, bytes: u64, serial: u64) -> Self {
        let peer = job.peer_rank(member, envelope.group, envelope.peer);
        Self { envelope, group: member.group_index(envelope.group), peer, bytes, serial }
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.envelope.has_wildcard()
    }

    pub(crate) fn takes(&self, channel: &Channel, send: &End) -> bool {
        self.group == Some(channel.group)
            && (self.envelope.peer < 0 || self.peer == Some(channel.from))
            && (self.envelope.ignored != 0 || self.envelope.tag == send.tag)
    }
}

impl Operations {
    pub(crate) fn note(&self, note: u32) -> Option<Note> {
        self.notes.get(note.checked_sub(1)? as usize).copied()
    }

    fn note_for(&mut self, origin: &Origin, datatypes: [u64; 2]) -> u32 {
        *self.note_ids.entry((origin.number, datatypes)).or_insert_with(|| {
            self.notes.push(Note { origin: *origin, datatypes });
            self.notes.len() as u32
        })
    }

    /// Those that the current call names or has posted, apart from a long list.
    pub(super) fn of_call(&self, CallView { call, layout, .. }: &CallView) -> Vec<u64> {
        let handles = layout.args.items(call.args).map(|item| layout.args.get_in_item(item, Field::Request));
        let handles = handles.filter(|_| layout.action != Action::Start);
        handles.filter_map(|handle| self.by_handle.get(&raw_handle(handle))).chain(&self.posted).copied().collect()
    }

    /// The operations that the call waits for and that are still open, oldest first in a long list.
    pub(crate) fn waited_for(&self, inside: &Inside) -> Vec<&Operation> {
        let handles = inside.list.iter().flat_map(|list| list.handles());
        let mut listed: Vec<_> = handles.filter_map(|handle| self.by_handle.get(&raw_handle(handle))).collect();
        listed.sort_unstable();
        inside.operations.iter().chain(listed).filter_map(|operation| self.open.get(operation)).collect()
    }

    pub(super) fn prepare(&mut self, CallView { call, layout, .. }: &CallView) {
        let (arg, request) =
            (|field| layout.args.get(call.args, field), layout.results.get(call.results, Field::Request));
        self.prepared.insert(request, [arg(Field::Datatype) | arg(Field::RecvDatatype), arg(Field::RecvBytes)]);
    }

    /// Gives its note.
    #[inline]
    pub(super) fn post(
        &mut self,
        (job, member): (&Job, &Member),
        by: &Poster,
        serial: u64,
        posting: &Posting,
        collective: Option<OpenCollective>,
    ) -> u32 {
        let Poster { call, layout, origin, .. } = *by;
        let handle = if let Completion::Later(handle) = posting.completion { Some(raw_handle(handle)) } else { None };
        let arg = |field| layout.args.get(call.args, field);
        let (datatypes, capacity) = match layout.action {
            Action::Start => {
                let prepared = self.prepared.get(&layout.args.get_in_item(by.item, Field::Request));
                prepared.map_or(([0; 2], u64::MAX), |&[datatype, capacity]| ([datatype; 2], capacity))
            }
            Action::Claim => ([0; 2], u64::MAX),
            _ => ([Field::Datatype, Field::RecvDatatype].map(arg), arg(Field::RecvBytes)),
        };
        let note = if posting.collective.is_none() { self.note_for(origin, datatypes) } else { 0 };
        self.sends += u64::from(posting.send.is_some());
        self.requests += u64::from(handle.is_some() && Rules::of(layout.layer).has_requests);
        self.posted.push(by.operation);
        if !matches!(posting.completion, Completion::Now(_)) {
            let send = posting.send.map(|send| OpenEnd::new(job, member, send, posting.bytes, serial));
            let receive = posting.receive.map(|receive| OpenEnd::new(job, member, receive, capacity, by.operation));
            let previous = handle.and_then(|handle| self.by_handle.insert(handle, by.operation));
            let rivals = previous.and_then(|it| self.open.get(&it)).map_or(Vec::new(), |it| it.with_rivals());
            let (&Poster { span, properties, .. }, layer) = (by, layout.layer);
            let bytes = posting.bytes.max(receive.map_or(0, |_| arg(Field::RecvBytes)));
            let it = Operation {
                origin: *origin,
                layer,
                properties,
                span,
                bytes,
                note,
                handle,
                rivals,
                send,
                receive,
                collective,
            };
            self.open.insert(by.operation, it);
        }
        note
    }

    pub(super) fn adopt(&mut self, Poster { operation, origin, call, layout, .. }: &Poster) -> u32 {
        let arg = |field| layout.args.get(call.args, field);
        let Some(open) = self.open.get_mut(operation) else { return 0 };
        (open.origin, open.handle) =
            (**origin, Some(layout.results.get(call.results, Field::Request)).filter(|&it| it != 0));
        open.receive.iter_mut().for_each(|receive| receive.bytes = arg(Field::RecvBytes));
        self.by_handle.extend(open.handle.map(|handle| (handle, *operation)));
        self.note_for(origin, [0, arg(Field::RecvDatatype)])
    }

    #[inline]
    pub(super) fn finish(&mut self, member: &Member, finished: &Finished) {
        let Some(end) = finished.completed else { return self.given_up.push(finished.operation) };
        self.has_completed = true;
        if finished.outcome == Outcome::Cancelled {
            self.retries.get_or_insert((*finished.origin, finished.posted)).1.end = end;
        } else {
            self.retries
                .take_if(|_| member.trace.functions.get(finished.origin.function).is_none_or(|it| !it.is_inner));
        }
        let Some(operation) = self.open.remove(&finished.operation) else { return };
        if let Some(handle) = operation.handle.filter(|it| self.by_handle.get(it) == Some(&finished.operation)) {
            self.by_handle.remove(&handle);
        }
        // A capacity of 0 may be that of a datatype that is not known.
        let capacity =
            operation.receive.map(|it| it.bytes).filter(|&it| it > 0 && Rules::of(operation.layer).has_datatypes);
        if let Some((Some(peer), bytes)) = finished.received.map(|it| (it.peer, it.bytes))
            && capacity.is_some_and(|capacity| bytes > capacity)
        {
            let (count, most) = self.overflows.entry((peer, operation.note)).or_default();
            (*count, *most) = (*count + 1, bytes.max(*most));
        }
    }

    pub(super) fn forget_given_up(&mut self) {
        self.given_up.drain(..).for_each(|operation| _ = self.open.remove(&operation));
    }
}
