//! For an edge between two nodes in loops, says compactly which iterations of the one precede which of the other.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub count: u64,
    /// Empty where they are too irregular to be worth keeping.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<Pairs>,
}

/// A pair of runs, counted from 0, which each step repeats along with what the steps before it made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairs {
    pub from: u32,
    pub to: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub count: u32,
    pub from: i64,
    pub to: i64,
}

impl Pairing {
    pub fn of(pairs: &[[u32; 2]]) -> Self {
        let mut merged = merge(pairs.iter().map(|&[from, to]| Pairs { from, to, steps: Vec::new() }));
        loop {
            let before = merged.len();
            merged = merge(merged.into_iter());
            if merged.len() == before {
                return Self { count: pairs.len() as u64, pairs: merged };
            }
        }
    }
}

/// Joins neighbours that are alike and evenly spaced.
fn merge(all: impl Iterator<Item = Pairs>) -> Vec<Pairs> {
    let (mut all, mut merged) = (all.peekable(), Vec::new());
    while let Some(mut first) = all.next() {
        let offset =
            |other: &Pairs| [i64::from(other.from) - i64::from(first.from), i64::from(other.to) - i64::from(first.to)];
        if let Some(second) = all.next_if(|second| second.steps == first.steps) {
            let ([from, to], mut count) = (offset(&second), 2);
            while all.next_if(|next| next.steps == first.steps && offset(next) == [from * count, to * count]).is_some()
            {
                count += 1;
            }
            first.steps.push(Step { count: count as u32, from, to });
        }
        merged.push(first);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_that_an_inner_loop_carries_is_one_entry() {
        let pairs: Vec<_> = (0..1000).filter(|run| run % 10 != 9).map(|run| [run, run + 1]).collect();
        let steps = vec![Step { count: 9, from: 1, to: 1 }, Step { count: 100, from: 10, to: 10 }];
        assert_eq!(Pairing::of(&pairs), Pairing { count: 900, pairs: vec![Pairs { from: 0, to: 1, steps }] });
    }
}
