//! A thread's copies of the long arrays of requests that it has lately waited for, so that only changes are recorded.
//!
//! An array is known by its content. Bindings pass temporary copies, and programs close the gap that a finished request
//! leaves, so neither its address nor a request's place in it lasts.

use std::iter::zip;

use commtrace_format::{ListEdit, ListReference, MAX_REQUEST_LISTS};

use super::{
    abi::{Abi, Family},
    parameters::RequestPtr,
};
use crate::{layers::Recording, sys::allocator::or_give_up};

/// A shorter array is stored with its call, which is quicker.
const MIN_LENGTH: usize = 257;
/// The copies together have at most this many requests, or four times those of the newest.
const MAX_KEPT: usize = 128 << 10;
/// Lists are written whole again after one chunk for each so many of their requests. That keeps a trace linear, and
/// lets a list outlive the chunks that the size cap drops.
const REQUESTS_PER_CHUNK: usize = 4096;

/// By the width of a handle.
#[derive(Default)]
pub struct RequestLists {
    narrow: Lists<u32>,
    wide: Lists<u64>,
}

impl RequestLists {
    /// A call inside another has no copies to compare with, since the outer one may be using them.
    pub fn suit(recording: &Recording, requests: RequestPtr, length: usize) -> bool {
        length >= MIN_LENGTH && requests.0 != 0 && !recording.is_nested()
    }

    /// Records what has changed.
    ///
    /// # Safety
    /// The array has that many requests.
    pub unsafe fn update(
        &mut self,
        recording: &mut Recording,
        abi: &Abi,
        at: RequestPtr,
        length: usize,
    ) -> ListReference {
        use std::{ptr::with_exposed_provenance as pointer, slice::from_raw_parts};
        // Safety: the caller vouches for the array, which C has aligned for its type.
        let number = unsafe {
            match abi.family {
                Family::Mpich => self.narrow.update(recording, from_raw_parts(pointer(at.0), length), abi.request_null),
                _ => self.wide.update(recording, from_raw_parts(pointer(at.0), length), abi.request_null),
            }
        };
        ListReference { number, length: length as u64 }
    }

    /// A request of the array as it was at the last update, with the null request as 0.
    #[inline(always)]
    pub fn handle(&self, abi: &Abi, list: ListReference, index: usize) -> u64 {
        let handle = match abi.family {
            Family::Mpich => self.narrow.lists[usize::from(list.number)].handles[index].into(),
            _ => self.wide.lists[usize::from(list.number)].handles[index],
        };
        if handle == abi.request_null as u64 { 0 } else { handle }
    }

    /// Says that all of a list's requests have completed.
    pub fn mark_finished(&mut self, list: ListReference) {
        let number = usize::from(list.number);
        self.narrow.lists.get_mut(number).into_iter().for_each(|list| list.is_finished = true);
        self.wide.lists.get_mut(number).into_iter().for_each(|list| list.is_finished = true);
    }
}

trait Handle: Copy + Default + Eq + Into<u64> {}
impl Handle for u32 {}
impl Handle for u64 {}

#[derive(Default)]
struct List<H> {
    /// Empty if the number is free.
    handles: Vec<H>,
    /// Those that are not null.
    active: usize,
    /// It may come again as it is, but nothing will be made from it.
    is_finished: bool,
    used_at: u64,
    used_in_run: u64,
    written_in_chunk: u64,
}

#[derive(Default)]
struct Lists<H> {
    lists: Vec<List<H>>,
    uses: u64,
    /// Numbers the unbroken runs of failed polls. A list that one polls is not edited during it, so that two which
    /// alternate each get their own, and their polls are only counted.
    run: u64,
    /// Chunks that were filled by writing lists again. They make no list older.
    repeated_chunks: u64,
    changes: Changes,
}

impl<H: Handle> Lists<H> {
    fn update(&mut self, recording: &mut Recording, new: &[H], null: usize) -> u8 {
        let null = null as u64;
        self.uses += 1;
        self.run += u64::from(!recording.is_after_failed_poll());
        let edited = self.most_alike(new).filter(|&(number, ends)| self.edit(recording, number, new, ends, null));
        let number = edited.map_or_else(|| self.copy(new, null), |(number, _)| number);

        let chunk = recording.chunk_number();
        let age = (chunk - self.repeated_chunks).saturating_sub(self.lists[number].written_in_chunk);
        let is_old = || {
            let in_use = self.lists.iter().filter(|list| !list.is_finished).map(|list| list.active).sum::<usize>();
            age >= (in_use.max(self.lists[number].active) / REQUESTS_PER_CHUNK) as u64
        };
        if edited.is_none() || age > 0 && is_old() {
            let active = new.iter().map(|&handle| handle.into()).filter(|&handle| handle != null);
            recording.edit_request_list(number as u8, ListEdit::Replace, active);
            self.repeated_chunks += if edited.is_some() { recording.chunk_number() - chunk } else { 0 };
            self.lists[number].written_in_chunk = recording.chunk_number() - self.repeated_chunks;
        }
        let list = &mut self.lists[number];
        (list.used_at, list.used_in_run, list.is_finished) = (self.uses, self.run, false);
        number as u8
    }

    /// With how many requests at its start, and at its end, are the same.
    fn most_alike(&self, new: &[H]) -> Option<(usize, [usize; 2])> {
        let mut best = None;
        for (number, list) in self.lists.iter().enumerate() {
            if list.is_finished || list.used_in_run == self.run {
                if list.handles == new {
                    return Some((number, [new.len(), 0]));
                }
            } else if !list.handles.is_empty() {
                let start = common_start(&list.handles, new);
                let end = common_end(&list.handles[start..], &new[start..]);
                let is_same = start == new.len() && start == list.handles.len();
                best = best.max(Some((is_same, start + end, list.used_at, number, [start, end])));
            }
        }
        best.map(|(.., number, ends)| (number, ends))
    }

    /// False if a new list would be shorter than the edits.
    fn edit(
        &mut self,
        recording: &mut Recording,
        number: usize,
        new: &[H],
        [start, end]: [usize; 2],
        null: u64,
    ) -> bool {
        let (list, changes) = (&mut self.lists[number], &mut self.changes);
        let (replaced, replacement) = (start..list.handles.len() - end, &new[start..new.len() - end]);
        changes.find(&list.handles[replaced.clone()], replacement, null);
        let active = list.active + changes.added.len() - changes.removed.len();
        if changes.added.len() + changes.removed.len() > active.max(1) {
            return false;
        }
        for (edit, handles) in [(ListEdit::Remove, &changes.removed), (ListEdit::Add, &changes.added)] {
            if !handles.is_empty() {
                recording.edit_request_list(number as u8, edit, handles.iter().copied());
            }
        }
        list.active = active;
        if replaced.len() == replacement.len() {
            list.handles[replaced].copy_from_slice(replacement);
        } else {
            list.handles.truncate(start);
            or_give_up(list.handles.try_reserve(new.len() - start));
            list.handles.extend_from_slice(&new[start..]);
        }
        true
    }

    /// Gives up the lists that were used longest ago until there is space, and returns the copy's number.
    fn copy(&mut self, new: &[H], null: u64) -> usize {
        loop {
            let kept = self.lists.iter().filter(|list| !list.handles.is_empty());
            let (count, length) = kept.fold((0, 0), |(count, length), list| (count + 1, length + list.handles.len()));
            if count < MAX_REQUEST_LISTS && length + new.len() <= MAX_KEPT.max(4 * new.len()) {
                break;
            }
            let kept = self.lists.iter_mut().filter(|list| !list.handles.is_empty());
            kept.min_by_key(|list| (!list.is_finished, list.used_at)).map(std::mem::take);
        }
        let number = self.lists.iter().position(|list| list.handles.is_empty()).unwrap_or(self.lists.len());
        self.lists.resize_with(self.lists.len().max(number + 1), List::default);
        let list = &mut self.lists[number];
        or_give_up(list.handles.try_reserve_exact(new.len()));
        list.handles.extend_from_slice(new);
        list.active = new.iter().filter(|&&handle| handle.into() != null).count();
        number
    }
}

/// Blocks are compared by `memcmp`, which is many times as fast as the runtime's own pass over the array.
const BLOCK: usize = 256;

fn common_start<H: Handle>(a: &[H], b: &[H]) -> usize {
    let skipped = BLOCK * zip(a.chunks_exact(BLOCK), b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    skipped + zip(&a[skipped..], &b[skipped..]).take_while(|(a, b)| a == b).count()
}

fn common_end<H: Handle>(a: &[H], b: &[H]) -> usize {
    let skipped = BLOCK * zip(a.rchunks_exact(BLOCK), b.rchunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    let [a, b] = [a, b].map(|all| all[..all.len() - skipped].iter().rev());
    skipped + zip(a, b).take_while(|(a, b)| a == b).count()
}

#[derive(Default)]
struct Changes {
    removed: Vec<u64>,
    added: Vec<u64>,
}

impl Changes {
    /// The result is exact however the two are lined up. Lining them up well only saves time.
    fn find<H: Handle>(&mut self, mut old: &[H], mut new: &[H], null: u64) {
        /// How many neighbours may have been taken out together.
        const MAX_GAP: usize = 16;
        let note = |list: &mut Vec<u64>, handles: &[H]| {
            or_give_up(list.try_reserve(handles.len()));
            list.extend(handles.iter().map(|&handle| handle.into()).filter(|&handle| handle != null));
        };
        self.removed.clear();
        self.added.clear();
        while !old.is_empty() && !new.is_empty() {
            let is_next = |&handle: &H| handle == new[0] && handle.into() != null;
            let (from_old, from_new) = old.iter().take(MAX_GAP).position(is_next).map_or((1, 1), |gap| (gap, 0));
            note(&mut self.removed, &old[..from_old]);
            note(&mut self.added, &new[..from_new]);
            let same = common_start(&old[from_old..], &new[from_new..]);
            (old, new) = (&old[from_old + same..], &new[from_new + same..]);
        }
        note(&mut self.removed, old);
        note(&mut self.added, new);
        if !self.added.is_empty() && !self.removed.is_empty() {
            self.leave_out_moved();
        }
    }

    fn leave_out_moved(&mut self) {
        let Self { removed, added } = self;
        removed.sort_unstable();
        added.sort_unstable();
        let (mut next, mut kept) = (0, 0);
        removed.retain(|&handle| {
            while added.get(next).is_some_and(|&other| other < handle) {
                added[kept] = added[next];
                (next, kept) = (next + 1, kept + 1);
            }
            let has_moved = added.get(next) == Some(&handle);
            next += usize::from(has_moved);
            !has_moved
        });
        added.drain(kept..next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_the_difference_of_the_two_multisets() {
        // Every pair of arrays of up to four handles out of three and null.
        let arrays = (0..=4).flat_map(|length| {
            (0..1u32 << (2 * length)).map(move |bits| (0..length).map(|at| bits >> (2 * at) & 3).collect::<Vec<_>>())
        });
        let (arrays, mut changes) = (arrays.collect::<Vec<_>>(), Changes::default());
        for (old, new) in arrays.iter().flat_map(|old| arrays.iter().map(move |new| (old, new))) {
            changes.find(old, new, 0);
            for handle in 0..4 {
                let [before, after] = [old, new].map(|it| it.iter().filter(|&&it| it == handle && it != 0).count());
                let [removed, added] =
                    [&changes.removed, &changes.added].map(|it| it.iter().filter(|&&it| it == handle.into()).count());
                assert_eq!(
                    [removed, added],
                    [before.saturating_sub(after), after.saturating_sub(before)],
                    "{old:?} {new:?}"
                );
            }
        }
    }
}
