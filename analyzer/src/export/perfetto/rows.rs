//! Spreads slices that overlap over the rows of a track.

use std::collections::BTreeSet;

use crate::job::{Nanos, Span};

/// When each row is free from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rows(BTreeSet<(Nanos, u32)>);

impl Rows {
    /// The row that became free last, which keeps the rows few, and whether it is a new one.
    #[inline]
    pub(crate) fn take(&mut self, span: Span) -> (u32, bool) {
        let free = self.0.range(..=(span.begin, u32::MAX)).next_back().copied();
        let row = free.and_then(|free| self.0.take(&free)).map_or(self.0.len() as u32, |(_, row)| row);
        self.0.insert((span.end, row));
        (row, free.is_none())
    }
}
