//! Merges the calls of a process's threads into one stream, in the order in which they began, with gaps in their places.
//! A call with others nested in it comes after those.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use commtrace_format::{Call, CallReader, CarriedOver, Digest, Ledger, LocationId, Outline, Ticks};
use serde::{Deserialize, Serialize};

use super::{ProcessTrace, process::Location};
use crate::saved;

/// Of records, over all locations that are read at once. Each part of a chunk costs opening its file.
const MAX_BYTES_HELD: usize = 96 << 20;
const MIN_PART_LENGTH: usize = 2 << 10;

/// A longer chunk is read in parts, when so many locations are read at once.
pub(crate) fn part_length(locations: usize) -> usize {
    (MAX_BYTES_HELD / locations.max(1)).max(MIN_PART_LENGTH)
}

/// A period in which one location's calls are not in the trace.
pub(crate) struct Gap {
    pub begin: Ticks,
    pub end: Ticks,
    pub calls: u64,
    /// `None` if the calls were lost.
    pub digest: Option<Digest>,
}

pub(crate) enum Event<'a> {
    /// `is_last` marks a call that the location was still inside when its trace ends.
    Call {
        location: LocationId,
        call: Call<'a>,
        is_last: bool,
    },
    GapBegins(&'a Gap),
    GapEnds(LocationId, &'a Gap),
}

enum State {
    Call,
    GapBegins(Box<Gap>),
    GapEnds(Box<Gap>),
}

/// A place in a location: the start of a chunk, and how many events on from there.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    piece: usize,
    sequence: u64,
    calls_before: u64,
    carried: CarriedOver,
    events: u64,
}

/// About one chunk in `period` is read, and the others are gaps.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub period: u64,
    pub seed: u64,
}

impl Sampling {
    /// By a hash, since both ranks and chunks come in regular patterns.
    fn takes(self, location: LocationId, piece: usize) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, location, piece));
        hash.is_multiple_of(self.period)
    }
}

struct LocationStream<'a> {
    process: &'a ProcessTrace,
    location: &'a Location,
    reader: CallReader,
    part_length: usize,
    /// Of a chunk that is read in parts, with the number of the current one.
    outline: Option<(Outline, usize)>,
    state: State,
    next_piece: usize,
    next_sequence: u64,
    /// The location's calls up to the end of the last piece, and those of that piece that have been read.
    calls_before: u64,
    calls_read: u64,
    time: Ticks,
    /// A gap that follows the calls that are still open.
    gap_ahead: Option<Box<Gap>>,
    is_at_end: bool,
    has_passed_its_end: bool,
    position: Position,
    sampling: Option<Sampling>,
}

impl<'a> LocationStream<'a> {
    fn new(process: &'a ProcessTrace, location: &'a Location, part_length: usize) -> Self {
        Self {
            process,
            location,
            reader: CallReader::default(),
            part_length,
            outline: None,
            state: State::Call,
            next_piece: 0,
            next_sequence: if location.forgotten.is_some() { u64::MAX } else { 0 },
            calls_before: 0,
            calls_read: 0,
            time: process.description.samples[1].ticks,
            gap_ahead: None,
            is_at_end: false,
            has_passed_its_end: false,
            position: Position::default(),
            sampling: None,
        }
    }

    /// Gives the time of the event that it is then at. In a trace that has grown, that may be another event than before.
    fn go_to(&mut self, Position { piece, sequence, calls_before, carried, events }: Position) -> Option<Ticks> {
        *self = Self::new(self.process, self.location, self.part_length);
        if piece > 0 {
            (self.next_piece, self.next_sequence, self.calls_before) = (piece, sequence, calls_before);
            self.reader = CallReader::after(carried);
        }
        (0..events).fold(None, |_, _| self.advance())
    }

    /// Moves to the next event, and returns its time.
    #[inline]
    fn advance(&mut self) -> Option<Ticks> {
        self.position.events += 1;
        if let (State::Call, None) = (&self.state, &self.gap_ahead) {
            match self.reader.advance() {
                Ok(true) => {
                    let call = self.reader.call();
                    self.calls_read = self.calls_read.saturating_add(call.count);
                    return Some(call.begin);
                }
                Ok(false) => {}
                Err(_) => self.skip_rest_of_chunk(),
            }
        }
        self.advance_between_chunks()
    }

    /// False at the chunk's end.
    fn load_next_part(&mut self) -> bool {
        let Some((outline, part)) = self.outline.take().map(|(outline, part)| (outline, part + 1)) else {
            return false;
        };
        let Some(range) = outline.part(part) else { return false };
        match self.location.pieces[self.next_piece - 1].reread(range) {
            Ok(records) => {
                self.reader.next_part(&outline, part, records);
                self.outline = Some((outline, part));
            }
            Err(note) => {
                self.process.note_damage(note);
                self.skip_rest_of_chunk();
            }
        }
        true
    }

    #[cold]
    fn skip_rest_of_chunk(&mut self) {
        let header = &self.location.pieces[self.next_piece - 1].header;
        let (pid, host) = (self.process.description.pid, &self.process.description.host);
        self.process
            .note_damage(format!("A chunk of process {pid} on {host} is malformed or cut off; its rest was skipped."));
        let (begin, calls) = (self.reader.time(), header.calls.saturating_sub(self.calls_read));
        self.gap_ahead = Some(Box::new(Gap { begin, end: header.end.max(begin), calls, digest: None }));
        self.reader.load(begin, Vec::new());
        self.outline = None;
    }

    #[cold]
    fn advance_between_chunks(&mut self) -> Option<Ticks> {
        self.has_passed_its_end = self.is_at_end;
        match std::mem::replace(&mut self.state, State::Call) {
            State::GapBegins(gap) => {
                let end = gap.end;
                self.state = State::GapEnds(gap);
                return Some(end);
            }
            State::GapEnds(gap) => self.reader.resume(gap.digest.as_ref().map_or(&[], |digest| &digest.spanning)),
            State::Call => {}
        }
        loop {
            if (self.gap_ahead.is_some() || self.is_at_end) && self.reader.abandon() {
                return Some(self.reader.call().begin);
            }
            if let Some(gap) = self.gap_ahead.take() {
                let begin = gap.begin;
                self.state = State::GapBegins(gap);
                return Some(begin);
            }
            if self.is_at_end {
                self.reader = CallReader::default();
                return None;
            }
            if !self.load_next_part() {
                self.load_next_piece();
            }
            match self.reader.advance() {
                Ok(true) => {
                    self.calls_read = self.calls_read.saturating_add(self.reader.call().count);
                    return Some(self.reader.call().begin);
                }
                Ok(false) => {}
                Err(_) => self.skip_rest_of_chunk(),
            }
        }
    }

    fn load_next_piece(&mut self) {
        let gap =
            |begin: Ticks, end: Ticks, calls, digest| Some(Box::new(Gap { begin, end: end.max(begin), calls, digest }));
        let is_left_out = |piece: &usize| self.sampling.is_some_and(|it| !it.takes(self.location.id, *piece));
        self.next_piece += (self.next_piece..self.location.pieces.len()).take_while(is_left_out).count();
        let Some(piece) = self.location.pieces.get(self.next_piece) else {
            self.is_at_end = true;
            // The process's other threads go on, and could be paired with messages that this one's tail took.
            if !self.location.has_tail && self.process.locations.len() > 1 {
                self.gap_ahead = gap(self.time, self.time, 0, None);
            }
            return;
        };
        let header = &piece.header;
        // The piece before may be an early copy of a buffer whose chunk was lost.
        if header.sequence != self.next_sequence || header.calls_before > self.calls_before {
            self.gap_ahead = gap(self.time, header.start, header.calls_before.saturating_sub(self.calls_before), None);
            (self.next_sequence, self.calls_before) = (header.sequence, header.calls_before);
            return;
        }
        if self.next_piece > 0 && !piece.is_digest() && !header.paused {
            let (piece, sequence, calls_before) = (self.next_piece, self.next_sequence, self.calls_before);
            self.position = Position { piece, sequence, calls_before, carried: self.reader.carried_over(), events: 1 };
        }
        self.next_piece += 1;
        (self.next_sequence, self.time) = (header.next_sequence, header.end);
        (self.calls_before, self.calls_read) = (header.calls_before.saturating_add(header.calls), 0);
        let digest = match piece.read() {
            Ok(bytes) if piece.is_digest() => Digest::parse(&bytes),
            Ok(records) if header.paused => {
                Some(Ledger::digest_of(header, records, &self.reader.spanning_calls(), &self.process.functions))
            }
            Ok(records) if records.len() > self.part_length && self.location.forgotten.is_none() => {
                let (outline, records) = Outline::of(records, self.part_length);
                self.reader.load(header.start, records[outline.part(0).unwrap_or_default()].to_vec());
                self.outline = Some((outline, 0));
                return;
            }
            Ok(records) => {
                self.reader.load(header.start, records);
                let passed = self.location.forgotten.filter(|_| self.next_piece == 1).unwrap_or(0);
                while self.reader.position() < passed && self.reader.advance() == Ok(true) {
                    self.reader.skim(passed, |_| true);
                }
                return;
            }
            Err(note) => {
                self.process.note_damage(note);
                None
            }
        };
        // The digest has taken over the calls that were open.
        if digest.is_some() {
            self.reader.resume(&[]);
        }
        self.gap_ahead = gap(header.start, header.end, header.calls, digest);
    }

    /// It lasts for as long as the location is known to have had no further record.
    #[cold]
    fn open_call(&self) -> Call<'_> {
        let (call, process) = (self.reader.call(), self.process);
        let pulse = process.pulses.get(&self.location.id).map_or(call.end, |pulse| pulse.at.ticks);
        let end = process.span().1.min(if self.location.has_tail { Ticks(u64::MAX) } else { pulse });
        let end = if process.has_stopped_recording() { call.end } else { end.max(call.end) };
        Call { end, busy: end.since(call.begin), ..call }
    }

    #[inline]
    fn event(&self) -> Event<'_> {
        match &self.state {
            State::Call if self.is_at_end => {
                Event::Call { location: self.location.id, call: self.open_call(), is_last: true }
            }
            State::Call => Event::Call { location: self.location.id, call: self.reader.call(), is_last: false },
            State::GapBegins(gap) => Event::GapBegins(gap),
            State::GapEnds(gap) => Event::GapEnds(self.location.id, gap),
        }
    }
}

/// Reads nothing until it is first advanced.
pub(crate) struct ProcessStream<'a> {
    locations: Vec<LocationStream<'a>>,
    /// The locations that have an event ready, other than the current one.
    waiting: BinaryHeap<Reverse<(Ticks, usize)>>,
    current: Option<usize>,
}

impl<'a> ProcessStream<'a> {
    /// `locations` counts those of all streams that are read at once.
    pub(crate) fn new(process: &'a ProcessTrace, locations: usize) -> Self {
        let part_length = part_length(locations);
        let locations =
            process.locations.iter().map(|location| LocationStream::new(process, location, part_length)).collect();
        Self { locations, waiting: BinaryHeap::new(), current: None }
    }

    pub(crate) fn save(&self, out: &mut Vec<u8>) {
        self.locations.iter().for_each(|location| saved::save(&location.position, out));
    }

    /// Also gives the time of the event that it is then at.
    pub(crate) fn restore(&mut self, input: &mut &[u8]) -> Option<Option<Ticks>> {
        self.waiting.clear();
        for (index, location) in self.locations.iter_mut().enumerate() {
            self.waiting.extend(location.go_to(saved::restore(input)?).map(|time| Reverse((time, index))));
        }
        let first = self.waiting.pop();
        self.current = first.map(|Reverse((_, location))| location);
        Some(first.map(|Reverse((time, _))| time))
    }

    /// Whether it has gone past something that stands only for the end of a location's trace, such as a call that is open.
    pub(crate) fn has_passed_an_end(&self) -> bool {
        self.locations.iter().any(|location| location.has_passed_its_end)
    }

    pub(crate) fn sampled(mut self, sampling: Sampling) -> Self {
        self.locations.iter_mut().for_each(|location| location.sampling = Some(sampling));
        self
    }

    /// Moves to the next event, and returns its time.
    #[inline]
    pub(crate) fn advance(&mut self) -> Option<Ticks> {
        match self.current {
            Some(current) => match self.locations[current].advance() {
                Some(time) if self.waiting.peek().is_none_or(|Reverse(other)| (time, current) < *other) => {
                    return Some(time);
                }
                Some(time) => self.waiting.push(Reverse((time, current))),
                None => {}
            },
            None => {
                let locations = self.locations.iter_mut().zip(0..);
                self.waiting.extend(locations.filter_map(|(it, index)| Some(Reverse((it.advance()?, index)))));
            }
        }
        let Reverse((time, location)) = self.waiting.pop()?;
        self.current = Some(location);
        Some(time)
    }

    /// The event that [`Self::advance`] last stopped at.
    #[inline]
    pub(crate) fn event(&self) -> Event<'_> {
        self.locations[self.current.unwrap_or_default()].event()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trace;

    fn events(process: &ProcessTrace, part_length: usize) -> Vec<String> {
        let mut events = Vec::new();
        for mut location in process.locations.iter().map(|location| LocationStream::new(process, location, part_length))
        {
            while let Some(time) = location.advance() {
                events.push(match location.event() {
                    Event::Call { call, is_last, .. } => format!("{call:?} {is_last}"),
                    Event::GapBegins(gap) | Event::GapEnds(_, gap) => format!("{time:?} {}", gap.calls),
                });
            }
        }
        events
    }

    #[test]
    fn real_chunks_read_the_same_in_parts() {
        for name in ["version-1", "version-1.ctpack", "version-1-ucx", "version-1-gpu"] {
            let path = format!("{}/../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
            for process in Trace::open(&[path.into()]).unwrap().processes {
                let whole = events(&process, usize::MAX);
                assert!(!whole.is_empty() && events(&process, 1) == whole, "{name}");
            }
        }
    }
}
