//! From a job's message sizes to thresholds.
//!
//! First each protocol is forced at each size, which suggests thresholds. Then those are measured against the job's own
//! settings in a second run, so that a suggestion does not profit from the noise that made it.

use std::collections::BTreeMap;

use anyhow::Result;
use commtrace_analyzer::{report::TaggedSize, transport_in_line};
use serde::Serialize;

use super::{
    Bench,
    ucp::{FAST_COMPLETION, MULTI_SEND},
    worker::{Case, Settings},
};

pub const THRESHOLDS: [&str; 3] = ["UCX_RNDV_THRESH", "UCX_RNDV_SEND_NBR_THRESH", "UCX_ZCOPY_THRESH"];
const RENDEZVOUS: usize = 0;
const FAST_RENDEZVOUS: usize = 1;
const ZERO_COPY: usize = 2;

const MAX_SIZES: usize = 32;
/// Longer messages are measured at this length.
const MAX_BYTES: u64 = 16 << 20;
/// No smaller gain is told from noise.
const MIN_GAIN: f64 = 0.05;

#[derive(Serialize)]
pub struct Advice {
    pub schema: u32,
    pub version: String,
    pub hosts: [String; 2],
    pub transports: Vec<String>,
    pub sizes: Vec<SizeRow>,
    /// The job's messages of sizes that were not measured.
    pub unmeasured_messages: u64,
    /// The smallest size from which it is best to use each. `None` if there is none.
    pub zcopy_crossover: Option<u64>,
    pub rendezvous_crossover: Option<u64>,
    pub settings: Vec<Setting>,
    /// Of the time of all measured messages.
    pub gain: f64,
    pub gain_ns: u64,
    pub noise: f64,
    /// What limits the advice.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct SizeRow {
    pub bytes: u64,
    pub count: u64,
    pub eager_bcopy_ns: f64,
    /// `None` where the transport has no such protocol.
    pub eager_zcopy_ns: Option<f64>,
    pub rendezvous_ns: f64,
}

#[derive(Serialize)]
pub struct Setting {
    pub name: &'static str,
    /// What the job had.
    pub was: String,
    /// `None` to keep that.
    pub recommended: Option<String>,
}

/// A new value for each of the [`THRESHOLDS`] that changes.
type Change = [Option<String>; 3];

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn settings(values: &Change, was: &[String; 3]) -> Settings {
    let values = values.iter().zip(was).map(|(new, old)| new.as_ref().unwrap_or(old));
    // The default of the threshold for fast completion is a size, which UCX does not call `auto`.
    let is_given = |(name, value): &(&str, &String)| *name != THRESHOLDS[FAST_RENDEZVOUS] || *value != "auto";
    THRESHOLDS.into_iter().zip(values).filter(is_given).map(|(name, value)| (name.into(), value.clone())).collect()
}

/// `was` are the job's values of the [`THRESHOLDS`].
pub fn advise(bench: &Bench, all: &[TaggedSize], was: &[String; 3]) -> Result<Advice> {
    let mut traffic = all.to_vec();
    // By a rough guess at their time, with a microsecond for as many bytes as this.
    traffic.sort_by_key(|size| std::cmp::Reverse(size.count.saturating_mul(size.bytes.saturating_add(4096))));
    let unmeasured_messages = traffic.drain(MAX_SIZES.min(all.len())..).map(|size| size.count).sum();
    traffic.iter_mut().for_each(|size| size.bytes = size.bytes.min(MAX_BYTES));
    let mut counts = BTreeMap::<u64, u64>::new();
    traffic.iter().for_each(|size| *counts.entry(size.bytes).or_default() += size.count);

    let forced = [["inf", "inf"], ["inf", "1"], ["1", "inf"]]
        .map(|[rendezvous, zero_copy]| settings(&[Some(rendezvous.into()), None, Some(zero_copy.into())], was));
    let cases =
        counts.keys().flat_map(|&bytes| (0..3).map(move |variant| Case { variant, bytes: bytes as usize, flags: 0 }));
    let (responder, measured) = bench.measure(forced.into(), cases.collect())?;
    let has_zero_copy = ["egr/zcopy", "eager zero-copy"].iter().any(|name| measured.descriptions[1].contains(name));
    let row = |(index, (&bytes, &count))| {
        let median = |variant| quantile(measured.nanos.iter().map(|round: &Vec<f64>| round[3 * index + variant]), 0.5);
        SizeRow {
            bytes,
            count,
            eager_bcopy_ns: median(0),
            eager_zcopy_ns: has_zero_copy.then(|| median(1)),
            rendezvous_ns: median(2),
        }
    };
    let sizes: Vec<_> = (0usize..).zip(&counts).map(row).collect();

    let zcopy_crossover = crossover(&sizes, |row| Some(row.eager_bcopy_ns - row.eager_zcopy_ns?));
    let rendezvous_gain = |row: &SizeRow| {
        let is_zero_copy = zcopy_crossover.is_some_and(|from| row.bytes >= from);
        Some(row.eager_zcopy_ns.filter(|_| is_zero_copy).unwrap_or(row.eager_bcopy_ns) - row.rendezvous_ns)
    };
    let rendezvous_crossover = crossover(&sizes, rendezvous_gain);
    let fast_count =
        |bytes| traffic.iter().filter(|it| it.is_fast_completion && it.bytes == bytes).map(|it| it.count).sum();
    let fast: Vec<_> = sizes.iter().map(|&row| SizeRow { count: fast_count(row.bytes), ..row }).collect();

    // With the older tables, a send that asks for fast completion is never zero-copy.
    let is_always_copied = |row: &&SizeRow| {
        measured.descriptions[1].contains("egr/zcopy") && zcopy_crossover.is_some_and(|from| row.bytes >= from)
    };
    let always_copied: u64 = fast.iter().filter(is_always_copied).map(|row| row.count).sum();
    let fast_gain = |row: &SizeRow| {
        if is_always_copied(&row) { Some(row.eager_bcopy_ns - row.rendezvous_ns) } else { rendezvous_gain(row) }
    };

    let threshold = |crossover| threshold(crossover, sizes.last().map_or(0, |row| row.bytes));
    let mut changes: Vec<Change> = vec![Change::default()];
    if traffic.iter().any(|size| !size.is_fast_completion) || was[RENDEZVOUS] != "auto" {
        changes.push([Some(threshold(rendezvous_crossover)), None, None]);
    }
    // UCX looks at the second threshold only while the first is `auto`.
    if traffic.iter().any(|size| size.is_fast_completion) && was[RENDEZVOUS] == "auto" {
        changes.push([None, Some(threshold(crossover(&fast, fast_gain))), None]);
    }
    if has_zero_copy {
        let with_zero_copy = changes.clone().into_iter().map(|mut change| {
            change[ZERO_COPY] = Some(threshold(zcopy_crossover));
            change
        });
        changes.extend(with_zero_copy);
    }
    let verdict = compare(bench, &traffic, &changes, was)?;
    let settings = THRESHOLDS.into_iter().zip(was).zip(verdict.change);
    Ok(Advice {
        schema: 1,
        hosts: [measured.host, responder],
        transports: measured.descriptions[0].lines().filter_map(transport_in_line).map(String::from).collect(),
        version: measured.version,
        sizes,
        unmeasured_messages,
        zcopy_crossover,
        rendezvous_crossover,
        settings: settings.map(|((name, was), recommended)| Setting { name, was: was.clone(), recommended }).collect(),
        gain: verdict.gain,
        gain_ns: (verdict.gain * verdict.total_ns) as u64,
        noise: verdict.noise,
        notes: Vec::from_iter((always_copied > 0).then(|| {
            format!("{always_copied} messages ask for fast completion, so this UCX copies them whatever UCX_ZCOPY_THRESH is.")
        })),
    })
}

/// The size from which on a protocol saves the most, given what it saves on one message.
fn crossover(sizes: &[SizeRow], saves: impl Fn(&SizeRow) -> Option<f64>) -> Option<u64> {
    let (mut best, mut sum) = ((0.0, None), 0.0);
    for row in sizes.iter().rev() {
        sum += saves(row)? * row.count as f64;
        if sum > best.0 {
            best = (sum, Some(row.bytes));
        }
    }
    best.1
}

/// A size stands for those that share its leading digits, so a threshold lies below all of them or above. Nothing is
/// advised for sizes far beyond the `largest` that was measured.
fn threshold(crossover: Option<u64>, largest: u64) -> String {
    crossover.map_or((largest + largest / 4 + 1).next_power_of_two(), TaggedSize::floor).to_string()
}

#[derive(Default)]
struct Verdict {
    change: Change,
    gain: f64,
    noise: f64,
    total_ns: f64,
}

/// The first change is none. It is measured twice over, which shows how far two contexts differ by luck.
fn compare(bench: &Bench, traffic: &[TaggedSize], changes: &[Change], was: &[String; 3]) -> Result<Verdict> {
    let variants: Vec<_> = changes.iter().chain(&changes[..1]).map(|change| settings(change, was)).collect();
    let count = variants.len();
    let cases = traffic.iter().flat_map(|size| {
        let flags =
            (u32::from(size.is_fast_completion) * FAST_COMPLETION) | (u32::from(size.is_multi_send) * MULTI_SEND);
        (0..count).map(move |variant| Case { variant, bytes: size.bytes as usize, flags })
    });
    let (_, measured) = bench.measure(variants, cases.collect())?;
    let total = |round: &Vec<f64>| {
        let of = |variant| {
            traffic.iter().zip(round.chunks(count)).map(|(size, nanos)| size.count as f64 * nanos[variant]).sum()
        };
        (0..count).map(of).collect()
    };
    Ok(judge(&measured.nanos.iter().map(total).collect::<Vec<_>>(), changes))
}

/// Each round has the time of the whole traffic under each change, and then once more under none.
fn judge(rounds: &[Vec<f64>], changes: &[Change]) -> Verdict {
    let control = changes.len();
    let gain = |variant: usize, share| {
        quantile(rounds.iter().map(|round| 1.0 - round[variant] / round[0].min(round[control])), share)
    };
    let luck = quantile(rounds.iter().map(|round| (1.0 - round[control] / round[0]).abs()), 0.75);
    let noise = luck.max(MIN_GAIN);
    let total_ns = quantile(rounds.iter().map(|round| round[0]), 0.5);
    let mut verdict = Verdict { noise, total_ns, ..Verdict::default() };
    // A further setting has to earn its place too.
    for (variant, change) in changes.iter().enumerate().skip(1) {
        if gain(variant, 0.5) > verdict.gain + noise && gain(variant, 0.25) > 0.0 {
            (verdict.change, verdict.gain) = (change.clone(), gain(variant, 0.5));
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crossover_weighs_each_size_by_its_messages() {
        let row = |bytes, count, saving| SizeRow {
            bytes,
            count,
            eager_bcopy_ns: saving,
            eager_zcopy_ns: None,
            rendezvous_ns: 0.0,
        };
        let find = |rows: &[SizeRow]| crossover(rows, |row| Some(row.eager_bcopy_ns));
        assert_eq!(find(&[row(10, 1, -5.0), row(20, 1, 5.0), row(30, 1, -1.0), row(40, 1, 9.0)]), Some(20));
        assert_eq!(find(&[row(10, 1, -5.0), row(20, 1, 5.0), row(30, 6, -1.0), row(40, 1, 9.0)]), Some(40));
        assert_eq!(find(&[row(10, 1, -5.0)]), None);
    }

    #[test]
    fn a_gain_counts_only_beyond_the_difference_between_two_equal_runs() {
        let changes = [Change::default(), [Some("8192".into()), None, None]];
        let recommended = |round: [f64; 3]| judge(&vec![round.to_vec(); 9], &changes).change[0].clone();
        assert_eq!(recommended([100.0, 80.0, 101.0]).as_deref(), Some("8192"));
        assert_eq!(recommended([100.0, 97.0, 100.0]), None);
        assert_eq!(recommended([100.0, 80.0, 130.0]), None);
    }
}
