//! Whether two runs of evenly spaced elements share a byte, without listing their elements.

use std::ops::Range;

use crate::graph::{Slice, Stride};

/// `size` bytes at every `step` from `first`, up to `end`.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    first: u64,
    end: u64,
    size: u64,
    step: u64,
}

impl Elements {
    /// `None` for a slice with any other holes than a stride's. It is not empty.
    pub(crate) fn of(slice: &Slice) -> Option<Self> {
        let Stride { size, step } = match slice.group {
            0 => Stride { size: slice.length, step: slice.length },
            group => Stride::of_group(group)?,
        };
        Some(Self { first: slice.offset, end: slice.end(), size, step })
    }

    /// From the first element that ends after `address`.
    pub(crate) fn from(self, address: u64) -> impl Iterator<Item = Range<u64>> {
        let passed =
            address.checked_sub(self.first.saturating_add(self.size)).map_or(0, |beyond| beyond / self.step + 1);
        let first = passed.checked_mul(self.step).and_then(|skipped| self.first.checked_add(skipped));
        let starts = std::iter::successors(first, move |start| start.checked_add(self.step));
        starts.take_while(move |&start| start < self.end).map(move |start| start..start.saturating_add(self.size))
    }

    /// The first range that both touch.
    pub(crate) fn shared_with(self, other: Self) -> Option<Range<u64>> {
        let (sparse, dense) = if self.step >= other.step { (self, other) } else { (other, self) };
        let (mut divisor, mut rest) = (sparse.step, dense.step);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // After so many elements the two lie against each other as they did before.
        let period = (dense.step / divisor) as usize;
        let mut elements =
            sparse.from(dense.first).take(period.saturating_add(1)).take_while(|it| it.start < dense.end);
        elements.find_map(|element| {
            let next = dense.from(element.start).next()?;
            Some(element.start.max(next.start)..element.end.min(next.end)).filter(|shared| !shared.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_comparing_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let both = [(); 2].map(|()| {
                let (first, size, count) = (random.u64(..60), random.u64(1..9), random.u64(1..12));
                let step = size * random.u64(1..7);
                Elements { first, end: first + (count - 1) * step + size, size, step }
            });
            let has = |it: &Elements, byte| (it.first..it.end).contains(&byte) && (byte - it.first) % it.step < it.size;
            let expected = (0..700).find(|&byte| both.iter().all(|it| has(it, byte)));
            assert_eq!(both[0].shared_with(both[1]).map(|shared| shared.start), expected);
        }
    }
}
