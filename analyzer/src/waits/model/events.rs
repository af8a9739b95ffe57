//! The model's events in a scratch file, as numbers of varying length.

use std::{
    io,
    sync::{Mutex, PoisonError},
};

use crate::{
    job::{Nanos, Part, Parts, Span},
    varints::{Reader, Writer},
    waits::{LocationIndex, PlaceId},
};

const BLOCK_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, Default, PartialEq, strum::FromRepr)]
pub(super) enum Kind {
    /// The time before a place.
    #[default]
    Computing,
    /// A blocking interval, or a long call that needs nothing.
    Call,
    StepEnd,
}

#[derive(Clone, Copy)]
pub(super) enum From {
    Call(LocationIndex),
    /// With whether no later event needs it.
    Join(u64, bool),
}

#[derive(Clone, Copy)]
pub(super) struct Need {
    /// In the network's table.
    pub class: u32,
    pub from: From,
    pub time: Nanos,
    /// When the location posted its own end.
    pub posted: Nanos,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Event {
    pub kind: Kind,
    pub location: LocationIndex,
    pub place: PlaceId,
    pub span: Span,
    pub needs: Vec<Need>,
    /// The collectives that it is the first to need, each with its number and its members.
    pub joins: Vec<(u64, Vec<(LocationIndex, Nanos)>)>,
}

#[derive(Default)]
pub(super) struct Events {
    parts: Mutex<Parts>,
    blocks: Vec<Part>,
    block: Writer,
}

impl Events {
    pub(super) fn add(
        &mut self,
        &Event { kind, location, place, span, ref needs, ref joins }: &Event,
    ) -> io::Result<()> {
        let out = &mut self.block;
        out.number(u64::from(location.0) << 2 | kind as u64);
        out.number(place.0.into());
        out.time(span.end.0);
        out.number(span.length());
        if kind == Kind::Call {
            out.number(needs.len() as u64);
            for &Need { class, from, time, posted, bytes } in needs {
                let from = match from {
                    From::Call(location) => u64::from(location.0) << 2,
                    From::Join(number, is_last) => number << 2 | 2 | u64::from(is_last),
                };
                [class.into(), from, span.end.since(time), span.end.since(posted), bytes]
                    .into_iter()
                    .for_each(|it| out.number(it));
            }
            out.number(joins.len() as u64);
            for (number, members) in joins {
                let entries = members.iter().flat_map(|(location, time)| [location.0.into(), span.end.since(*time)]);
                [*number, members.len() as u64].into_iter().chain(entries).for_each(|it| out.number(it));
            }
        }
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub(super) fn end_block(&mut self) -> io::Result<()> {
        let part = self.parts.get_mut().unwrap_or_else(PoisonError::into_inner).add(&self.block.take())?;
        self.blocks.push(part);
        Ok(())
    }

    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor { events: self, blocks: self.blocks.iter(), block: Reader::default(), event: Event::default() }
    }
}

pub(super) struct Cursor<'a> {
    events: &'a Events,
    blocks: std::slice::Iter<'a, Part>,
    block: Reader,
    event: Event,
}

impl Cursor<'_> {
    #[inline]
    pub(super) fn next(&mut self) -> io::Result<Option<&Event>> {
        while self.block.is_empty() {
            let Some(&part) = self.blocks.next() else { return Ok(None) };
            let bytes = self.events.parts.lock().unwrap_or_else(PoisonError::into_inner).read(part);
            self.block = Reader::new(bytes.ok_or_else(|| io::Error::other("it cannot be read back"))?);
        }
        let (input, event) = (&mut self.block, &mut self.event);
        let head = input.number();
        (event.kind, event.location) =
            (Kind::from_repr(head as usize & 3).unwrap_or_default(), LocationIndex((head >> 2) as u32));
        event.place = PlaceId(input.number() as u32);
        let end = Nanos(input.time());
        let before = |nanos: u64| Nanos(end.0 - nanos as i64);
        event.span = Span { begin: before(input.number()), end };
        event.needs.clear();
        event.joins.clear();
        if event.kind == Kind::Call {
            for _ in 0..input.number() {
                let [class, from, time, posted, bytes] = [(); 5].map(|()| input.number());
                let from = match from & 2 {
                    0 => From::Call(LocationIndex((from >> 2) as u32)),
                    _ => From::Join(from >> 2, from & 1 != 0),
                };
                event.needs.push(Need { class: class as u32, from, time: before(time), posted: before(posted), bytes });
            }
            for _ in 0..input.number() {
                let number = input.number();
                let members =
                    (0..input.number()).map(|_| (LocationIndex(input.number() as u32), before(input.number())));
                event.joins.push((number, members.collect()));
            }
        }
        Ok(Some(event))
    }
}
