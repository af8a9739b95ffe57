//! Lists of timed items, in blocks of which a view reads only those that it overlaps.

use std::{
    io,
    sync::{Mutex, PoisonError},
};

use borsh::{BorshDeserialize, BorshSerialize};
use smart_default::SmartDefault;

use crate::{
    error::Error,
    job::{Nanos, Part, PartFile, Parts, Span},
    varints::{Reader, Writer},
};

const BLOCK_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) struct Item {
    pub span: Span,
    /// A place, the rank that sent a message, or a step's number.
    pub subject: u64,
    /// Of a call or a wait: twice the rank waited for, plus one if it is no time in communication. Of a delay its cost, and of a
    /// message its bytes.
    pub detail: u64,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Block {
    span: Span,
    pub count: u32,
    part: Part,
}

/// The first error ends the writing.
#[derive(SmartDefault)]
pub(super) struct Store(#[default(Mutex::new(Ok(Parts::default())))] Mutex<io::Result<Parts>>);

impl Store {
    fn add(&self, bytes: &[u8]) -> Option<Part> {
        let parts = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        parts.as_mut().ok()?.add(bytes).map_err(|error| *parts = Err(error)).ok()
    }

    pub(super) fn finish(self) -> io::Result<Parts> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(SmartDefault)]
pub(super) struct BlockWriter {
    out: Writer,
    #[default(Span::EMPTY)]
    span: Span,
    count: u32,
    blocks: Vec<Block>,
}

impl BlockWriter {
    /// Without a store it keeps nothing.
    #[inline]
    pub(super) fn add(&mut self, store: Option<&Store>, Item { span, subject, detail }: Item) {
        let Some(store) = store else { return };
        self.out.time(span.end.0);
        [span.length(), subject, detail].into_iter().for_each(|it| self.out.number(it));
        self.span.extend(span);
        self.count += 1;
        (self.out.len() >= BLOCK_BYTES).then(|| self.end_block(store));
    }

    fn end_block(&mut self, store: &Store) {
        let (span, count) = (std::mem::replace(&mut self.span, Span::EMPTY), std::mem::take(&mut self.count));
        self.blocks.extend(store.add(&self.out.take()).map(|part| Block { span, count, part }));
    }

    pub(super) fn finish(mut self, store: &Store) -> Vec<Block> {
        (self.count > 0).then(|| self.end_block(store));
        self.blocks
    }
}

pub(super) fn unreadable() -> Error {
    Error::Scratch(io::Error::other("the time view's index cannot be read back; remove the trace's .cindex files"))
}

pub(super) fn overlapping(blocks: &[Block], window: Span) -> impl Iterator<Item = &Block> {
    blocks.iter().filter(move |it| it.span.overlaps(window))
}

/// Shows the items that overlap the window.
pub(super) fn read(file: &PartFile, blocks: &[Block], window: Span, mut show: impl FnMut(Item)) -> Result<(), Error> {
    for block in overlapping(blocks, window) {
        let mut input = Reader::new(file.read(block.part).ok_or_else(unreadable)?);
        for _ in 0..block.count {
            let (end, length, subject, detail) = (input.time(), input.number(), input.number(), input.number());
            let span = Span { begin: Nanos(end - length as i64), end: Nanos(end) };
            (span.end > window.begin && span.begin < window.end).then(|| show(Item { span, subject, detail }));
        }
    }
    Ok(())
}
