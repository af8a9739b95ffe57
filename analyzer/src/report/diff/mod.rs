//! What changed between two runs, or between two sets of runs. These types are the JSON of `commtrace diff`, which `docs/diff.md` describes.

mod noise;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;
use serde::Serialize;

use noise::noise;

use super::{CallPath, Frame, Report, SizeClass, Steps, callers::Callers, rows::Cost, slowness::Split};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub a: Run,
    pub b: Run,
    /// Of the active time, as a fraction of A's. `None` if A has none.
    pub change: Option<f64>,
    /// The largest such fraction that the variation between runs explains. `None` unless each side has several.
    pub noise: Option<f64>,
    /// `None` unless every run has steps.
    pub steps: Option<StepChange>,
    /// Whether the lists are of as many steps as A's first run has.
    pub per_step: bool,
    pub settings: Vec<Setting>,
    pub functions: Vec<Change<Function, Cost>>,
    pub sites: Vec<Change<Site, Cost>>,
    pub paths: Vec<Change<Path, Cost>>,
    pub sizes: Vec<Change<Size, Traffic>>,
    pub ranks: Vec<Change<RankNumber, Split>>,
    pub root_causes: Vec<Change<Cause, Charge>>,
    pub notes: Vec<String>,
}

/// The times are means over its runs, and the rest is the first run's.
#[derive(Debug, Serialize)]
pub struct Run {
    pub runs: usize,
    pub program: String,
    pub ranks: u32,
    pub complete: bool,
    pub duration_ns: u64,
    pub active_ns: u64,
    pub waiting_ns: u64,
    pub verdict: String,
}

#[derive(Debug, Serialize)]
pub struct StepChange {
    pub a: StepTimes,
    pub b: StepTimes,
    /// These two are as for the active time, of the mean step.
    pub change: f64,
    pub noise: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct StepTimes {
    pub count: u64,
    pub mean_ns: u64,
    pub median_ns: u64,
}

/// What one run lacks is zero there.
#[derive(Debug, Serialize)]
pub struct Change<K, V> {
    #[serde(flatten)]
    pub key: K,
    pub a: V,
    pub b: V,
    /// B less A, in what the list is sorted by.
    pub change: i64,
    /// Whether the variation between runs explains that. `None` unless each side has several.
    pub is_noise: Option<bool>,
}

/// Each side's values, in order.
#[derive(Debug, Serialize)]
pub struct Setting {
    pub name: String,
    pub a: BTreeSet<String>,
    pub b: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Function {
    pub name: String,
    pub layer: &'static str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Site {
    pub site: String,
    pub function: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Path {
    pub site: String,
    pub function: String,
    pub path: CallPath,
    /// As in the report, among the paths of both sides.
    pub caller: Option<Frame>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size {
    pub layer: &'static str,
    pub min_bytes: u64,
    pub max_bytes: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RankNumber {
    pub rank: u32,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    pub rank: u32,
    pub site: String,
    pub function: String,
    pub inside_call: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Charge {
    pub cost_ns: u64,
}

/// A row's values, of which the first is what its list is sorted by.
trait Values<const N: usize>: Copy + PartialEq {
    fn to_array(self) -> [u64; N];
    fn from_array(values: [u64; N]) -> Self;
}

macro_rules! values {
    ($($type:ident[$count:literal] { $($field:ident),+ })*) => {$(
        impl Values<$count> for $type {
            fn to_array(self) -> [u64; $count] {
                [$(self.$field),+]
            }

            fn from_array([$($field),+]: [u64; $count]) -> Self {
                Self { $($field),+ }
            }
        }
    )*};
}

values! {
    Cost[5] { time_ns, waiting_ns, calls, bytes, errors }
    Traffic[2] { bytes, count }
    Split[3] { computing_ns, transfer_ns, waiting_ns }
    Charge[1] { cost_ns }
}

/// Each has at least one run.
type Sides<'a> = [&'a [Report]; 2];

fn mean(values: impl ExactSizeIterator<Item = u64>) -> u64 {
    let count = values.len() as u128;
    (values.map(u128::from).sum::<u128>() / count) as u64
}

/// The rows that differ: first those that are no noise, and the largest change first. A run's rows of one key add up.
fn changes<'a, K: Ord, V: Values<N>, const N: usize, I: Iterator<Item = (K, V)>>(
    sides: Sides<'a>,
    per_step: bool,
    rows_of: impl Fn(&'a Report) -> I,
) -> Vec<Change<K, V>> {
    let mut rows = BTreeMap::new();
    for (side, runs) in sides.into_iter().enumerate() {
        for (run, (key, values)) in runs.iter().enumerate().flat_map(|(run, it)| rows_of(it).map(move |row| (run, row)))
        {
            let sums = &mut rows.entry(key).or_insert_with(|| sides.map(|runs| vec![[0u64; N]; runs.len()]))[side][run];
            let [wanted, own] =
                [&sides[0][0], &runs[run]].map(|it| it.steps.as_ref().filter(|_| per_step).map_or(1, |it| it.count));
            let scaled =
                |value: u64| (u128::from(value) * u128::from(wanted) / u128::from(own)).try_into().unwrap_or(u64::MAX);
            sums.iter_mut().zip(values.to_array()).for_each(|(sum, more)| *sum = sum.saturating_add(scaled(more)));
        }
    }
    let change = |(key, runs): (K, [Vec<[u64; N]>; 2])| {
        let [a, b]: [[u64; N]; 2] =
            runs.each_ref().map(|runs| std::array::from_fn(|index| mean(runs.iter().map(|it| it[index]))));
        let [from, to] = [a[0], b[0]].map(|value| i64::try_from(value).unwrap_or(i64::MAX));
        let firsts = runs.map(|runs| Vec::from_iter(runs.iter().map(|it| it[0])));
        let is_noise = noise([&firsts[0], &firsts[1]]).map(|noise| from.abs_diff(to) as f64 <= noise);
        (a != b).then(|| Change { key, a: V::from_array(a), b: V::from_array(b), change: to - from, is_noise })
    };
    rows.into_iter()
        .filter_map(change)
        .sorted_by_key(|row| (row.is_noise, Reverse(row.change.unsigned_abs())))
        .collect()
}

fn settings_of(report: &Report) -> BTreeMap<String, String> {
    let versions = report.libraries.iter().map(|it| (format!("{} version", it.layer), it.version.clone()));
    let job = [
        ("ranks", report.ranks.to_string()),
        ("hosts", report.hosts.len().to_string()),
        ("runtime", report.runtime.clone()),
    ];
    let variables = report.libraries.iter().flat_map(|it| &it.settings).chain(&report.settings).cloned();
    job.into_iter().map(|(name, value)| (name.into(), value)).chain(versions).chain(variables).collect()
}

/// Those whose values differ between the sides, unless they differ between the runs of each side too, as a job's id does.
fn settings(sides: Sides) -> Vec<Setting> {
    let sides = sides.map(|runs| Vec::from_iter(runs.iter().map(settings_of)));
    let setting = |name: &String| {
        let value = |run: &BTreeMap<_, String>| run.get(name).cloned().unwrap_or_else(|| "unset".into());
        let [a, b] = sides.each_ref().map(|runs| BTreeSet::from_iter(runs.iter().map(value)));
        (a != b && a.len().min(b.len()) == 1).then(|| Setting { name: name.clone(), a, b })
    };
    BTreeSet::from_iter(sides.iter().flatten().flat_map(BTreeMap::keys)).into_iter().filter_map(setting).collect()
}

/// `A`, or `A2` for the second of several runs, with that run.
pub fn named_runs<'a>([a, b]: Sides<'a>) -> impl Iterator<Item = (String, &'a Report)> {
    [("A", a), ("B", b)].into_iter().flat_map(|(side, runs)| {
        runs.iter()
            .zip(1..)
            .map(move |(run, number)| (if runs.len() == 1 { side.into() } else { format!("{side}{number}") }, run))
    })
}

fn notes(sides: Sides) -> Vec<String> {
    let partial = named_runs(sides).filter(|(_, report)| !report.complete);
    let mut notes: Vec<_> =
        partial.map(|(name, _)| format!("The trace of {name} is incomplete; its report says how.")).collect();
    for (name, report) in named_runs(sides).filter(|(_, report)| report.attempts.len() > 1) {
        notes.push(format!("{name} is attempt {} of {}.", report.attempt, report.attempts.len()));
    }
    if let Some((first, a)) = named_runs(sides).next() {
        if let Some((name, b)) = named_runs(sides).find(|(_, b)| a.ranks != b.ranks) {
            notes.push(format!(
                "{first} has {} ranks and {name} has {}; times are summed over ranks.",
                a.ranks, b.ranks
            ));
        }
        let other = named_runs(sides).find(|(_, b)| a.program != b.program);
        notes.extend(other.map(|(name, b)| format!("{first} ran {} and {name} ran {}.", a.program, b.program)));
    }
    notes
}

impl Run {
    fn of(runs: &[Report]) -> Self {
        let mean_of = |field: fn(&Report) -> u64| mean(runs.iter().map(field));
        Self {
            runs: runs.len(),
            program: runs[0].program.clone(),
            ranks: runs[0].ranks,
            complete: runs.iter().all(|run| run.complete),
            duration_ns: mean_of(|run| run.duration_ns),
            active_ns: mean_of(|run| run.active_ns),
            waiting_ns: mean_of(|run| run.waiting_ns),
            verdict: runs[0].verdict.clone(),
        }
    }
}

impl StepChange {
    fn between(sides: Sides) -> Option<Self> {
        let [a, b] = sides.map(|runs| Option::<Vec<_>>::from_iter(runs.iter().map(|it| it.steps.as_ref())));
        let sides = [a?, b?];
        let means = sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|it| it.mean_ns)));
        let [a, b] = sides.map(|runs| {
            let mean_of = |field: fn(&&Steps) -> u64| mean(runs.iter().map(field));
            StepTimes {
                count: mean_of(|it| it.count),
                mean_ns: mean_of(|it| it.mean_ns),
                median_ns: mean_of(|it| it.median_ns),
            }
        });
        let of_a = |time_ns: f64| time_ns / a.mean_ns.max(1) as f64;
        let (change, noise) = (of_a(b.mean_ns as f64 - a.mean_ns as f64), noise([&means[0], &means[1]]).map(of_a));
        Some(Self { a, b, change, noise })
    }
}

impl Diff {
    /// `per_step` holds only if every run has steps.
    pub fn between(sides: Sides, per_step: bool) -> Self {
        let steps = StepChange::between(sides);
        let per_step = per_step && steps.is_some();
        let [a, b] = sides.map(Run::of);
        let active = sides.map(|runs| Vec::from_iter(runs.iter().map(|run| run.active_ns)));
        let of_a = |time_ns: f64| (a.active_ns > 0).then(|| time_ns / a.active_ns as f64);
        let callers = Callers::of(
            sides.into_iter().flatten().flat_map(|it| &it.paths).map(|row| (row.function.clone(), row.path.clone())),
        );
        Self {
            schema: 1,
            change: of_a(b.active_ns as f64 - a.active_ns as f64),
            noise: noise([&active[0], &active[1]]).and_then(of_a),
            steps,
            per_step,
            settings: settings(sides),
            functions: changes(sides, per_step, |report| {
                let own = report.functions.iter().filter(|row| !row.is_lifecycle && row.own.calls > 0);
                own.map(|row| (Function { name: row.name.clone(), layer: row.layer }, row.own))
            }),
            sites: changes(sides, per_step, |report| {
                let own = report.sites.iter().filter(|row| !row.is_lifecycle);
                own.map(|row| (Site { site: row.site.clone(), function: row.function.clone() }, row.cost))
            }),
            paths: changes(sides, per_step, |report| {
                report.paths.iter().filter(|row| !row.is_lifecycle).map(|row| {
                    let (site, function, caller) =
                        (row.site.clone(), row.function.clone(), callers.find(&row.function, &row.path));
                    (Path { site, function, path: row.path.clone(), caller }, row.cost)
                })
            }),
            sizes: changes(sides, per_step, |report| {
                let classes =
                    report.messages.iter().flat_map(|(&layer, it)| it.sizes.iter().map(move |class| (layer, class)));
                classes.map(|(layer, &SizeClass { min_bytes, max_bytes, count, bytes })| {
                    (Size { layer, min_bytes, max_bytes }, Traffic { count, bytes })
                })
            }),
            ranks: changes(sides, per_step, |report| {
                report.per_rank.iter().map(|row| (RankNumber { rank: row.rank }, row.split))
            }),
            root_causes: changes(sides, per_step, |report| {
                report.root_causes.iter().map(|it| {
                    let (site, function) = (it.site.clone(), it.function.clone());
                    (
                        Cause { rank: it.rank, site, function, inside_call: it.inside_call },
                        Charge { cost_ns: it.cost_ns },
                    )
                })
            }),
            notes: notes(sides),
            a,
            b,
        }
    }

    /// Of the mean step or of the whole run, unless the variation between runs explains it.
    pub fn clear_change(&self) -> Option<f64> {
        let of_steps = self.steps.as_ref().filter(|_| self.per_step).map(|it| (Some(it.change), it.noise));
        let (change, noise) = of_steps.unwrap_or((self.change, self.noise));
        change.filter(|change| noise.is_none_or(|noise| change.abs() > noise))
    }
}
