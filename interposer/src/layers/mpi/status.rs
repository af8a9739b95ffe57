//! Reads what really arrived from a call's statuses, which we supply where the program ignores them.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_format::Outcome;

use super::{
    abi::Abi,
    parameters::{Statuses, element},
    runtime::error_class,
};
use crate::sys::allocator::or_give_up;

/// Runtimes may leave a send's status untouched, so its cancelled flag is believed only in a program that cancels.
static ANY_CANCELLED: AtomicBool = AtomicBool::new(false);

pub fn note_cancel() {
    ANY_CANCELLED.store(true, Ordering::Relaxed);
}

/// Space for one status of any ABI.
pub type StatusSpace = [u64; 4];

/// Every `int` in it is negative, so a status that the runtime leaves untouched names no source, and is not cancelled
/// in MPICH's layout. Open MPI always fills its statuses.
pub const BLANK: StatusSpace = [0xffff_fffe_ffff_fffe; 4];

/// Statuses for the calls on lists that ignore theirs. Only those that were filled are made blank again, so a call that
/// completes one request of many costs one.
#[derive(Default)]
pub struct OwnStatuses {
    words: Vec<u64>,
    filled_words: usize,
}

impl OwnStatuses {
    #[inline(always)]
    pub fn blank(&mut self, abi: &Abi, count: usize) -> Statuses {
        self.words[..std::mem::take(&mut self.filled_words)].fill(BLANK[0]);
        let length = (count * abi.status_size).div_ceil(8);
        if length > self.words.len() {
            or_give_up(self.words.try_reserve(length - self.words.len()));
            self.words.resize(length, BLANK[0]);
        }
        Statuses(self.words.as_mut_ptr().expose_provenance())
    }

    #[inline(always)]
    pub fn mark_filled(&mut self, abi: &Abi, count: usize) {
        self.filled_words = (count * abi.status_size).div_ceil(8).min(self.words.len());
    }
}

impl Abi {
    #[inline(always)]
    pub fn statuses_or(&self, given: Statuses, own: &mut [u64]) -> Statuses {
        if given.0 == self.status_ignore { Statuses(own.as_mut_ptr().expose_provenance()) } else { given }
    }

    /// Every byte of a status that [`Self::status_words`] reads.
    ///
    /// # Safety
    /// It is a status, or null.
    #[inline(always)]
    pub unsafe fn raw_status(&self, status: Statuses) -> Option<[u64; 3]> {
        let word = |offset| std::ptr::with_exposed_provenance::<u64>(status.0 + offset);
        // Safety: every ABI's status has at least 20 bytes.
        (status.0 != 0)
            .then(|| [0, 8, self.status_size.min(24) - 8].map(|offset| unsafe { word(offset).read_unaligned() }))
    }

    /// The words `actual_source actual_tag actual_bytes outcome` of an operation that ended with `code`.
    ///
    /// # Safety
    /// The array has that status, or is null.
    #[inline(always)]
    pub unsafe fn status_words(&self, statuses: Statuses, index: usize, code: c_int) -> [u64; 4] {
        if statuses.0 == 0 {
            return [0, 0, 0, Outcome::Failed as u64];
        }
        let status = statuses.0 + index * self.status_size;
        // Safety: the caller vouches for the status.
        let ([source, tag], (bytes, cancelled)) =
            unsafe { (element::<[i32; 2]>(status + self.status_source, 0), self.status_count.read(status)) };
        let outcome = match code {
            0 if cancelled && ANY_CANCELLED.load(Ordering::Relaxed) => Outcome::Cancelled,
            0 => Outcome::Done,
            _ if error_class(code) == self.err_truncate => Outcome::Truncated,
            _ => Outcome::Failed,
        };
        [self.rank_word(source), self.tag_word(tag), if source < 0 { 0 } else { bytes }, outcome as u64]
    }

    /// A status's `MPI_ERROR`, which the standard defines only after `MPI_ERR_IN_STATUS`.
    ///
    /// # Safety
    /// The array has that status.
    pub unsafe fn status_error(&self, statuses: Statuses, index: usize) -> c_int {
        // Safety: the caller vouches for the status.
        unsafe { element(statuses.0 + index * self.status_size + self.status_source, 2) }
    }
}
