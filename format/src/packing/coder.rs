//! A binary arithmetic coder. Writing and reading have one interface, so that a model is written down only once.

/// The estimate follows the last so many bits.
const MEMORY: u16 = 126;

/// How likely a bit is to be set, in 65,536ths, and how many bits that estimate rests on.
#[derive(Clone, Copy)]
pub(super) struct Odds {
    of_one: u16,
    seen: u16,
}

impl Odds {
    pub(super) const EVEN: Self = Self { of_one: 1 << 15, seen: 0 };

    #[inline(always)]
    fn learn(&mut self, bit: bool) {
        /// The reciprocal of the number of bits seen plus two, so that the first few count much.
        static RATES: [i32; MEMORY as usize + 1] = {
            let (mut rates, mut seen) = ([0; _], 0);
            while seen < rates.len() {
                (rates[seen], seen) = ((1 << 15) / (seen as i32 + 2), seen + 1);
            }
            rates
        };
        let (of_one, target) = (i32::from(self.of_one), if bit { 0xffff } else { 1 });
        self.of_one = (of_one + (target - of_one) * RATES[usize::from(self.seen)] / (1 << 15)) as u16;
        self.seen = (self.seen + 1).min(MEMORY);
    }
}

/// The codes that are still possible.
#[derive(Clone, Copy)]
struct Interval {
    low: u32,
    high: u32,
}

impl Interval {
    const ALL: Self = Self { low: 0, high: u32::MAX };

    /// `is_set` is given the last code that stands for a set bit. `shift` is given each byte that is then certain.
    #[inline(always)]
    fn narrow(&mut self, of_one: u16, is_set: impl FnOnce(u32) -> bool, mut shift: impl FnMut(u8)) -> bool {
        let middle = self.low + ((u64::from(self.high - self.low) * u64::from(of_one)) >> 16) as u32;
        let bit = is_set(middle);
        *self = if bit { Self { high: middle, ..*self } } else { Self { low: middle + 1, ..*self } };
        while (self.low ^ self.high) >> 24 == 0 {
            shift((self.low >> 24) as u8);
            *self = Self { low: self.low << 8, high: self.high << 8 | 0xff };
        }
        bit
    }
}

pub(super) trait Coder {
    /// A writer writes `bit` and gives it back. A reader ignores it, and gives the one that it reads.
    fn code(&mut self, of_one: u16, bit: bool) -> bool;

    #[inline(always)]
    fn learning(&mut self, odds: &mut Odds, bit: bool) -> bool {
        let bit = self.code(odds.of_one, bit);
        odds.learn(bit);
        bit
    }

    /// The low `count` bits of a number, from the highest, each with odds that depend on those before it.
    #[inline(always)]
    fn tree(&mut self, odds: &mut [Odds], count: u32, number: u64) -> u64 {
        let step =
            |node: usize, shift| 2 * node + usize::from(self.learning(&mut odds[node], number >> shift & 1 == 1));
        (0..count).rev().fold(1, step) as u64 - (1 << count)
    }

    /// The same, for bits that cannot be foreseen.
    #[inline(always)]
    fn random(&mut self, count: u32, number: u64) -> u64 {
        (0..count).rev().fold(0, |read, shift| 2 * read + u64::from(self.code(1 << 15, number >> shift & 1 == 1)))
    }
}

pub(super) struct Writer(Interval, Vec<u8>);

impl Writer {
    pub(super) fn after(bytes: Vec<u8>) -> Self {
        Self(Interval::ALL, bytes)
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.1.extend(self.0.low.to_be_bytes());
        self.1
    }
}

impl Coder for Writer {
    #[inline(always)]
    fn code(&mut self, of_one: u16, bit: bool) -> bool {
        self.0.narrow(of_one, |_| bit, |byte| self.1.push(byte))
    }
}

pub(super) struct Reader<'a> {
    interval: Interval,
    code: u32,
    rest: std::slice::Iter<'a, u8>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let (first, rest) = bytes.split_first_chunk()?;
        Some(Self { interval: Interval::ALL, code: u32::from_be_bytes(*first), rest: rest.iter() })
    }
}

impl Coder for Reader<'_> {
    #[inline(always)]
    fn code(&mut self, of_one: u16, _: bool) -> bool {
        let code = self.code;
        let shift = |_| self.code = self.code << 8 | u32::from(self.rest.next().copied().unwrap_or(0));
        self.interval.narrow(of_one, |middle| code <= middle, shift)
    }
}
