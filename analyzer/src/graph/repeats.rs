//! Finds the loops in a sequence of symbols, from the innermost out.
//!
//! Two iterations of period p agree at p places in a row, one of which is a multiple of p. So looking at those alone finds
//! every loop, in about n ln n comparisons. Periods go in bands that double, and a band that finds a loop starts the search
//! afresh, so that a loop's own symbol can repeat in turn.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::program::Step;

/// Above the symbols of items.
const FIRST_LOOP: u32 = 1 << 31;

/// Loops of at least so many iterations go first. A shorter one is often an accident, where one iteration's end meets the
/// next one's start, and would take the ends off the real loop.
const LONG: usize = 4;

struct Loops<'a> {
    ages: &'a [u32],
    symbols: FxHashMap<(Vec<u32>, u32), u32>,
    /// Each with its body, its iterations and its age.
    by_symbol: Vec<(Vec<u32>, u32, u32)>,
}

/// `ages` is by symbol, and lowest for the one that the program came to first. A loop that could begin at several places
/// begins at the lowest, as the program's own most likely does.
pub(crate) fn find_loops(symbols: &[u32], ages: &[u32]) -> Vec<Step> {
    let mut loops = Loops { ages, symbols: FxHashMap::default(), by_symbol: Vec::new() };
    let sequence = loops.fold(symbols.to_vec(), LONG);
    let sequence = loops.fold(sequence, 2);
    let mut steps = Vec::new();
    loops.spell(&sequence, &mut steps);
    steps
}

/// Ranges of whole iterations, with their periods. Where two overlap, the shorter period wins, and then the earlier.
fn repeats(
    sequence: &[u32],
    periods: Range<usize>,
    min_count: usize,
    age: impl Fn(u32) -> u32,
) -> Vec<(Range<usize>, usize)> {
    let (mut found, mut is_taken) = (Vec::new(), vec![false; sequence.len()]);
    for period in periods {
        let repeats_at = |at: &usize| sequence.get(at + period) == Some(&sequence[*at]);
        let mut anchor = 0;
        while anchor + period < sequence.len() {
            if !repeats_at(&anchor) {
                anchor += period;
                continue;
            }
            let mut begin = anchor - (0..anchor).rev().take_while(repeats_at).count();
            let end = anchor + (anchor..sequence.len()).take_while(repeats_at).count() + period;
            while begin + min_count * period <= end {
                let free = is_taken[begin..end].iter().take_while(|&&is_taken| !is_taken).count();
                if free >= min_count * period {
                    let first = (begin..=begin + free % period).min_by_key(|&at| age(sequence[at])).unwrap_or(begin);
                    let whole = first..first + free / period * period;
                    is_taken[whole.clone()].fill(true);
                    found.push((whole, period));
                }
                begin += free + 1;
            }
            anchor = (end - period + 1).next_multiple_of(period);
        }
    }
    found.sort_unstable_by_key(|(segment, _)| segment.start);
    found
}

impl Loops<'_> {
    fn age(&self, symbol: u32) -> u32 {
        symbol.checked_sub(FIRST_LOOP).map_or_else(|| self.ages[symbol as usize], |at| self.by_symbol[at as usize].2)
    }

    fn fold(&mut self, mut sequence: Vec<u32>, min_count: usize) -> Vec<u32> {
        let mut band = 1;
        while min_count * band <= sequence.len() {
            let found = repeats(&sequence, band..2 * band, min_count, |symbol| self.age(symbol));
            if found.is_empty() {
                band *= 2;
            } else {
                (sequence, band) = (self.replace(&sequence, found), 1);
            }
        }
        sequence
    }

    fn replace(&mut self, sequence: &[u32], found: Vec<(Range<usize>, usize)>) -> Vec<u32> {
        let (mut shorter, mut copied) = (Vec::new(), 0);
        for (segment, period) in found {
            let key = (sequence[segment.start..][..period].to_vec(), (segment.len() / period) as u32);
            shorter.extend(&sequence[copied..segment.start]);
            shorter.push(self.symbols.get(&key).copied().unwrap_or_else(|| {
                let body = self.fold(key.0.clone(), 2);
                let symbol = FIRST_LOOP + self.by_symbol.len() as u32;
                let age = body.iter().map(|&symbol| self.age(symbol)).min().unwrap_or(0);
                self.by_symbol.push((body, key.1, age));
                self.symbols.insert(key, symbol);
                symbol
            }));
            copied = segment.end;
        }
        shorter.extend(&sequence[copied..]);
        shorter
    }

    /// Each level of loops at least doubles the length, which bounds the depth.
    fn spell(&self, sequence: &[u32], steps: &mut Vec<Step>) {
        for symbol in sequence {
            let Some((body, count, _)) = symbol.checked_sub(FIRST_LOOP).map(|at| &self.by_symbol[at as usize]) else {
                steps.push(Step::Item);
                continue;
            };
            steps.push(Step::Open(*count));
            self.spell(body, steps);
            steps.push(Step::Close);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(text: &str) -> String {
        let steps = find_loops(&text.bytes().map(u32::from).collect::<Vec<_>>(), &Vec::from_iter(0..128));
        let spell = |step: &Step| match step {
            Step::Open(count) => format!("{count}("),
            Step::Close => ")".into(),
            Step::Item => ".".into(),
        };
        steps.iter().map(spell).collect()
    }

    #[test]
    fn loops_nest_and_leave_their_remainders() {
        assert_eq!(folded(&format!("x{}aby", format!("{}d", "abc".repeat(10)).repeat(7))), ".7(10(...).)...");
        assert_eq!(folded(&"aabcc".repeat(3)), "3(2(.).2(.))");
        assert_eq!(folded(&format!("a{}b", "ab".repeat(9))), ".9(..).");
        assert_eq!(folded(&"aba".repeat(5)), "5(...)");
        assert_eq!(folded(&format!("c{}", "abc".repeat(5))), ".5(...)");
        assert_eq!(folded("abcacbabcb"), "..........");
        assert_eq!(folded(""), "");
    }
}
