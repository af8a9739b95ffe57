//! One packet sequence, with its own interned strings and running clock. Sequences are written in pieces, which may
//! interleave in any way.

use prost::Message;
use rustc_hash::FxHashMap;

use super::{Output, proto::*, wire::Fields};
use crate::job::{self, Nanos, Source};

#[derive(Clone, Copy)]
pub(crate) enum Table {
    Category,
    Name,
    Key,
    Text,
    Function,
    Binary,
}

/// What a slice is called, as interned ids.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub category: u64,
    pub name: u64,
    pub source: Option<u64>,
    /// The key and the text of the annotation that holds the rest of its call path.
    pub callers: Option<[u64; 2]>,
}

pub(crate) struct Sequence<'a> {
    output: &'a Output,
    default_track: u64,
    time: Nanos,
    packets: Vec<u8>,
    id: u32,
    /// Strings that have an id, but have yet to be written.
    new_strings: Option<Box<InternedData>>,
    /// The next event's annotations and flows, encoded.
    parts: Vec<u8>,
    tables: [FxHashMap<String, u64>; 6],
    source_locations: u64,
    /// By their function and their binary.
    frames: FxHashMap<[u64; 2], u64>,
    callstacks: u64,
    slices: u64,
}

impl<'a> Sequence<'a> {
    pub(crate) fn new(output: &'a Output, default_track: u64) -> Self {
        let mut sequence = Self {
            output,
            default_track,
            time: Nanos(0),
            packets: Vec::new(),
            id: output.next_sequence_id(),
            new_strings: None,
            parts: Vec::new(),
            tables: Default::default(),
            source_locations: 0,
            frames: FxHashMap::default(),
            callstacks: 0,
            slices: 0,
        };
        let clock = |id, is_incremental| Clock { id: Some(id), timestamp: Some(0), is_incremental };
        sequence.write_own(TracePacket {
            sequence_flags: Some(STATE_CLEARED),
            clock_snapshot: Some(ClockSnapshot {
                clocks: vec![clock(BOOT_CLOCK, None), clock(SEQUENCE_CLOCK, Some(true))],
            }),
            defaults: Some(PacketDefaults {
                track_event: Some(TrackEventDefaults { track: Some(default_track) }),
                clock_id: Some(SEQUENCE_CLOCK),
            }),
            ..TracePacket::default()
        });
        sequence
    }

    fn write_own(&mut self, packet: TracePacket) {
        let (packet, mut head) = (TracePacket { sequence_id: Some(self.id), ..packet }, Fields::<16>::new());
        head.open(field::PACKET, packet.encoded_len());
        head.append_to(&mut self.packets);
        self.packets.extend(packet.encode_to_vec());
    }

    pub(crate) fn declare(&mut self, track: TrackDescriptor) {
        self.write_own(TracePacket { track_descriptor: Some(Box::new(track)), ..TracePacket::default() });
    }

    /// A new string goes out before the next event.
    pub(crate) fn intern(&mut self, table: Table, text: &str) -> u64 {
        let known = &mut self.tables[table as usize];
        if let Some(&id) = known.get(text) {
            return id;
        }
        let id = known.len() as u64 + 1;
        known.insert(text.into(), id);
        let data = self.new_strings.get_or_insert_default();
        let list = match table {
            Table::Category => &mut data.categories,
            Table::Name => &mut data.event_names,
            Table::Key => &mut data.annotation_names,
            Table::Text => &mut data.annotation_values,
            Table::Function => &mut data.function_names,
            Table::Binary => {
                data.mappings.push(Mapping { id, path: vec![id] });
                &mut data.mapping_paths
            }
        };
        list.push(InternedString { id, text: text.into() });
        id
    }

    pub(crate) fn intern_source(&mut self, source: Source) -> u64 {
        self.source_locations += 1;
        let id = self.source_locations;
        self.new_strings.get_or_insert_default().source_locations.push(match source {
            Source::Line { file, line, function } => {
                SourceLocation { id, file, function: Some(function), line: Some(line) }
            }
            Source::Address(file) => SourceLocation { id, file, function: None, line: None },
        });
        id
    }

    /// The frames come from the innermost.
    pub(crate) fn intern_callstack(&mut self, frames: &[job::StackFrame]) -> u64 {
        let intern = |job::StackFrame { frame, module: binary, .. }: &job::StackFrame| {
            let name = if frame.function.is_empty() { &frame.site } else { &frame.function };
            let (key, id) = (
                [self.intern(Table::Function, name), self.intern(Table::Binary, binary)],
                self.frames.len() as u64 + 1,
            );
            *self.frames.entry(key).or_insert_with(|| {
                self.new_strings.get_or_insert_default().frames.push(StackFrame {
                    id,
                    function_name: key[0],
                    mapping: key[1],
                });
                id
            })
        };
        let frames_from_outermost = frames.iter().rev().map(intern).collect();
        self.callstacks += 1;
        self.new_strings
            .get_or_insert_default()
            .callstacks
            .push(Callstack { id: self.callstacks, frames_from_outermost });
        self.callstacks
    }

    pub(crate) fn name_process(&mut self, pid: u32, name: String) {
        let process_tree = Some(ProcessTree { processes: vec![Process { pid, command_line: vec![name] }] });
        self.write_own(TracePacket {
            process_tree,
            timestamp: Some(0),
            clock_id: Some(BOOT_CLOCK),
            ..TracePacket::default()
        });
    }

    pub(crate) fn sample(&mut self, time: Nanos, pid: u32, tid: u32, callstack: u64) {
        let (timestamp, perf_sample) = (Some(time.since(Nanos(0))), Some(PerfSample { pid, tid, callstack }));
        let interned_data = self.new_strings.take();
        self.write_own(TracePacket {
            timestamp,
            clock_id: Some(BOOT_CLOCK),
            perf_sample,
            interned_data,
            ..TracePacket::default()
        });
        self.write_if_full();
    }

    pub(crate) fn label(&mut self, category: &str, name: &str) -> Label {
        Label {
            category: self.intern(Table::Category, category),
            name: self.intern(Table::Name, name),
            source: None,
            callers: None,
        }
    }

    /// Adds an argument to the next event.
    #[inline(always)]
    pub(crate) fn annotate(&mut self, key: u64, value: Value) {
        let mut fields = Fields::<32>::new();
        fields.nest(field::ANNOTATION, |annotation| {
            annotation.number(field::ANNOTATION_NAME, key);
            match value {
                Value::Int(number) => annotation.number(field::INT_VALUE, number as u64),
                Value::Pointer(address) => annotation.number(field::POINTER_VALUE, address),
                Value::Text(id) => annotation.number(field::TEXT_VALUE, id),
            }
        });
        fields.append_to(&mut self.parts);
    }

    pub(crate) fn annotate_number(&mut self, key: &str, number: u64) {
        let key = self.intern(Table::Key, key);
        self.annotate(key, Value::Int(number as i64));
    }

    pub(crate) fn annotate_text(&mut self, key: &str, text: &str) {
        let (key, text) = (self.intern(Table::Key, key), self.intern(Table::Text, text));
        self.annotate(key, Value::Text(text));
    }

    /// Makes the next event the start or the end of an arrow.
    #[inline]
    pub(crate) fn add_flow(&mut self, id: u64, terminates: bool) {
        let mut fields = Fields::<16>::new();
        fields.fixed(if terminates { field::TERMINATING_FLOW } else { field::FLOW }, id);
        fields.append_to(&mut self.parts);
    }

    pub(crate) fn slice(&mut self, track: u64, label: Label, begin: Nanos, end: Nanos) {
        self.labelled(EventType::Begin, track, label, begin);
        self.end_slice(track, end.max(begin));
    }

    #[inline(always)]
    pub(crate) fn end_slice(&mut self, track: u64, time: Nanos) {
        self.event(EventType::End, track, time, Fields::new());
    }

    pub(crate) fn labelled(&mut self, event_type: EventType, track: u64, label: Label, time: Nanos) {
        self.slices += 1;
        let mut event = Fields::new();
        event.number(field::CATEGORY, label.category);
        event.number(field::EVENT_NAME, label.name);
        if let Some(source) = label.source {
            event.number(field::SOURCE_LOCATION, source);
        }
        if let Some([key, text]) = label.callers {
            self.annotate(key, Value::Text(text));
        }
        self.event(event_type, track, time, event);
    }

    pub(crate) fn counter(&mut self, track: u64, time: Nanos, value: u64) {
        let mut event = Fields::new();
        event.number(field::COUNTER_VALUE, value);
        self.event(EventType::Counter, track, time, event);
    }

    #[inline(always)]
    fn event(&mut self, event_type: EventType, track: u64, time: Nanos, mut event: Fields<64>) {
        if self.new_strings.is_some() {
            self.write_new_strings();
        }
        event.number(field::EVENT_TYPE, event_type as u64);
        if track != self.default_track {
            event.number(field::TRACK, track);
        }
        let mut packet = Fields::<32>::new();
        // Deltas are unsigned. An event that is out of order gives its whole time, and leaves the running clock alone.
        if time >= self.time {
            packet.number(field::TIMESTAMP, time.since(std::mem::replace(&mut self.time, time)));
        } else {
            packet.number(field::TIMESTAMP, time.since(Nanos(0)));
            packet.number(field::CLOCK_ID, BOOT_CLOCK.into());
        }
        packet.number(field::SEQUENCE_ID, self.id.into());
        let event_length = event.len() + self.parts.len();
        packet.open(field::TRACK_EVENT, event_length);
        let mut head = Fields::<16>::new();
        head.open(field::PACKET, packet.len() + event_length);

        head.append_to(&mut self.packets);
        packet.append_to(&mut self.packets);
        event.append_to(&mut self.packets);
        if !self.parts.is_empty() {
            self.packets.append(&mut self.parts);
        }
        self.write_if_full();
    }

    #[inline(always)]
    fn write_if_full(&mut self) {
        if self.packets.len() >= self.output.piece_length {
            self.output.write(&self.packets);
            self.packets.clear();
        }
    }

    #[cold]
    fn write_new_strings(&mut self) {
        let interned_data = self.new_strings.take();
        self.write_own(TracePacket { interned_data, ..TracePacket::default() });
    }

    pub(crate) fn flush(&mut self) {
        self.output.write(&std::mem::take(&mut self.packets));
        self.output.add_slices(std::mem::take(&mut self.slices));
    }
}
