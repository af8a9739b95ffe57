//! Converts readings of a GPU's timer to the job's nanoseconds.
//!
//! The host hears of each reading of the timer a little after it was taken. So the offset is the least difference seen,
//! which is allowed to creep up as the two clocks drift apart.

use serde::{Deserialize, Serialize};

use crate::job::{Nanos, Span};

/// One part in this many, which is more than two crystals differ by.
const DRIFT: i64 = 10_000;
/// After so many readings, one has been prompt.
const SETTLED_READINGS: u32 = 32;
const SETTLED_RISE_NS: i128 = 2000;
/// Far more than a timer's resolution, and than the host's cores disagree.
const SLACK_NS: u64 = 200_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DeviceClock {
    /// The offset, and when it was found.
    known: Option<(i128, Nanos)>,
    readings: u32,
    /// The last reading raised the offset, as a late one after a pause does.
    is_in_doubt: bool,
}

impl DeviceClock {
    pub(crate) fn observe(&mut self, timer: u64, seen: Nanos) {
        let offset = i128::from(seen.0) - i128::from(timer);
        self.readings = self.readings.saturating_add(1);
        match self.known {
            Some((known, since)) if offset > known + i128::from(seen.since(since) as i64 / DRIFT) => {}
            _ => {
                self.is_in_doubt = self.known.is_some_and(|(known, _)| offset > known + SETTLED_RISE_NS);
                self.known = Some((offset, seen));
            }
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.readings >= SETTLED_READINGS && !self.is_in_doubt
    }

    /// Whether the reading was taken before `time`, however the clocks have drifted.
    pub(crate) fn is_before(&self, timer: u64, time: Nanos) -> bool {
        self.known.is_some_and(|(offset, since)| {
            let doubt_ns = time.0.abs_diff(since.0) / DRIFT as u64 + SLACK_NS;
            i128::from(timer) + offset + i128::from(doubt_ns) < i128::from(time.0)
        })
    }

    /// Both ends move alike, so a duration is the device's own. Work cannot begin before `earliest`.
    pub(crate) fn span(&mut self, [begin, end]: [u64; 2], earliest: Nanos) -> Span {
        let (offset, _) = self.known.get_or_insert((i128::MIN, earliest));
        *offset = (*offset).max(i128::from(earliest.0) - i128::from(begin));
        let time = |timer: u64| Nanos((i128::from(timer) + *offset).min(Nanos::LIMIT.into()) as i64);
        Span { begin: time(begin), end: time(end.max(begin)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_drifting_timer_through_late_readings() {
        for ppm in [-50, 50] {
            let (mut clock, mut random) = (DeviceClock::default(), fastrand::Rng::with_seed(1));
            let timer = |host: i64| (1_790_000_000_000_000_000 + host + host / 1_000_000 * ppm) as u64;
            for step in 0..10_000 {
                let host = step * 1_000_000;
                clock.observe(timer(host), Nanos(host + if step % 3 == 0 { 1000 } else { random.i64(1000..900_000) }));
                let span = clock.span([timer(host), timer(host) + 777], Nanos(0));
                assert!(
                    (-500..1500).contains(&(span.begin.0 - host)) && span.end.since(span.begin) == 777,
                    "{step} {span:?}"
                );
            }
        }
    }
}
