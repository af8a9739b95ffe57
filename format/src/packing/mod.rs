//! Takes a chunk apart for a pack: into its *structure*, which is all but the times, and the times.
//!
//! A loop gives the same bytes of structure again and again, which any compressor removes. The times never repeat, and get a
//! model of their own. Putting the two together gives the very bytes of the chunk.

mod coder;
mod times;

use times::{Time, TimeReader};

use crate::{
    Malformed,
    record::{RecordReader, RecordWriter, SHORT_ENTER_TICKS, SHORT_EXIT_TICKS, SLOT_BITS, kind},
};

/// In the structure: an exit and an entry, each in the shortest form that holds its time.
const EXIT: u8 = 1;
const ENTRY: u8 = 2;
const POLLS_LENGTH: usize = 24;

pub struct SplitChunk {
    /// The order of the records, and the contents of the sites, of the signatures and of the others. Each compresses best alone.
    pub structure: [Vec<u8>; 4],
    pub times: Vec<u8>,
}

/// Which of the contents a record's go to.
fn contents_of(first: u8) -> usize {
    match first {
        kind::SITE | kind::SIMILAR_SITE => 0,
        kind::SIGNATURE | kind::VALUES => 1,
        _ => 2,
    }
}

/// Names a signature by its site, and by how far it lies from the one that the site used last. That stays the same when a
/// loop goes on with other sizes.
#[derive(Default)]
struct Signatures {
    /// By slot: its site, and its place among that site's.
    places: Vec<(u32, u32)>,
    /// Each site's slots, and the place of the last that was used.
    sites: Vec<(Vec<u32>, u32)>,
    /// The sites of the open calls.
    open: Vec<u32>,
}

impl Signatures {
    /// Passes over the rest of a record that has no time.
    fn pass(&mut self, first: u8, input: &mut RecordReader) -> Result<(), Malformed> {
        match first {
            kind::SITE | kind::SIMILAR_SITE => {
                self.sites.push(Default::default());
                input.skip_varints(3)
            }
            kind::SIGNATURE => {
                let site: u32 = input.number()?;
                let (slots, _) = self.sites.get_mut(site as usize).ok_or(Malformed)?;
                self.places.push((site, slots.len() as u32));
                slots.push(self.places.len() as u32 - 1);
                input.skip_differences()
            }
            kind::VALUES => input.skip_varints(1).and_then(|()| input.skip_differences()),
            kind::THREAD => input.skip_varints(1),
            kind::FIRST_SKIPPABLE.. => input.number().and_then(|length| input.skip(length)),
            _ => Err(Malformed),
        }
    }

    /// Its site, and its distance.
    fn enter_slot(&mut self, slot: u32) -> Result<(u32, i64), Malformed> {
        let &(site, place) = self.places.get(slot as usize).ok_or(Malformed)?;
        self.open.push(site);
        Ok((site, i64::from(place) - i64::from(std::mem::replace(&mut self.sites[site as usize].1, place))))
    }

    fn enter_at(&mut self, site: u32, distance: u64) -> Result<u32, Malformed> {
        let (slots, last) = self.sites.get_mut(site as usize).ok_or(Malformed)?;
        *last = last.wrapping_add(distance as u32);
        self.open.push(site);
        slots.get(*last as usize).copied().ok_or(Malformed)
    }

    /// The kind of time that an exit has. Its entry may be in an earlier chunk.
    fn exit(&mut self) -> u32 {
        self.open.pop().map_or(0, |site| 2 * site + 2)
    }
}

fn kind_of_entry(site: u32) -> u32 {
    2 * site + 1
}

fn fits_short_entry(slot: u32, ticks: u64) -> bool {
    slot >> SLOT_BITS == 0 && ticks < SHORT_ENTER_TICKS
}

/// Appends a few bytes.
#[inline(always)]
fn append(out: &mut Vec<u8>, write: impl FnOnce(&mut RecordWriter)) {
    let mut writer = RecordWriter { bytes: &mut [0; 24], at: 0 };
    write(&mut writer);
    out.extend_from_slice(&writer.bytes[..writer.at]);
}

impl SplitChunk {
    /// `None` unless [`Self::join`] gives these records back, as for a chunk that is cut off.
    pub fn of(records: &[u8]) -> Option<Self> {
        let split = Self::split(RecordReader { bytes: records.to_vec(), at: 0 }).ok()?;
        let joined = Self::join(split.structure.clone(), &split.times, records.len()).ok()?;
        (joined == records).then_some(split)
    }

    fn split(mut input: RecordReader) -> Result<Self, Malformed> {
        let (mut order, mut times, mut signatures) = (Vec::new(), Vec::new(), Signatures::default());
        let mut contents = [const { Vec::new() }; 3];
        while let Some(first) = input.peek() {
            if first & 1 == 1 {
                times.push(Time { kind: signatures.exit(), ticks: (u16::from_le_bytes(input.array()?) >> 1).into() });
                order.push(EXIT);
                continue;
            }
            let start = input.at;
            input.at += usize::from(first & 2 == 0);
            match first {
                _ if first & 2 == 2 || first == kind::LONG_ENTER => {
                    let (slot, ticks) = match first {
                        kind::LONG_ENTER => (input.number()?, input.varint()?),
                        _ => {
                            let record = u32::from_le_bytes(input.array()?) >> 2;
                            (record & ((1 << SLOT_BITS) - 1), (record >> SLOT_BITS).into())
                        }
                    };
                    let (site, distance) = signatures.enter_slot(slot)?;
                    times.push(Time { kind: kind_of_entry(site), ticks });
                    append(&mut order, |out| {
                        out.byte(if first == kind::LONG_ENTER && fits_short_entry(slot, ticks) {
                            first
                        } else {
                            ENTRY
                        });
                        out.varint(site.into());
                        out.signed(distance as u64);
                    });
                }
                kind::LONG_EXIT | kind::EXIT_WITH_RESULTS => {
                    let (ticks, results_at) = (input.varint()?, input.at);
                    times.push(Time { kind: signatures.exit(), ticks });
                    order.push(if first == kind::LONG_EXIT && ticks >= SHORT_EXIT_TICKS { EXIT } else { first });
                    if first == kind::EXIT_WITH_RESULTS {
                        input.skip_differences()?;
                        contents[contents_of(first)].extend(&input.bytes[results_at..input.at]);
                    }
                }
                kind::POLLS => {
                    input.skip(input.at.next_multiple_of(8) - input.at)?;
                    order.push(first);
                    contents[contents_of(first)].extend(input.array::<POLLS_LENGTH>()?);
                    signatures.exit();
                }
                _ => {
                    signatures.pass(first, &mut input)?;
                    order.push(first);
                    contents[contents_of(first)].extend(&input.bytes[start + 1..input.at]);
                }
            }
        }
        let [sites, signatures, others] = contents;
        Ok(Self { structure: [order, sites, signatures, others], times: times::write(&times) })
    }

    /// Any bytes give records or an error, and at most a record more than `max_length`.
    pub fn join(structure: [Vec<u8>; 4], times: &[u8], max_length: usize) -> Result<Vec<u8>, Malformed> {
        let [mut order, mut contents @ ..] = structure.map(|bytes| RecordReader { bytes, at: 0 });
        let mut times = TimeReader::new(times)?;
        let (mut records, mut signatures) = (Vec::with_capacity(2 * order.bytes.len()), Signatures::default());
        while let Some(first) = order.peek() {
            (records.len() <= max_length).then_some(()).ok_or(Malformed)?;
            order.at += 1;
            let input = &mut contents[contents_of(first)];
            let start = input.at;
            match first {
                ENTRY | kind::LONG_ENTER => {
                    let site = order.number()?;
                    let slot = signatures.enter_at(site, order.signed()?)?;
                    match times.next(kind_of_entry(site)) {
                        ticks if first == ENTRY && fits_short_entry(slot, ticks) => {
                            records.extend(((ticks as u32) << (2 + SLOT_BITS) | slot << 2 | 0b10).to_le_bytes())
                        }
                        ticks => append(&mut records, |out| {
                            out.byte(kind::LONG_ENTER);
                            out.varint(slot.into());
                            out.varint(ticks);
                        }),
                    }
                }
                EXIT | kind::LONG_EXIT | kind::EXIT_WITH_RESULTS => {
                    match times.next(signatures.exit()) {
                        ticks @ ..SHORT_EXIT_TICKS if first == EXIT => {
                            records.extend(((ticks as u16) << 1 | 1).to_le_bytes())
                        }
                        ticks => append(&mut records, |out| {
                            out.byte(if first == EXIT { kind::LONG_EXIT } else { first });
                            out.varint(ticks);
                        }),
                    }
                    if first == kind::EXIT_WITH_RESULTS {
                        input.skip_differences()?;
                        records.extend(&input.bytes[start..input.at]);
                    }
                }
                kind::POLLS => {
                    records.push(first);
                    records.resize(records.len().next_multiple_of(8), 0);
                    records.extend(input.array::<POLLS_LENGTH>()?);
                    signatures.exit();
                }
                _ => {
                    signatures.pass(first, input)?;
                    records.push(first);
                    records.extend(&input.bytes[start..input.at]);
                }
            }
        }
        Ok(records)
    }
}
