//! Sets of world ranks, written as `0-7,12`.

use std::{ops::RangeInclusive, str::FromStr};

use crate::trim;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankSet(Vec<RangeInclusive<u32>>);

impl RankSet {
    pub fn contains(&self, rank: u32) -> bool {
        self.0.iter().any(|range| range.contains(&rank))
    }

    /// How many ranks of a job of `size` it has. One that is listed twice counts twice.
    pub fn count_below(&self, size: u32) -> u32 {
        let counts = self.0.iter().map(|range| range.end().saturating_add(1).min(size).saturating_sub(*range.start()));
        counts.fold(0, u32::saturating_add).min(size)
    }
}

impl FromStr for RankSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = trim(text);
        let not_a_list = || format!("'{text}' is not a list of ranks such as 0-7,12");
        let rank = |digits: &str| digits.trim().parse::<u32>().map_err(|_| not_a_list());
        let mut ranges = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (rank(first)?, rank(last)?);
            if first > last {
                return Err(format!("the range {first}-{last} runs backwards"));
            }
            ranges.push(first..=last);
        }
        if ranges.is_empty() { Err(not_a_list()) } else { Ok(Self(ranges)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_and_single_ranks_combine() {
        let set: RankSet = "0 - 2, 12,\r\n".parse().unwrap();
        assert_eq!((0..20).filter(|&rank| set.contains(rank)).collect::<Vec<_>>(), [0, 1, 2, 12]);
    }

    #[test]
    fn what_is_no_rank_list_is_refused() {
        for text in ["", "a", "-1", "1-", "7-3", "1 2", "99999999999"] {
            assert!(text.parse::<RankSet>().is_err(), "{text}");
        }
    }
}
