//! Reads one location's calls back, chunk by chunk. Any bytes at all give calls or an error, never a panic.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    Call, FunctionId, Malformed, ModuleId, Outline, RequestLists, Site, SpanningCall, Ticks,
    record::{POLL_COUNT_BITS, RecordReader, SLOT_BITS, Span, kind},
};

/// Callbacks nest calls until the stack is used up, which comes before this. With the limit on the arguments that are
/// carried into the next chunk, it bounds what damaged input can make a reader hold.
const MAX_DEPTH: usize = 1 << 17;
const MAX_CARRIED_WORDS: usize = 1 << 25;

#[derive(Clone, Copy)]
struct SiteState {
    function: FunctionId,
    site: Site,
    args: Span,
    results: Span,
}

#[derive(Clone, Copy)]
struct Signature {
    slot: u32,
    site: u32,
    args: Span,
    results: Span,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    function: FunctionId,
    site: Site,
    args: Span,
    begin: Ticks,
    /// `None` once the chunk that defined it is gone.
    slot: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Exit {
    end: Ticks,
    returned: bool,
    count: u64,
    busy: Ticks,
    results: Span,
}

/// A call with the arguments and the results of the last call that had its slot.
pub struct RepeatedCall {
    pub slot: u32,
    /// It changes with the results that the slot has.
    pub results_id: u64,
    pub function: FunctionId,
    pub end: Ticks,
    pub busy: Ticks,
}

/// What a reader takes from one chunk into the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CarriedOver {
    spanning: Vec<SpanningCall>,
    request_lists: RequestLists,
    thread: u32,
}

/// Yields calls in the order of their exits, so a nested call comes before the one around it.
#[derive(Default)]
pub struct CallReader {
    input: RecordReader,
    clock: Ticks,
    last_poll_end: Ticks,
    thread: u32,
    sites: Vec<SiteState>,
    /// By slot: the place in `signatures`, or one beyond them if it has been forgotten.
    places: Vec<u32>,
    signatures: Vec<Signature>,
    arena: Vec<u64>,
    open: Vec<Entry>,
    /// The arguments of the next entry, if they are not its signature's.
    values: Option<Span>,
    current: (Entry, Exit),
    request_lists: RequestLists,
}

impl CallReader {
    /// Moves on to a chunk. Calls that are still open exit in it; after a gap, end them first with [`Self::abandon`].
    pub fn load(&mut self, start: Ticks, records: Vec<u8>) {
        let (spanning, request_lists) = (self.spanning_calls(), std::mem::take(&mut self.request_lists));
        self.resume(&spanning);
        self.request_lists = request_lists;
        self.input = RecordReader { bytes: records, at: 0 };
        (self.clock, self.last_poll_end) = (start, start);
    }

    pub fn carried_over(&self) -> CarriedOver {
        CarriedOver { spanning: self.spanning_calls(), request_lists: self.request_lists.clone(), thread: self.thread }
    }

    /// A reader that is about to load the same chunk as the one that gave `carried`.
    pub fn after(CarriedOver { spanning, request_lists, thread }: CarriedOver) -> Self {
        let mut reader = Self::default();
        reader.resume(&spanning);
        Self { request_lists, thread, ..reader }
    }

    /// Goes on with the next part of a chunk whose first part was loaded, and forgets what the rest does not need.
    pub fn next_part(&mut self, outline: &Outline, part: usize, records: Vec<u8>) {
        self.input = RecordReader { bytes: records, at: 0 };
        self.signatures.iter().for_each(|signature| self.places[signature.slot as usize] = u32::MAX);
        self.signatures.retain(|signature| outline.needs(part, signature.slot));
        (0..).zip(&self.signatures).for_each(|(place, signature)| self.places[signature.slot as usize] = place);

        let of_sites = self.sites.iter_mut().flat_map(|site| [&mut site.args, &mut site.results]);
        let of_signatures = self.signatures.iter_mut().flat_map(|it| [&mut it.args, &mut it.results]);
        let (mut kept, mut starts) = (Vec::new(), FxHashMap::default());
        for span in of_sites.chain(of_signatures).chain(self.open.iter_mut().map(|entry| &mut entry.args)) {
            span.start = *starts.entry(*span).or_insert_with(|| {
                kept.extend_from_slice(&self.arena[span.range()]);
                kept.len() as u32 - span.length
            });
        }
        self.arena.clear();
        self.arena.extend(kept);
        (self.current, self.values) = Default::default();
    }

    #[inline(always)]
    fn signature(&self, slot: u32) -> Option<&Signature> {
        self.signatures.get(*self.places.get(slot as usize)? as usize)
    }

    /// The calls that are open, outermost first.
    pub fn spanning_calls(&self) -> Vec<SpanningCall> {
        let mut capacity = MAX_CARRIED_WORDS;
        let carry = |&Entry { function, site, args, begin, .. }: &Entry| {
            let args = &self.arena[args.range()];
            let args = &args[..args.len().min(capacity)];
            capacity -= args.len();
            SpanningCall { function, site, begin, args: args.to_vec() }
        };
        self.open.iter().map(carry).collect()
    }

    /// Leaves the chunk for one after a gap, with these calls open.
    pub fn resume(&mut self, spanning: &[SpanningCall]) {
        self.input = RecordReader::default();
        self.sites.clear();
        self.places.clear();
        self.signatures.clear();
        self.arena.clear();
        self.open.clear();
        self.values = None;
        self.request_lists = RequestLists::default();
        for &SpanningCall { function, site, begin, ref args } in spanning {
            let span = Span { start: self.arena.len() as u32, length: args.len() as u32 };
            self.arena.extend(args);
            self.open.push(Entry { function, site, args: span, begin, slot: None });
        }
    }

    /// The call that [`Self::advance`] or [`Self::abandon`] last stopped at.
    #[inline(always)]
    pub fn call(&self) -> Call<'_> {
        let (entry, exit) = &self.current;
        Call {
            function: entry.function,
            site: entry.site,
            thread: self.thread,
            depth: self.open.len() as u32,
            begin: entry.begin,
            end: exit.end,
            returned: exit.returned,
            count: exit.count,
            busy: exit.busy,
            args: &self.arena[entry.args.range()],
            results: &self.arena[exit.results.range()],
            request_lists: &self.request_lists,
        }
    }

    /// The bytes of the chunk that have been read.
    pub fn position(&self) -> usize {
        self.input.at
    }

    /// The latest time read so far.
    pub fn time(&self) -> Ticks {
        self.clock.max(self.last_poll_end)
    }

    /// Stops at the innermost call that is still open, as one that never returned. False if there is none.
    pub fn abandon(&mut self) -> bool {
        let Some(entry) = self.open.pop() else { return false };
        let end = self.time().max(entry.begin);
        self.current = (entry, Exit { end, count: 1, busy: end.since(entry.begin), ..Exit::default() });
        true
    }

    /// Gives back the chunk that was loaded.
    pub fn into_records(self) -> Vec<u8> {
        self.input.bytes
    }

    /// The slot of the current call's signature, and whether a call in the shortest form with that slot would repeat this call.
    pub fn slot(&self) -> Option<(u32, bool)> {
        let (entry, exit) = &self.current;
        let is_same = |it: &Signature| (it.args, it.results) == (entry.args, exit.results);
        entry.slot.map(|slot| (slot, exit.returned && self.signature(slot).is_some_and(is_same)))
    }

    /// Steps over the calls that come next and are written in the shortest form, up to byte `limit` or to the first that
    /// `accept` refuses. It is several times as fast as [`Self::advance`].
    #[inline(always)]
    pub fn skim(&mut self, limit: usize, mut accept: impl FnMut(RepeatedCall) -> bool) {
        let rest = self.input.bytes.get(self.input.at..limit.min(self.input.bytes.len())).unwrap_or_default();
        let (mut calls, mut clock) = (0, self.clock);
        for &[a, b, c, d, e, f] in rest.as_chunks().0 {
            let (entry, exit) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]));
            let slot = entry >> 2 & ((1 << SLOT_BITS) - 1);
            let Some(signature) = self.signature(slot).filter(|_| entry & 3 == 2 && exit & 1 == 1) else { break };
            let end = clock.plus(Ticks(u64::from(entry >> (2 + SLOT_BITS)) + u64::from(exit >> 1)));
            let function = self.sites.get(signature.site as usize).map(|it| it.function).unwrap_or_default();
            let results_id = u64::from(signature.results.start) | u64::from(signature.results.length) << 32;
            if !accept(RepeatedCall { slot, results_id, function, end, busy: Ticks(u64::from(exit >> 1)) }) {
                break;
            }
            (calls, clock) = (calls + 1, end);
        }
        (self.input.at, self.clock) = (self.input.at + 6 * calls, clock);
    }

    /// Stops at the next call that exits. False at the end of the chunk.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Malformed> {
        while let Some(first) = self.input.peek() {
            let exited = if first & 1 == 1 {
                let ticks = u16::from_le_bytes(self.input.array()?) >> 1;
                self.exit(ticks.into(), false)?
            } else if first & 2 == 2 {
                let record = u32::from_le_bytes(self.input.array()?) >> 2;
                self.enter(record & ((1 << SLOT_BITS) - 1), (record >> SLOT_BITS).into())?;
                false
            } else {
                self.input.at += 1;
                self.long_record(first)?
            };
            if exited {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn long_record(&mut self, first: u8) -> Result<bool, Malformed> {
        match first {
            kind::SITE | kind::SIMILAR_SITE => {
                let (function, args) = match first {
                    kind::SITE => (FunctionId(self.input.number()?), Span::default()),
                    _ => self
                        .sites
                        .get(self.input.number::<usize>()?)
                        .map(|it| (it.function, it.args))
                        .ok_or(Malformed)?,
                };
                let site = Site { module: ModuleId(self.input.number()?), offset: self.input.varint()? };
                self.sites.push(SiteState { function, site, args, results: Span::default() });
            }
            kind::SIGNATURE => {
                let site: u32 = self.input.number()?;
                let state = self.sites.get_mut(site as usize).ok_or(Malformed)?;
                state.args = self.input.differences(&mut self.arena, state.args)?;
                let slot = self.places.len() as u32;
                self.places.push(self.signatures.len() as u32);
                self.signatures.push(Signature { slot, site, args: state.args, results: Span::default() });
            }
            kind::VALUES => {
                let state = self.sites.get_mut(self.input.number::<usize>()?).ok_or(Malformed)?;
                state.args = self.input.differences(&mut self.arena, state.args)?;
                self.values = Some(state.args);
            }
            kind::LONG_ENTER => {
                let (slot, ticks) = (self.input.number()?, self.input.varint()?);
                self.enter(slot, ticks)?;
            }
            kind::LONG_EXIT | kind::EXIT_WITH_RESULTS => {
                let ticks = self.input.varint()?;
                return self.exit(ticks, first == kind::EXIT_WITH_RESULTS);
            }
            kind::POLLS => return self.polls(),
            kind::THREAD => self.thread = self.input.number()?,
            kind::REQUEST_LIST => self.request_lists.read_edit(&mut self.input)?,
            _ if first >= kind::FIRST_SKIPPABLE => {
                let length = self.input.number()?;
                self.input.skip(length)?;
            }
            _ => return Err(Malformed),
        }
        Ok(false)
    }

    #[inline(always)]
    fn enter(&mut self, slot: u32, ticks: u64) -> Result<(), Malformed> {
        let signature = *self.signature(slot).filter(|_| self.open.len() < MAX_DEPTH).ok_or(Malformed)?;
        let SiteState { function, site, .. } = self.sites[signature.site as usize];
        self.clock = self.clock.plus(Ticks(ticks));
        // The writer was stopped between counting this poll and taking its entry back.
        let already_counted = self.clock < self.last_poll_end && self.input.peek().is_none();
        let args = self.values.take().unwrap_or(signature.args);
        if !already_counted {
            self.open.push(Entry { function, site, args, begin: self.clock, slot: Some(slot) });
        }
        Ok(())
    }

    /// False for the exit of a call whose entry was lost.
    #[inline(always)]
    fn exit(&mut self, ticks: u64, has_results: bool) -> Result<bool, Malformed> {
        self.clock = self.clock.plus(Ticks(ticks));
        let entry = self.open.pop();
        let place = entry.and_then(|entry| entry.slot).map(|slot| self.places[slot as usize]);
        let signature = place.and_then(|place| self.signatures.get_mut(place as usize));
        let results = match (signature, has_results) {
            (Some(signature), false) => signature.results,
            (Some(signature), true) => {
                let base = &mut self.sites[signature.site as usize].results;
                *base = self.input.differences(&mut self.arena, *base)?;
                signature.results = *base;
                *base
            }
            (None, true) => self.input.differences(&mut self.arena, Span::default())?,
            (None, false) => Span::default(),
        };
        let Some(entry) = entry else { return Ok(false) };
        let busy = self.clock.since(entry.begin);
        self.current = (entry, Exit { end: self.clock, returned: true, count: 1, busy, results });
        Ok(true)
    }

    fn polls(&mut self) -> Result<bool, Malformed> {
        self.input.skip(self.input.at.next_multiple_of(8) - self.input.at)?;
        let first_entry = Ticks(u64::from_le_bytes(self.input.array()?));
        let counter = u64::from_le_bytes(self.input.array()?);
        let (count, span) = (counter & ((1 << POLL_COUNT_BITS) - 1), Ticks(counter >> POLL_COUNT_BITS));
        let busy = Ticks(u64::from_le_bytes(self.input.array()?)).min(span);
        // In a damaged buffer, other bytes would pass for a count of millions.
        let entry = self.open.pop_if(|entry| entry.begin == first_entry).ok_or(Malformed)?;
        let end = entry.begin.plus(span);
        self.last_poll_end = self.last_poll_end.max(end);
        self.current = (entry, Exit { end, returned: true, count, busy, results: Span::default() });
        Ok(true)
    }
}
