//! Makes the graph's nodes for messages, collectives and one-sided accesses, and notes which will get edges to other ranks.

use commtrace_format::{Action, Envelope, Field, Pattern, Posting, Property, peer};
use rustc_hash::FxHashMap;

use super::{
    Annotation, Buffer, Cursor, Declaration, List, Locations, Node, NodeId, Role, Slice, Symmetric,
    collectives::{Part, Plan},
    epochs,
    labels::{Labels, Subject},
    links::Ends,
    memory::Move,
    shmem,
    shmem::Flags,
};
use crate::{
    job::{GroupIndex, Job, Member, Rank},
    ops::{CallView, CollectiveId, Rules, window_and_target},
};

#[expect(clippy::large_enum_variant, reason = "most operations are messages")]
pub(crate) enum Shape {
    /// Each end with its buffer, and the bytes that it sends or can receive.
    Message([Option<(Envelope, Buffer, u64)>; 2]),
    Collective,
    /// The start of the persistent collective with this handle.
    Persistent(u64),
    Access,
}

/// Of one operation.
#[derive(Clone, Copy)]
pub(crate) struct Numbers {
    pub operation: u64,
    pub serial: u64,
    pub collective: Option<CollectiveId>,
}

enum Prepared {
    Message(Buffer, u64),
    Collective { plan: Plan, subject: Subject },
}

pub(crate) struct Operations<'a> {
    job: &'a Job,
    member: &'a Member,
    /// Each group's lowest rank in the graph.
    lowest: &'a FxHashMap<GroupIndex, Rank>,
    pub labels: Labels<'a>,
    pub locations: Locations,
    prepared: FxHashMap<u64, Prepared>,
    pub ends: Ends,
    pub annotations: Vec<(NodeId, Annotation)>,
    pub flags: Flags,
}

impl<'a> Operations<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, lowest: &'a FxHashMap<GroupIndex, Rank>) -> Self {
        let (locations, prepared, ends, annotations, flags) = Default::default();
        Self { job, member, lowest, labels: Labels::new(job, member), locations, prepared, ends, annotations, flags }
    }

    /// For every call, in the graph or not.
    #[inline]
    pub(crate) fn note_prepared(&mut self, CallView { call, layout, .. }: &CallView, subject: &Subject) {
        let arg = |field| layout.args.get(call.args, field);
        match layout.action {
            _ if layout.error(call) != 0 => {}
            Action::Prepare => {
                let prepared = match layout.pattern {
                    Pattern::None if layout.args.has(Field::Dest) => {
                        Prepared::Message(Buffer::given(self.member, layout, call), 0)
                    }
                    Pattern::None => {
                        Prepared::Message(Buffer::gotten(self.member, layout, call), arg(Field::RecvBytes))
                    }
                    _ => {
                        let plan = Plan::of(self.member, layout, call, subject.reduction.is_some());
                        Prepared::Collective { plan, subject: *subject }
                    }
                };
                self.prepared.insert(layout.results.get(call.results, Field::Request), prepared);
            }
            Action::Release => drop(self.prepared.remove(&arg(Field::Request))),
            _ => {}
        }
    }

    #[inline]
    pub(crate) fn observe_epochs(&mut self, view: &CallView, node: Option<NodeId>) {
        if view.layout.args.has(Field::Window) || view.layout.results.has(Field::Window) {
            self.ends.epochs.observe(self.job, self.member, view, node);
            let CallView { call, layout, .. } = view;
            if matches!(layout.pattern, Pattern::Flush | Pattern::Unlock)
                && !layout.is(Property::FlushesLocally)
                && let Some((node, (window, target))) = node.zip(window_and_target(self.job, self.member, layout, call))
            {
                self.annotations.push((node, Annotation::Flushes(window, target)));
            }
        } else if Rules::of(view.layout.layer).has_symmetric_memory {
            self.flags.observe(self.job, self.member, view, &mut self.annotations);
        }
    }

    /// Of the call's operation number `index`. `None` if it needs no node beside its call's.
    #[inline]
    pub(crate) fn shape(
        &self,
        CallView { call, layout, .. }: &CallView,
        index: usize,
        posting: &Posting,
    ) -> Option<Shape> {
        let (member, item) = (self.member, || layout.args.items(call.args).nth(index).unwrap_or_default());
        let get = |field| layout.args.get_in_item(item(), field);
        let (given, (gotten, capacity)) = match layout.action {
            Action::Collective => return Some(Shape::Collective).filter(|_| layout.pattern != Pattern::None),
            Action::Put | Action::Get | Action::Atomic => {
                return Some(Shape::Access).filter(|_| layout.args.get(call.args, Field::Target) as i64 >= 0);
            }
            Action::Start | Action::Batch => match self.prepared.get(&get(Field::Request)) {
                Some(Prepared::Collective { .. }) => return Some(Shape::Persistent(get(Field::Request))),
                Some(&Prepared::Message(buffer, capacity)) if buffer.is_at(get(Field::Buffer)) => {
                    (buffer, (buffer, capacity))
                }
                _ => {
                    let buffer = Buffer::new(member, get(Field::Buffer), get(Field::Datatype));
                    (buffer, (buffer, get(Field::RecvBytes)))
                }
            },
            _ => {
                let capacity = layout.args.get(call.args, Field::RecvBytes);
                (Buffer::given(member, layout, call), (Buffer::gotten(member, layout, call), capacity))
            }
        };
        let send = posting.send.map(|send| (send, given, posting.bytes));
        let ends = [send, posting.receive.map(|receive| (receive, gotten, capacity))];
        ends.iter().any(Option::is_some).then_some(Shape::Message(ends))
    }

    #[inline]
    fn node(&mut self, view: &CallView, subject: &Subject, role: Role, bytes: u64, slices: &[Option<Slice>]) -> Node {
        let mut kept = Vec::with_capacity(slices.iter().flatten().count());
        kept.extend(slices.iter().flatten());
        Node { bytes, slices: kept.into(), ..Node::new(self.labels.get(subject, role), view.span) }
    }

    /// The node of a call whose operations, if it has any, lie elsewhere.
    #[inline]
    pub(crate) fn add_plain(
        &mut self,
        cursor: &mut Cursor,
        view: &CallView,
        subject: &Subject,
        collective: Option<CollectiveId>,
    ) {
        let CallView { call, layout, .. } = view;
        let bytes = layout.given_bytes(call);
        let node = match layout.action {
            Action::Local if subject.reduction.is_some() && layout.args.has(Field::RecvBuffer) => {
                let [input, output] = [Buffer::given, Buffer::gotten].map(|buffer| buffer(self.member, layout, call));
                let slices = [input.slice(List::Source, bytes), output.slice(List::Destination, bytes)].map(Some);
                self.node(view, subject, Role::Reduce, bytes, &slices)
            }
            Action::Local | Action::FileAccess => self.node(view, subject, Role::Call, bytes, &[]),
            _ => self.node(view, subject, Role::Call, 0, &[]),
        };
        let id = self.locations.push(cursor, node);
        // Such a collective has no edges, but loops must still agree on it.
        if layout.action == Action::Collective && layout.pattern == Pattern::None && layout.error(call) == 0 {
            self.add_part(&Plan::of(self.member, layout, call, false), collective, id);
        }
    }

    pub(crate) fn add_declared(&mut self, cursor: &mut Cursor, view: &CallView) {
        let (CallView { call, layout, .. }, subject) = (view, Subject::of(view));
        let [input, output] = [Buffer::given, Buffer::gotten].map(|buffer| buffer(self.member, layout, call));
        let bytes = layout.given_bytes(call);
        let slices = [input.slice(List::Source, bytes), output.slice(List::Destination, bytes)].map(Some);
        let (role, slices, annotation) = match layout.action {
            Action::Copy => (Role::Transfer, &slices[..], None),
            Action::Combine => (Role::Reduce, &slices[..], None),
            Action::Declare => {
                (Role::Call, &[][..], Some(Annotation::Declares(Box::new(Declaration::of(layout, call)))))
            }
            _ => (Role::Call, &[][..], Some(Annotation::Verifies)),
        };
        let node = self.node(view, &subject, role, bytes, slices);
        let id = self.locations.push(cursor, node);
        self.annotations.extend(annotation.map(|annotation| (id, annotation)));
    }

    /// Gives the buffer that it receives into, if its last node is a wait.
    #[inline]
    pub(crate) fn add(
        &mut self,
        cursor: &mut Cursor,
        view: &CallView,
        subject: &Subject,
        shape: Shape,
        Numbers { operation, serial, collective }: Numbers,
    ) -> Option<Buffer> {
        match shape {
            Shape::Message([send, receive]) => {
                if let Some((envelope, buffer, bytes)) = send {
                    let (peer, tag) = self.far_end(envelope);
                    let slices =
                        [buffer.slice(List::Source, bytes), buffer.remote(peer, None).slice(List::Destination, bytes)];
                    let transfer =
                        Node { peer, tag, ..self.node(view, subject, Role::Transfer, bytes, &slices.map(Some)) };
                    self.locations.push(cursor, transfer);
                    let (communicator, node) =
                        (self.communicator(envelope), self.node(view, subject, Role::Record, bytes, &[]));
                    let record = Node { peer, tag, communicator, notify: Some(0), ..node };
                    self.ends.records.push((serial as u32, self.locations.push(cursor, record)));
                }
                let (envelope, buffer, capacity) = receive?;
                let ((peer, tag), slice) = (self.far_end(envelope), buffer.slice(List::Destination, capacity));
                let bytes = if envelope.layer.enqueues() { capacity } else { 0 };
                let (communicator, node) =
                    (self.communicator(envelope), self.node(view, subject, Role::Wait, bytes, &[Some(slice)]));
                let wait = Node { peer, tag, communicator, notify: Some(0), ..node };
                let id = self.locations.push(cursor, wait);
                self.ends.waits.push((operation as u32, id));
                let wildcard = Annotation::Wildcard { is_from_any: envelope.peer == peer::ANY, capacity };
                self.annotations.extend(envelope.has_wildcard().then_some((id, wildcard)));
                return Some(buffer);
            }
            Shape::Collective => {
                let plan = Plan::of(self.member, view.layout, &view.call, subject.reduction.is_some());
                self.add_collective(cursor, view, subject, &plan, collective);
            }
            Shape::Persistent(handle) => {
                if let Some(Prepared::Collective { plan, subject: prepared }) = self.prepared.get(&handle) {
                    let (prepared_by, reduction) = (Some(prepared.origin.function), prepared.reduction);
                    let subject = Subject { prepared_by, reduction, ..*subject };
                    self.add_collective(cursor, view, &subject, &plan.clone(), collective);
                }
            }
            Shape::Access => self.add_access(cursor, view, subject),
        }
        None
    }

    #[inline]
    fn communicator(&self, envelope: Envelope) -> u16 {
        self.member.group_index(envelope.group).map_or(0, |it| it.0 as u16)
    }

    #[inline]
    fn far_end(&self, Envelope { layer, group, peer, tag, ignored }: Envelope) -> (Option<Rank>, Option<i64>) {
        (self.job.peer_rank(self.member, group, peer), Some(tag).filter(|_| ignored == 0 && !layer.enqueues()))
    }

    fn add_collective(
        &mut self,
        cursor: &mut Cursor,
        view: &CallView,
        subject: &Subject,
        plan: &Plan,
        id: Option<CollectiveId>,
    ) {
        let (first, group) = (self.locations.next_id(), self.member.group_index(plan.group));
        let is_lowest = group.is_none_or(|group| self.lowest.get(&group) == Some(&self.member.rank));
        let peer = plan.root.and_then(|root| self.job.peer_rank(self.member, plan.group, root));
        plan.nodes(is_lowest, |role, slices| {
            let node =
                self.node(view, subject, role, if first == self.locations.next_id() { plan.bytes } else { 0 }, slices);
            self.locations.push(cursor, Node { peer, ..node });
        });
        self.add_part(plan, id, first);
    }

    fn add_part(&mut self, plan: &Plan, id: Option<CollectiveId>, first: NodeId) {
        let Some(id) = id else { return self.ends.unnumbered += 1 };
        self.ends.parts.push(Part { id, flow: plan.flow.clone(), first, last: self.locations.next_id() - 1 });
    }

    fn add_access(&mut self, cursor: &mut Cursor, view: &CallView, subject: &Subject) {
        let (CallView { call, layout, .. }, member, first) = (view, self.member, self.locations.next_id());
        let (arg, group) = (|field| layout.args.get(call.args, field), layout.group(call));
        let (target, window) =
            (arg(Field::Target) as i64, member.group_index(group).filter(|_| layout.args.has(Field::Window)));
        let peer = self.job.peer_rank(member, group, target);
        let (is_shmem, call_node) = (Rules::of(layout.layer).has_symmetric_memory, cursor.previous);
        let moves = if is_shmem {
            shmem::moves(self.job, member, layout, call, peer)
        } else {
            let address =
                if window.is_some() { Some(0) } else { layout.args.has(Field::Address).then(|| arg(Field::Address)) };
            let near = Buffer::given(member, layout, call);
            let far = Buffer::new(member, 0, arg(Field::TargetDatatype)).remote(peer, address);
            let (given, fetched) = (layout.given_bytes(call), arg(Field::RecvBytes));
            [
                (fetched > 0).then(|| Move::from_target(far, Buffer::gotten(member, layout, call), fetched)),
                match layout.action {
                    Action::Put => Some(Move::to_target(Role::Transfer, near, far, given)),
                    Action::Get => Some(Move::from_target(far, near, given)),
                    _ => (given > 0 || fetched == 0).then(|| Move::to_target(Role::Reduce, near, far, given)),
                },
            ]
        };
        let is_unplaced = |it: &Move| !it.buffers[it.far].is_known();
        self.ends.unplaced += u64::from(is_shmem && moves.iter().flatten().any(is_unplaced));
        for Move { role, buffers: [from, to], far, bytes } in moves.into_iter().flatten() {
            let slices = [from.slice(List::Source, bytes), to.slice(List::Destination, bytes)];
            let node = Node { peer, ..self.node(view, subject, role, bytes, &slices.map(Some)) };
            let id = self.locations.push(cursor, node);
            let is_atomic = layout.action == Action::Atomic || role == Role::Reduce;
            if let Some(window) = window.filter(|_| peer.is_some()) {
                self.ends.epochs.displace(id, far, window, arg(Field::Displacement));
                let lock = peer.and_then(|peer| epochs::lock_on(&view.state.epochs, window, peer));
                let epochs = Some(&view.state.epochs).filter(|it| !it.has_lost_count);
                let fences = epochs.and_then(|it| Some(it.windows.get(&window)?.fences));
                let is_one_way = layout.action != Action::Get && !layout.args.has(Field::RecvBytes);
                self.annotations
                    .push((id, Annotation::Remote { slice: far, window, is_atomic, lock, fences, is_one_way }));
            } else if is_shmem {
                let has_read_source = shmem::frees_source(layout);
                let reader = call_node.filter(|_| has_read_source && from.is_known());
                self.annotations.extend(reader.map(|reader| (reader, Annotation::Reads(slices[0]))));
                let access = Symmetric { slice: far, is_atomic, has_read_source, may_be_ordered: false };
                self.annotations.push((id, Annotation::Symmetric(access)));
            }
        }
        let last = self.locations.next_id() - 1;
        if let Some(window) = window {
            self.ends.epochs.access(&view.state.epochs, (window, member.rank), peer, [first, last]);
        }
        if layout.pattern != Pattern::Blocking && !layout.is(Property::Enqueues) {
            self.ends.epochs.await_flush(layout.layer, group, target, last);
        }
    }
}
