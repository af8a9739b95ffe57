//! Codes the times of a chunk. Those of one kind, such as the durations of the calls at one site, are mostly alike in their
//! length and their first bits.
//!
//! Many cycle counters move in steps: AMD's by one period of a 100 MHz clock. A time is then a number of steps, and a remainder
//! that follows from the remainders before it.

use super::coder::{Coder, Odds, Reader, Writer};
use crate::Malformed;

/// Steps are in quarters of a tick. This one stands for a counter that has none.
const NO_STEP: u8 = 4;
const TIMES_TRIED: usize = 256;
const LENGTH_BITS: u32 = 6;
const MODELLED_BITS: u32 = 3;
/// Longer numbers are rare, and share their odds.
const MAX_LENGTH: usize = 23;
/// Further kinds share their odds with earlier ones.
const MAX_KINDS: u32 = 1024;
/// In quarters of a tick.
const MAX_PHASE: i64 = 7;

pub(super) struct Time {
    pub kind: u32,
    pub ticks: u64,
}

#[derive(Clone)]
struct NumberModel {
    lengths: [Odds; 1 << LENGTH_BITS],
    first_bits: [[Odds; 1 << MODELLED_BITS]; MAX_LENGTH + 1],
}

impl NumberModel {
    const NEW: Self = Self { lengths: [Odds::EVEN; _], first_bits: [[Odds::EVEN; _]; _] };

    /// A number's top bit is lost.
    #[inline(always)]
    fn code(&mut self, coder: &mut impl Coder, number: u64) -> u64 {
        let length = coder.tree(&mut self.lengths, LENGTH_BITS, (u64::BITS - number.leading_zeros()).into()) as u32;
        let Some(rest) = length.checked_sub(1) else { return 0 };
        let (modelled, random) = (rest.min(MODELLED_BITS), rest.saturating_sub(MODELLED_BITS));
        let first = coder.tree(&mut self.first_bits[(length as usize).min(MAX_LENGTH)], modelled, number >> random);
        1 << rest | first << random | coder.random(random, number)
    }
}

struct TimeModel {
    step: u64,
    kinds: Vec<NumberModel>,
    /// How far the ticks so far are ahead of their steps.
    phase: i64,
    /// Whether a remainder is 0, and else whether it is 1: by the phase, and by the fraction of a tick that the steps leave.
    remainders: [[[Odds; 2]; 4]; 2 * MAX_PHASE as usize + 1],
    other_remainders: NumberModel,
}

fn steps_in(ticks: u64, step: u64) -> u64 {
    ticks.wrapping_mul(4).wrapping_add(step / 2) / step
}

/// The longest of which nearly all times are a multiple, to within a tick.
fn step_of(times: &[Time]) -> u8 {
    let tried = || times.iter().map(|it| it.ticks).filter(|&ticks| ticks > 0).take(TIMES_TRIED);
    let fits = |&step: &u8| {
        let is_off = |&ticks: &u64| steps_in(ticks, step.into()).wrapping_mul(step.into()).abs_diff(ticks << 2) >= 4;
        tried().filter(is_off).nth(tried().count() / 10).is_none()
    };
    (2 * NO_STEP..=u8::MAX).rev().find(fits).unwrap_or(NO_STEP)
}

impl TimeModel {
    fn new(step: u8) -> Self {
        let (remainders, other_remainders) = ([[[Odds::EVEN; _]; _]; _], NumberModel::NEW);
        Self { step: step.into(), kinds: Vec::new(), phase: 0, remainders, other_remainders }
    }

    #[inline(always)]
    fn code(&mut self, coder: &mut impl Coder, Time { kind, ticks }: &Time) -> u64 {
        let kind = (kind % MAX_KINDS) as usize;
        if kind >= self.kinds.len() {
            self.kinds.resize(kind + 1, NumberModel::NEW);
        }
        if self.step == NO_STEP.into() {
            return self.kinds[kind].code(coder, *ticks);
        }
        let quarters = self.kinds[kind].code(coder, steps_in(*ticks, self.step)).wrapping_mul(self.step);
        let (whole, fraction) = (quarters / 4, quarters % 4);
        let [is_zero, is_one] = &mut self.remainders[(self.phase + MAX_PHASE) as usize][fraction as usize];
        let remainder = match ticks.wrapping_sub(whole) as i64 {
            remainder if coder.learning(is_zero, remainder == 0) => 0,
            remainder if coder.learning(is_one, remainder == 1) => 1,
            remainder => {
                let zigzag = self.other_remainders.code(coder, (remainder << 1 ^ remainder >> 63) as u64);
                (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
            }
        };
        self.phase = (self.phase + 4 * remainder.clamp(-4, 4) - fraction as i64).clamp(-MAX_PHASE, MAX_PHASE);
        whole.wrapping_add_signed(remainder)
    }
}

pub(super) fn write(times: &[Time]) -> Vec<u8> {
    let step = step_of(times);
    let (mut model, mut writer) = (TimeModel::new(step), Writer::after(vec![step]));
    times.iter().for_each(|time| _ = model.code(&mut writer, time));
    writer.finish()
}

pub(super) struct TimeReader<'a>(TimeModel, Reader<'a>);

impl<'a> TimeReader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (&step, rest) = bytes.split_first().filter(|(step, _)| **step >= NO_STEP).ok_or(Malformed)?;
        Ok(Self(TimeModel::new(step), Reader::new(rest).ok_or(Malformed)?))
    }

    #[inline]
    pub(super) fn next(&mut self, kind: u32) -> u64 {
        self.0.code(&mut self.1, &Time { kind, ticks: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_moves_in_steps_takes_only_the_bits_of_the_steps() {
        // Each time has 16 to 31 steps of 24.5 ticks, which is four bits of news.
        let steps = (0..10_000u64).scan(0, |sum, number| {
            *sum += 16 + (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60);
            Some(*sum * 49 / 2)
        });
        let times = Vec::from_iter(Vec::from_iter(steps).windows(2).map(|it| Time { kind: 1, ticks: it[1] - it[0] }));
        let bytes = write(&times);
        assert!(bytes[0] == 98 && bytes.len() * 8 < times.len() * 43 / 10, "{} bytes, step {}", bytes.len(), bytes[0]);
        let mut reader = TimeReader::new(&bytes).unwrap();
        assert!(times.iter().all(|time| reader.next(1) == time.ticks));
    }
}
