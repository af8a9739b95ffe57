//! Makes one rank's rows. A call's row waits for its operations, since only their end tells how many bytes arrived.

use std::sync::Arc;

use commtrace_format::{Action, Call, Digest, FunctionId, GroupId, LocationId, Posting, Property, Site};

use super::{CallRow, Caller, CollectiveRow, RankRow, schema::State};
use crate::{
    job::{Job, Member, Span, path_text},
    ops::{CallView, Execution, Finished, Notes, Observer, Origin, Poster},
    trace::Gap,
};

/// A call that has posted operations.
#[derive(Default)]
struct Slot {
    /// `None` until the call itself has been shown.
    row: Option<CallRow>,
    open_operations: u32,
    bytes: u64,
    collective: Option<CollectiveRow>,
}

pub(crate) struct RowBuilder<'a> {
    job: &'a Job,
    member: &'a Member,
    pub calls: Vec<CallRow>,
    pub collectives: Vec<CollectiveRow>,
    /// By the number of their origin.
    callers: Vec<Option<Arc<Caller>>>,
    /// An operation's note is its slot's position plus 1.
    slots: Vec<Slot>,
    unused_slots: Vec<usize>,
    current_slot: Option<usize>,
    missing_calls: u64,
    is_complete: bool,
}

impl<'a> RowBuilder<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member) -> Self {
        Self {
            job,
            member,
            calls: Vec::new(),
            collectives: Vec::new(),
            callers: Vec::new(),
            slots: Vec::new(),
            unused_slots: Vec::new(),
            current_slot: None,
            missing_calls: 0,
            is_complete: true,
        }
    }

    pub(crate) fn rank_row(&self) -> RankRow {
        let (trace, (begin, end)) = (&self.member.trace, self.member.span());
        RankRow {
            rank: self.member.rank,
            host: trace.description.host.as_str().into(),
            pid: trace.description.pid,
            program: trace.description.program.as_str().into(),
            span: Span { begin, end },
            ending: <&str>::from(trace.ending()).into(),
            missing_calls: self.missing_calls,
            is_complete: self.is_complete && trace.is_complete(),
        }
    }

    fn new_caller(&self, function: FunctionId, site: Site) -> Option<Arc<Caller>> {
        let layout = self.member.trace.functions.get(function)?;
        let path = (!layout.is_inner).then(|| path_text(&self.job.path(self.member, site)).as_str().into());
        let site = (!layout.is_inner).then(|| self.job.line(self.member, site).to_string().as_str().into());
        let (layer, function) = (layout.layer.name().into(), layout.name.as_str().into());
        Some(Arc::new(Caller { rank: self.member.rank, layer, function, site, path }))
    }

    fn caller(&mut self, origin: &Origin) -> Option<Arc<Caller>> {
        self.callers.resize(self.callers.len().max(origin.number + 1), None);
        if self.callers[origin.number].is_none() {
            self.callers[origin.number] = self.new_caller(origin.function, origin.site);
        }
        self.callers[origin.number].clone()
    }

    fn communicator(&self, id: GroupId) -> Option<(u32, u32)> {
        let group = self.member.trace.groups.get(&id)?;
        Some((self.member.group_index(id)?.0, group.size.saturating_add(group.remote_size)))
    }

    fn open_operation(&mut self) -> usize {
        let index = *self.current_slot.get_or_insert_with(|| self.unused_slots.pop().unwrap_or(self.slots.len()));
        self.slots.resize_with(self.slots.len().max(index + 1), Slot::default);
        self.slots[index].open_operations += 1;
        index
    }

    fn release_if_over(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if let Some(row) = slot.row.take_if(|_| slot.open_operations == 0) {
            self.calls.push(CallRow { bytes: std::mem::take(&mut slot.bytes), ..row });
            self.unused_slots.push(index);
        }
    }

    fn add_dropped(&mut self, thread: LocationId, span: Span, digest: &Digest) {
        self.is_complete &= digest.sites.is_empty();
        for site in &digest.sites {
            let Some(caller) = self.new_caller(site.function, site.site) else { continue };
            let (calls, bytes, time_ns) = (site.total.count, site.total.bytes, self.member.clock.duration(site.busy));
            let (errors, state) = (site.errors, State::Dropped);
            self.calls.push(CallRow { caller, thread, span, calls, time_ns, bytes, errors, state });
        }
    }
}

impl Observer for RowBuilder<'_> {
    fn posted(&mut self, by: &Poster, _: u64, posting: &Posting, notes: &mut Notes) {
        // A matching probe's bytes belong to the call that adopts its receive.
        if by.layout.action == Action::Claim {
            return;
        }
        let index = self.open_operation();
        if let Some(id) = posting.collective.filter(|_| !by.layout.is(Property::Enqueues)) {
            let sequence = by.collective.and_then(|part| Some(part.id?.number));
            let (communicator, begin, bytes) = (self.communicator(id), by.span.begin, posting.bytes);
            let row =
                |caller| CollectiveRow { caller, communicator, sequence, begin, end: None, bytes, is_on_device: false };
            self.slots[index].collective = self.caller(by.origin).map(row);
        }
        notes.other = index as u32 + 1;
    }

    fn adopted(&mut self, _: &Poster, notes: &mut Notes) {
        notes.other = self.open_operation() as u32 + 1;
    }

    fn finished(&mut self, &Finished { notes, origin, bytes, posted, completed, location, .. }: &Finished) {
        if let Some(index) = (notes.other as usize).checked_sub(1) {
            let slot = &mut self.slots[index];
            (slot.open_operations, slot.bytes) = (slot.open_operations - 1, slot.bytes.saturating_add(bytes));
            self.collectives.extend(slot.collective.take().map(|row| CollectiveRow { end: completed, ..row }));
            self.release_if_over(index);
        } else if let Some(caller) = self.caller(origin).filter(|_| bytes > 0) {
            // Its call is among the dropped ones, but was summed up before its message came.
            let (thread, state) = (location.unwrap_or_default(), State::Dropped);
            self.calls.push(CallRow { caller, thread, span: posted, calls: 0, time_ns: 0, bytes, errors: 0, state });
        }
    }

    fn call(&mut self, &CallView { origin, ref call, layout, location, span, .. }: &CallView) {
        let Some(caller) = self.caller(origin) else { return };
        let (time_ns, errors) = (self.member.clock.duration(call.busy), (layout.error(call) != 0).into());
        let state = if call.returned { State::Returned } else { State::Unfinished };
        let row = CallRow { caller, thread: location, span, calls: call.count, time_ns, bytes: 0, errors, state };
        let Some(index) = self.current_slot.take() else { return self.calls.push(row) };
        self.slots[index].row = Some(row);
        self.release_if_over(index);
    }

    fn unknown_call(&mut self, call: &Call) {
        (self.missing_calls, self.is_complete) = (self.missing_calls.saturating_add(call.count), false);
    }

    fn executed(&mut self, execution @ Execution { work, call, run, .. }: &Execution) {
        let (Some(_), started) = (work.collective(), run.and_then(|run| run.span)) else { return };
        let Some(span) = started.or(call.map(|call| call.span)) else { return };
        let rank = self.member.rank;
        let without_call =
            || Caller { rank, layer: work.layer.name().into(), function: work.name().into(), site: None, path: None };
        let caller = call.and_then(|call| self.caller(&call.origin)).unwrap_or_else(|| without_call().into());
        self.collectives.push(CollectiveRow {
            caller,
            communicator: self.communicator(work.group),
            sequence: Some(work.sequence).filter(|&sequence| sequence > 0),
            begin: span.begin,
            end: execution.finished_span().map(|span| span.end),
            bytes: work.bytes,
            is_on_device: started.is_some(),
        });
    }

    fn gap(&mut self, location: LocationId, span: Span, gap: &Gap) {
        let missing = gap.digest.as_ref().map_or(gap.calls, |it| it.lost_calls.saturating_add(it.paused_calls));
        self.missing_calls = self.missing_calls.saturating_add(if self.member.is_first() { missing } else { 0 });
        let Some(digest) = &gap.digest else {
            return self.is_complete &= gap.calls == 0 && span.length() == 0;
        };
        self.is_complete &= digest.lost_calls == 0;
        if self.member.is_first() {
            self.add_dropped(location, span, digest);
        }
    }
}
