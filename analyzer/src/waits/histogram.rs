//! Quantiles of many durations, in memory that does not grow with their number.

use serde::{Deserialize, Serialize};

/// Each doubling has `2^BITS` classes. A class keeps its sum, so a quantile of equal values is exact.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Histogram<const BITS: u32> {
    first: usize,
    /// Each with its count and its sum.
    classes: Vec<(u64, u64)>,
    pub count: u64,
}

impl<const BITS: u32> Histogram<BITS> {
    #[inline]
    pub(crate) fn class_of(value: u64) -> usize {
        let dropped = (value | 1).ilog2().saturating_sub(BITS);
        ((dropped as usize) << BITS) + (value >> dropped) as usize
    }

    #[inline]
    pub(crate) fn add(&mut self, value: u64) {
        let class = Self::class_of(value);
        if class.wrapping_sub(self.first) >= self.classes.len() {
            self.extend_to(class);
        }
        let (count, sum) = &mut self.classes[class - self.first];
        (*count, *sum, self.count) = (*count + 1, sum.saturating_add(value), self.count + 1);
    }

    #[cold]
    fn extend_to(&mut self, class: usize) {
        let first = if self.count == 0 { class } else { self.first.min(class) };
        let before = if self.count == 0 { 0 } else { self.first - first };
        self.classes.splice(..0, std::iter::repeat_n((0, 0), before));
        self.classes.resize(self.classes.len().max(class - first + 1), (0, 0));
        self.first = first;
    }

    /// `None` if it is empty.
    pub(crate) fn quantile(&self, share: f64) -> Option<u64> {
        let (wanted, mut seen) = ((self.count as f64 * share) as u64, 0);
        self.classes.iter().find_map(|&(count, sum)| {
            seen += count;
            (seen > wanted).then(|| sum / count)
        })
    }

    pub(crate) fn median(&self) -> Option<u64> {
        self.quantile(0.5)
    }

    /// Of the values in this class and below.
    pub(crate) fn mean_up_to(&self, class: usize) -> f64 {
        let below = self.classes.iter().take((class + 1).saturating_sub(self.first));
        let (count, sum) = below.fold((0.0, 0.0), |(count, sum), it| (count + it.0 as f64, sum + it.1 as f64));
        sum / f64::max(count, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_within_its_class_and_exact_for_equal_values() {
        let mut histogram = Histogram::<7>::default();
        (1..=100_001).rev().for_each(|value| histogram.add(value * 1000));
        assert!(histogram.median().unwrap().abs_diff(50_001_000) < 50_001_000 / 128);
        (0..200_000).for_each(|_| histogram.add(7));
        assert_eq!(histogram.median(), Some(7));
    }
}
