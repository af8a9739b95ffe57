//! Checks the buffer file that a killed or running process has left, and cuts it off where it is damaged.
//!
//! A buffer has no checksum, since its writer would pay for one at every call. So it is held against what has one, which
//! is its process's definitions and its location's earlier chunks, and against itself. Each test here is one that no running
//! program can fail, however unusual.

use commtrace_format::{
    Action, BufferSnapshot, Call, CallReader, ChunkHeader, Completion, Datatype, Digest, Effect, Envelope, Field,
    GroupId, Layer, Layout, LocationId, Milestone, Outcome, Pattern, RepeatedCall, Status, Ticks, peer,
};
use rustc_hash::FxHashMap;

use super::{LauncherExit, Piece, ProcessTrace, process::Location, unix_now};

const SECOND: f64 = 1e9;
const DAY: f64 = 86_400.0 * SECOND;
/// More than one call moves, unless its count and its datatype confirm it: 16 TiB.
const MAX_BYTES: u64 = 1 << 44;

/// The end of a sentence that starts with a buffer file's name.
type Fault = &'static str;

const BAD_HEADER: Fault = "its header does not fit its thread's earlier calls";
const BAD_RECORD: Fault = "a record is malformed";
const BAD_TIME: Fault = "a call's time is outside its process's life";
const BAD_SIZE: Fault = "a call's size is impossible";
const BAD_RANK: Fault = "a call succeeded with a rank outside its group";
const BAD_POLLS: Fault = "it counts more polls than there was time for";

#[derive(Default)]
pub(crate) struct Verdict {
    /// Why records were left out.
    pub fault: Option<Fault>,
    /// About a call that was kept, since damage is only one explanation of it. A full disk loses definitions too.
    pub doubt: Option<Fault>,
}

pub(crate) struct BufferCheck<'a> {
    process: &'a ProcessTrace,
    /// Those of its chunks that have a checksum.
    stored: &'a [Location],
    ticks_per_ns: f64,
    life: std::ops::RangeInclusive<Ticks>,
    /// The size cap drops old definitions of datatypes.
    has_all_datatypes: bool,
}

impl<'a> BufferCheck<'a> {
    pub(crate) fn new(process: &'a ProcessTrace, stored: &'a [Location], launcher_exits: &[LauncherExit]) -> Self {
        let [first, second] = process.description.samples;
        let rate =
            second.ticks.since(first.ticks).0 as f64 / second.monotonic_ns.wrapping_sub(first.monotonic_ns) as f64;
        let ticks_per_ns = if rate.is_normal() { rate } else { 1.0 };
        let ticks = |nanos: f64| Ticks((nanos * ticks_per_ns) as u64);
        let pieces = || stored.iter().flat_map(|location| &location.pieces);
        let samples = process.clock_samples().chain(pieces().filter_map(|piece| piece.header.sample));
        let last = samples.max_by_key(|sample| sample.ticks).unwrap_or(second);
        // It lived hardly past its last pulse, no longer than the `run` that saw it die, and not past this moment. The
        // rate is rough, and another host's wall clock may be hours off. One that is ahead of ours says nothing.
        let exit = launcher_exits.iter().find(|it| it.exit_code.is_some() && it.deaths.contains_key(&process.id.0));
        let longest = match (exit, unix_now().checked_sub(last.unix_ns)) {
            (Some(exit), _) if exit.until > exit.since => 2.0 * (exit.until - exit.since) as f64 + 10.0 * SECOND,
            _ if process.last_pulse().is_some_and(|it| it.period_ns > 0) && !process.holds_its_buffers() => {
                2.0 * last.monotonic_ns.saturating_sub(first.monotonic_ns) as f64 + 60.0 * SECOND
            }
            (_, Some(since)) => 2.0 * since as f64 + DAY,
            (_, None) => 365.0 * DAY,
        };
        // Where only some ranks are traced, recording starts after the `MPI_Init` that it begins with.
        let lead = if process.description.traced_ranks.is_empty() { 10.0 * SECOND } else { DAY };
        let life = first.ticks.since(ticks(lead))..=last.ticks.plus(ticks(longest));
        Self { process, stored, ticks_per_ns, life, has_all_datatypes: !pieces().any(Piece::is_digest) }
    }

    /// Cuts the buffer before the first call that cannot be right. `None` if its header cannot be.
    pub(crate) fn apply(&self, mut buffer: BufferSnapshot) -> (Option<BufferSnapshot>, Verdict) {
        let header = buffer.header;
        let location = self.stored.iter().find(|location| location.id == header.location);
        let previous =
            location.and_then(|location| location.pieces.iter().rfind(|it| it.header.sequence <= header.sequence));
        if !self.fits(&header, buffer.records.is_empty(), previous) {
            return (None, Verdict { fault: Some(BAD_HEADER), doubt: None });
        }
        let mut reader = CallReader::default();
        if let Some(previous) = previous.filter(|it| it.header.next_sequence == header.sequence) {
            enter_open_calls(&mut reader, previous);
        }
        reader.load(header.start, std::mem::take(&mut buffer.records));
        let mut calls = Calls::new(self);
        let (mut sound_length, mut is_first) = (0, (header.location, header.sequence) == (LocationId(0), 0));
        let mut outer_calls = reader.spanning_calls().len() as u32;
        let fault = loop {
            match reader.advance() {
                // The last record of a file that is cut off is no fault of its own.
                Err(_) => break (!buffer.is_cut_off).then_some(BAD_RECORD),
                Ok(false) if !reader.abandon() => {
                    sound_length = reader.position();
                    break None;
                }
                Ok(_) => {}
            }
            let call = reader.call();
            let starts_process = call.depth == 0 && std::mem::take(&mut is_first);
            if let Err(fault) = calls.observe(&call, starts_process) {
                break Some(fault);
            }
            calls.remember(reader.slot());
            // A call is seen only at its end, so those inside it count only with it.
            if call.returned && call.depth <= outer_calls {
                outer_calls = call.depth;
                reader.skim(usize::MAX, |call| calls.accept_repeat(call));
                sound_length = reader.position();
            }
        };
        buffer.records = reader.into_records();
        buffer.records.truncate(sound_length);
        buffer.is_cut_off |= fault.is_some();
        // With no call left, nothing vouches for the time in its header.
        (Some(buffer).filter(|_| fault.is_none() || sound_length > 0), Verdict { fault, doubt: calls.doubt })
    }

    fn nanos(&self, ticks: Ticks) -> f64 {
        ticks.0 as f64 / self.ticks_per_ns
    }

    /// `previous` is the location's last stored piece that does not come after the buffer.
    fn fits(&self, header: &ChunkHeader, is_empty: bool, previous: Option<&Piece>) -> bool {
        let before = previous.map_or(ChunkHeader { end: *self.life.start(), ..Default::default() }, |it| it.header);
        // A chunk that was made from a buffer, by a pack or at the exit, may have grown since.
        let is_sealed = previous.is_some_and(|it| !it.is_digest() && it.header.sample.is_some());
        if header.sequence < before.next_sequence {
            // It was killed before it had started afresh, or while it did, or this is an earlier copy.
            let is_same = (header.start, header.calls_before) == (before.start, before.calls_before);
            return is_same || is_empty || !is_sealed;
        }
        let is_next = header.sequence == before.next_sequence;
        if is_empty && header.start == Ticks(0) {
            return is_next && header.calls_before == 0;
        }
        let lost_calls = header.calls_before.checked_sub(before.calls_before.saturating_add(before.calls));
        let (Some(lost_calls), true) = (lost_calls, self.life.contains(&header.start)) else { return false };
        if is_next && is_sealed {
            // Only a change between pausing and recording moves the start, and two changes in a row not by one bit.
            let is_flipped = header.paused == before.paused && (header.start.0 ^ before.end.0).is_power_of_two();
            return lost_calls == 0 && header.start >= before.end && !is_flipped;
        }
        let lost = lost_calls.max(header.sequence - before.next_sequence);
        lost as f64 <= self.nanos(header.start.since(before.end)) && (header.sequence > 0 || lost_calls == 0)
    }
}

/// Leaves the reader inside the calls that were open at the piece's end.
fn enter_open_calls(reader: &mut CallReader, piece: &Piece) {
    match piece.read() {
        Ok(bytes) if piece.is_digest() => reader.resume(&Digest::parse(&bytes).unwrap_or_default().spanning),
        Ok(records) => {
            reader.load(piece.header.start, records);
            while reader.advance() == Ok(true) {
                reader.skim(usize::MAX, |_| true);
            }
        }
        // The replay will say so.
        Err(_) => {}
    }
}

/// Follows one buffer's calls.
struct Calls<'a> {
    check: &'a BufferCheck<'a>,
    /// It rises with each size that is confirmed, which a later wait or start may repeat.
    max_bytes: u64,
    requests: FxHashMap<u64, Request>,
    /// What the last call did to `requests`.
    changes: Vec<RequestChange>,
    /// By slot, the changes of a call that was sound. Most calls repeat one, and need no second check.
    sound_calls: Vec<Option<Vec<RequestChange>>>,
    doubt: Option<Fault>,
}

/// A request that was posted in this buffer.
#[derive(Clone, Copy)]
struct Request {
    /// The receive whose status says what arrived.
    receive: Option<Envelope>,
}

/// A handle, and what it stands for from now on.
type RequestChange = (u64, Option<Request>);

fn apply(requests: &mut FxHashMap<u64, Request>, (handle, request): RequestChange) -> Option<Request> {
    match request {
        Some(request) => requests.insert(handle, request),
        None => requests.remove(&handle),
    }
}

fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    holds.then_some(()).ok_or(fault)
}

impl<'a> Calls<'a> {
    fn new(check: &'a BufferCheck<'a>) -> Self {
        let (requests, changes, sound_calls) = Default::default();
        Self { check, max_bytes: MAX_BYTES, requests, changes, sound_calls, doubt: None }
    }

    /// Keeps the call that was observed last, if its slot's next call can repeat it.
    fn remember(&mut self, slot: Option<(u32, bool)>) {
        let Some((slot, is_repeatable)) = slot.map(|(slot, is_repeatable)| (slot as usize, is_repeatable)) else {
            return;
        };
        self.sound_calls.resize(self.sound_calls.len().max(slot + 1), None);
        match is_repeatable {
            true => self.sound_calls[slot].get_or_insert_default().clone_from(&self.changes),
            false => self.sound_calls[slot] = None,
        }
    }

    /// False if the call has to be observed in full.
    #[inline(always)]
    fn accept_repeat(&mut self, call: RepeatedCall) -> bool {
        let is_in_life = call.end <= *self.check.life.end();
        let Some(Some(changes)) = self.sound_calls.get(call.slot as usize).filter(|_| is_in_life) else { return false };
        changes.iter().for_each(|&change| _ = apply(&mut self.requests, change));
        true
    }

    /// Returns what the handle stood for until now.
    fn set_request(&mut self, handle: u64, request: Option<Request>) -> Option<Request> {
        self.changes.push((handle, request));
        apply(&mut self.requests, (handle, request))
    }

    fn observe(&mut self, call: &Call, starts_process: bool) -> Result<(), Fault> {
        let (check, process) = (self.check, self.check.process);
        self.changes.clear();
        require(call.end <= *check.life.end(), BAD_TIME)?;
        // A poll reads the clock twice, which takes more than a nanosecond. Some clocks step only every microsecond.
        let has_time = call.count == 1 || call.count as f64 <= check.nanos(call.end.since(call.begin)) + 1000.0;
        require(call.count > 0 && has_time, BAD_POLLS)?;
        let Some(layout) = process.functions.get(call.function) else {
            self.doubt = self.doubt.or(Some("a call's function is not defined"));
            return Ok(());
        };
        let names_ranks = matches!(layout.layer, Layer::Mpi | Layer::Shmem);
        if starts_process && names_ranks && layout.action == Action::Lifecycle && layout.args.fixed.is_empty() {
            let initialized = process.milestones.iter().find(|(milestone, _)| *milestone == Milestone::Initialized);
            require(initialized.is_none_or(|(_, at)| check.nanos(call.begin.since(at.ticks)) < SECOND), BAD_TIME)?;
        }
        if layout.layer == Layer::Mpi {
            self.confirm_size(layout, call, [Field::Count, Field::Datatype, Field::Bytes])?;
            self.confirm_size(layout, call, [Field::RecvCount, Field::RecvDatatype, Field::RecvBytes])?;
        }
        let has_succeeded = names_ranks && call.returned && layout.error(call) == 0;
        if has_succeeded {
            for field in [Field::Root, Field::Target] {
                self.check_rank(layout.group(call), layout.args.get(call.args, field) as i64)?;
            }
        }
        if layout.action == Action::Collective {
            for item in layout.args.items(call.args) {
                let get = |field| layout.args.get_in_item(item, field);
                self.check_size(call, get(Field::Bytes).max(get(Field::RecvBytes)))?;
            }
        }
        let mut result = Ok(());
        layout.effects(call, |effect| result = result.and_then(|()| self.check_effect(effect, call, has_succeeded)));
        result
    }

    /// MPI's bytes are a count times a datatype's size, and in a collective perhaps times its members.
    fn confirm_size(&mut self, layout: &Layout, call: &Call, fields: [Field; 3]) -> Result<(), Fault> {
        let ([count, datatype, bytes], process) = (fields.map(|it| layout.args.get(call.args, it)), self.check.process);
        if datatype <= Datatype::UNUSED || !layout.args.has(fields[2]) {
            return Ok(());
        }
        let Some(datatype) = process.datatypes.get(&datatype) else {
            self.doubt = self.doubt.or(self.check.has_all_datatypes.then_some("a call's datatype is not defined"));
            return Ok(());
        };
        let block = count.wrapping_mul(datatype.size);
        if bytes != block
            && (!matches!(layout.action, Action::Collective | Action::Prepare) || layout.pattern == Pattern::None)
        {
            return Err(BAD_SIZE);
        }
        let group = || process.groups.get(&layout.group(call));
        let is_for_all = |members: u32| bytes == block.wrapping_mul(members.into());
        if bytes == block || bytes == 0 || group().is_some_and(|it| is_for_all(it.size) || is_for_all(it.remote_size)) {
            self.max_bytes = self.max_bytes.max(bytes);
            return Ok(());
        }
        // A w form has a datatype for each peer, and a neighbourhood its own number of peers.
        let is_mixed = layout.args.items(call.args).len() > 0;
        let is_whole_blocks =
            bytes.is_multiple_of(block) && (layout.pattern == Pattern::Neighbours || group().is_none());
        require(is_mixed || is_whole_blocks, BAD_SIZE)
    }

    fn check_size(&mut self, call: &Call, bytes: u64) -> Result<(), Fault> {
        if bytes > self.max_bytes && !call.returned {
            // A program that passes such a length dies in the call, and its author needs to see that one.
            self.doubt = Some("the call that its thread was inside has an impossible size");
            return Ok(());
        }
        require(bytes <= self.max_bytes, BAD_SIZE)
    }

    fn check_rank(&mut self, group: GroupId, rank: i64) -> Result<(), Fault> {
        match self.check.process.groups.get(&group) {
            Some(group) => require((peer::INVALID..group.size.max(group.remote_size).into()).contains(&rank), BAD_RANK),
            None if group == GroupId::UNKNOWN => Ok(()),
            None => {
                self.doubt = self.doubt.or(Some("a call's communicator is not defined"));
                Ok(())
            }
        }
    }

    fn check_arrival(&mut self, receive: Option<Envelope>, status: Status) -> Result<(), Fault> {
        if !matches!(status.outcome, Outcome::Done | Outcome::Truncated) {
            return Ok(());
        }
        if let Some(receive) = receive.filter(|it| it.layer == Layer::Mpi && it.peer == peer::ANY) {
            self.check_rank(receive.group, status.source)?;
        }
        // A message that did not fit may have any length, and counts for none.
        require(status.moved_bytes() <= self.max_bytes, BAD_SIZE)
    }

    fn check_effect(&mut self, effect: Effect, call: &Call, has_succeeded: bool) -> Result<(), Fault> {
        match effect {
            Effect::Post(posting) => {
                self.check_size(call, posting.bytes.max(posting.assumed_bytes.unwrap_or(0)))?;
                for end in posting.send.into_iter().chain(posting.receive).filter(|_| has_succeeded) {
                    self.check_rank(end.group, end.peer)?;
                }
                let receive = posting.receive.filter(|_| posting.assumed_bytes.is_none());
                match posting.completion {
                    Completion::Now(status) if receive.is_some() => return self.check_arrival(receive, status),
                    Completion::Later(handle) => _ = self.set_request(handle, Some(Request { receive })),
                    _ => {}
                }
            }
            Effect::Adopt { handle, completion } => {
                let claim = self.set_request(handle, None).filter(|it| it.receive.is_some());
                match completion {
                    Completion::Now(status) => return self.check_arrival(claim.and_then(|it| it.receive), status),
                    Completion::Later(handle) => _ = self.set_request(handle, claim),
                    Completion::Never => {}
                }
            }
            // MPI leaves the status of any other request than a receive as it finds it.
            Effect::Complete { handle, status } => match self.set_request(handle, None).map(|it| it.receive) {
                Some(receive @ Some(_)) => return self.check_arrival(receive, status),
                _ if Layer::of_handle(handle) != Layer::Mpi => return self.check_arrival(None, status),
                Some(None) => {}
                // Sizes are stored as differences, so a flipped sign leaves a small negative number.
                None => return require(!(1..MAX_BYTES).contains(&status.moved_bytes().wrapping_neg()), BAD_SIZE),
            },
            _ => {}
        }
        Ok(())
    }
}
