//! Long lists of requests, which a location stores once and then edits, so that draining one costs what it changes.
//!
//! A list's order and its null requests mean nothing. Runtimes share one handle among requests that finished at once,
//! so it may have a handle many times.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    Malformed,
    record::{RecordReader, RecordWriter, kind},
};

/// A location's lists have the numbers below this.
pub const MAX_REQUEST_LISTS: usize = 256;
/// The handles in one record, whose length then fits in two bytes.
pub(crate) const MAX_EDIT: usize = 1024;

#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub enum ListEdit {
    Replace,
    Add,
    Remove,
}

/// The value of a `list` word that is not 0.
#[derive(Clone, Copy)]
pub struct ListReference {
    pub number: u8,
    /// Of the program's array, with its null requests.
    pub length: u64,
}

impl ListReference {
    pub fn word(self) -> u64 {
        self.length << 8 | u64::from(self.number)
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Option<Self> {
        (word != 0).then_some(Self { number: word as u8, length: word >> 8 })
    }
}

/// How often each handle is in a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestList(FxHashMap<u64, u32>);

impl RequestList {
    /// Each once, in no order.
    pub fn handles(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.keys().copied()
    }
}

/// The lists that a reader knows. One whose start was dropped or lost is unknown until it is next written whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestLists(Vec<Option<Arc<RequestList>>>);

impl RequestLists {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn get(&self, reference: ListReference) -> Option<&Arc<RequestList>> {
        self.0.get(usize::from(reference.number))?.as_ref()
    }

    /// Reads a record, from after its first byte.
    pub(crate) fn read_edit(&mut self, input: &mut RecordReader) -> Result<(), Malformed> {
        let end = usize::from(input.number::<u16>()?) + input.at;
        let [number, edit] = input.array()?;
        let (number, edit) = (usize::from(number), ListEdit::from_repr(edit).ok_or(Malformed)?);
        self.0.resize(self.0.len().max(number + 1), None);
        if edit == ListEdit::Replace {
            self.0[number] = Some(Arc::default());
        }
        let (mut list, mut handle) = (self.0[number].as_mut().map(Arc::make_mut), 0u64);
        while input.at < end {
            handle = handle.wrapping_add(input.signed()?);
            let Some(RequestList(counts)) = &mut list else { continue };
            let count = counts.entry(handle).or_default();
            *count = count.saturating_add_signed(if edit == ListEdit::Remove { -1 } else { 1 });
            if *count == 0 {
                counts.remove(&handle);
            }
        }
        Ok(())
    }
}

pub(crate) fn write_edit(out: &mut RecordWriter, number: u8, edit: ListEdit, handles: impl Iterator<Item = u64>) {
    let start = out.at;
    for byte in [kind::REQUEST_LIST, 0, 0, number, edit as u8] {
        out.byte(byte);
    }
    handles.fold(0, |before, handle| {
        out.signed(handle.wrapping_sub(before));
        handle
    });
    let length = out.at - (start + 3);
    out.bytes[start + 1..start + 3].copy_from_slice(&[length as u8 | 0x80, (length >> 7) as u8]);
}
