//! One picture of the time view, with a summary of what it shows.

use std::{cmp::Reverse, ops::Range};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Stream, TimeIndex,
    blocks::{self, Item},
    sums::{RankSums, overlap_ns},
};
use crate::{
    error::Error,
    job::{Job, Nanos, Span, Window, excerpt},
    report::Split,
    units::short_site,
};

const MAX_COLUMNS: usize = 1024;
const MAX_ROWS: usize = 256;
/// So many items are read in any case, and so many where the grid would be too coarse.
const MAX_ITEMS: [u64; 2] = [1 << 20, 1 << 22];
/// Single calls are shown of so many ranks, if none has more than so many.
const MAX_RANKS_OF_CALLS: usize = 64;
const MAX_CALLS_OF_RANK: usize = 500;
const MAX_LISTED: usize = 5;
/// A cell is a letter, from this on.
const LEVELS: (u8, f32) = (b'#', 50.0);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    #[default]
    Waiting,
    Delay,
    Computing,
}

pub struct View {
    pub window: Window,
    pub ranks: Range<u32>,
    pub is_by_steps: bool,
    pub measure: Measure,
    pub columns: usize,
}

#[derive(Serialize)]
pub struct Frame {
    /// All times in it count from this one.
    begin_ns: u64,
    length_ns: u64,
    is_by_steps: bool,
    has_steps: bool,
    measure: Measure,
    columns: Vec<Column>,
    /// Each with its first and its last rank, and a letter for each column: the highest value among its ranks.
    rows: Vec<([u32; 2], String)>,
    /// What the highest letter stands for: a share of the time, or for delays a cost.
    most: f32,
    calls: Option<Calls>,
    summary: Selection,
}

#[derive(Clone, Default, Serialize)]
struct Column {
    begin_ns: u64,
    end_ns: u64,
    steps: Option<ColumnSteps>,
}

#[derive(Clone, Copy, Serialize)]
struct ColumnSteps {
    first: u64,
    count: u64,
    sum_ns: u64,
    slowest: u64,
    slowest_ns: u64,
}

/// Each item has its row, its begin and its end.
#[derive(Default, Serialize)]
struct Calls {
    /// With the place.
    calls: Vec<[i64; 4]>,
    /// With the rank that was waited for.
    waits: Vec<[i64; 4]>,
    /// With the sender and the bytes.
    messages: Vec<[i64; 5]>,
    /// Each with its site and its function.
    places: FxHashMap<u64, (String, String)>,
}

#[derive(Serialize)]
struct Selection {
    /// Over its ranks.
    split: Split,
    /// Each with its delay cost.
    late_ranks: Vec<(u32, u64)>,
    /// `None` for a selection that is too large.
    sites: Option<Vec<Site>>,
}

#[derive(Serialize)]
struct Site {
    site: String,
    function: String,
    time_ns: u64,
    waiting_ns: u64,
    cost_ns: u64,
}

impl Column {
    fn add(&mut self, step: &Item) {
        let new = ColumnSteps { first: step.subject, count: 0, sum_ns: 0, slowest: step.subject, slowest_ns: 0 };
        let (steps, time_ns) = (self.steps.get_or_insert(new), step.span.length());
        (steps.count, steps.sum_ns) = (steps.count + 1, steps.sum_ns + time_ns);
        if time_ns > steps.slowest_ns {
            (steps.slowest, steps.slowest_ns) = (step.subject, time_ns);
        }
    }
}

impl TimeIndex {
    fn columns_of_time(&self, window: Span, count: usize) -> Result<Vec<Column>, Error> {
        let (length, count) = (u128::from(window.length()), count.min(window.length() as usize).max(1));
        let edge = |column: usize| (length * column as u128 / count as u128) as u64;
        let mut columns =
            Vec::from_iter((0..count).map(|it| Column { begin_ns: edge(it), end_ns: edge(it + 1), steps: None }));
        blocks::read(&self.file, &self.contents.steps, window, |step| {
            let [begin, end] = [step.span.begin, step.span.end].map(|it| it.since(window.begin));
            let first = columns.partition_point(|it| it.end_ns <= begin);
            columns[first..].iter_mut().take_while(|it| it.begin_ns < end).for_each(|it| it.add(&step));
        })?;
        Ok(columns)
    }

    /// Each has as many steps. None if the window has too few to tell apart.
    fn columns_of_steps(&self, window: Span, most: usize) -> Result<Vec<Column>, Error> {
        let (mut count, mut columns) = (0u64, Vec::<Column>::new());
        blocks::read(&self.file, &self.contents.steps, window, |_| count += 1)?;
        blocks::read(&self.file, &self.contents.steps, window, |step| {
            let [begin_ns, end_ns] = [step.span.begin, step.span.end].map(|it| it.min(window.end).since(window.begin));
            if columns.last().and_then(|it| it.steps).is_none_or(|it| it.count == count.div_ceil(most as u64)) {
                columns.push(Column { begin_ns, end_ns, steps: None });
            }
            columns.last_mut().into_iter().for_each(|column| {
                column.end_ns = end_ns;
                column.add(&step);
            });
        })?;
        columns.retain(|_| count > 3);
        Ok(columns)
    }

    fn items_in(&self, members: Range<usize>, window: Span) -> u64 {
        let all = self.contents.ranks[members].iter().flat_map(|it| &it.blocks[..3]);
        all.flat_map(|it| blocks::overlapping(it, window)).map(|it| u64::from(it.count)).sum()
    }

    /// `None` if they are too many.
    fn calls(&self, members: Range<usize>, window: Span) -> Result<Option<Calls>, Error> {
        let mut all = Calls::default();
        for (rank, row) in self.contents.ranks[members].iter().zip(0..) {
            let times = |item: &Item| [item.span.begin, item.span.end].map(|it| it.0 - window.begin.0);
            let read = |stream: Stream, show: &mut dyn FnMut([i64; 2], Item)| {
                blocks::read(&self.file, &rank.blocks[stream as usize], window, |item| show(times(&item), item))
            };
            let before = all.calls.len();
            read(Stream::Calls, &mut |[begin, end], it| all.calls.push([row, begin, end, it.subject as i64]))?;
            if all.calls.len() - before > MAX_CALLS_OF_RANK {
                return Ok(None);
            }
            read(Stream::Waits, &mut |[begin, end], it| all.waits.push([row, begin, end, (it.detail >> 1) as i64]))?;
            read(Stream::Messages, &mut |[begin, end], it| {
                all.messages.push([row, begin, end, it.subject as i64, it.detail as i64])
            })?;
        }
        all.places = all.calls.iter().map(|it| it[3] as u64).unique().map(|it| (it, self.place(it))).collect();
        Ok(Some(all))
    }

    fn place(&self, number: u64) -> (String, String) {
        let (site, function) = self.contents.places.get(number as usize).cloned().unwrap_or_default();
        (short_site(&site), function)
    }

    fn sites(&self, sums: &[RankSums]) -> Vec<Site> {
        let mut by_site = FxHashMap::<_, [u64; 3]>::default();
        let by_place = sums.iter().flat_map(|it| &it.places_ns).into_group_map();
        for (&place, times) in by_place {
            let known = by_site.entry(self.place(place)).or_default();
            times.into_iter().for_each(|more| known.iter_mut().zip(more).for_each(|(sum, more)| *sum += more));
        }
        let costliest = by_site
            .into_iter()
            .sorted_by_key(|(names, it)| (Reverse(it[0].max(it[2])), names.clone()))
            .take(MAX_LISTED);
        costliest
            .map(|((site, function), [time_ns, waiting_ns, cost_ns])| Site {
                site,
                function,
                time_ns,
                waiting_ns,
                cost_ns,
            })
            .collect()
    }

    pub fn frame(&self, job: &Job, view: &View) -> Result<Frame, Error> {
        let (_, window) = excerpt(job, &|rank| view.ranks.contains(&rank), view.window)?;
        let (ranks, wanted) = (&self.contents.ranks, view.columns.clamp(1, MAX_COLUMNS));
        let members = ranks.partition_point(|it| it.rank < view.ranks.start)
            ..ranks.partition_point(|it| it.rank < view.ranks.end);
        let is_coarse = window.length() / self.contents.bin_ns < wanted as u64 / 2;
        let has_items =
            self.contents.has_items && self.items_in(members.clone(), window) <= MAX_ITEMS[usize::from(is_coarse)];
        let has_calls = has_items && members.len() <= MAX_RANKS_OF_CALLS;
        let mut columns = if view.is_by_steps { self.columns_of_steps(window, wanted)? } else { Vec::new() };
        let is_by_steps = !columns.is_empty();
        let calls = if has_calls && !is_by_steps { self.calls(members.clone(), window)? } else { None };
        if !is_by_steps {
            columns = self.columns_of_time(window, wanted)?;
        }
        let spans = Vec::from_iter(
            columns.iter().map(|it| Span { begin: window.begin.plus(it.begin_ns), end: window.begin.plus(it.end_ns) }),
        );
        let shown = Span { begin: spans[0].begin, end: spans[spans.len() - 1].end };
        let sums_of = |member| {
            if has_items {
                self.sums_from_items(member, &spans, shown)
            } else {
                Ok(self.sums_from_grid(member, &spans))
            }
        };
        let sums = members.clone().into_par_iter().map(sums_of).collect::<Result<Vec<_>, _>>()?;

        let value = |member: usize, sums: &RankSums, column: usize| {
            let ([in_calls_ns, waiting_ns, cost_ns], span) =
                (sums.columns_ns.each_ref().map(|it| it[column]), spans[column]);
            match view.measure {
                Measure::Waiting => waiting_ns / span.length().max(1) as f32,
                Measure::Delay => cost_ns,
                Measure::Computing => {
                    (overlap_ns(span, ranks[member].span) as f32 - in_calls_ns) / span.length().max(1) as f32
                }
            }
        };
        let height = members.len().div_ceil(MAX_ROWS);
        let row = |(row, sums): (usize, &[RankSums])| {
            let first = members.start + row * height;
            let highest =
                |column| sums.iter().zip(first..).map(|(sums, member)| value(member, sums, column)).fold(0.0, f32::max);
            ([ranks[first].rank, ranks[first + sums.len() - 1].rank], Vec::from_iter((0..spans.len()).map(highest)))
        };
        let rows = Vec::from_par_iter(sums.par_chunks(height).enumerate().map(row));
        let most = if view.measure == Measure::Delay {
            rows.iter().flat_map(|it| &it.1).copied().fold(1.0, f32::max)
        } else {
            1.0
        };
        let letter = |value: &f32| char::from(LEVELS.0 + ((value / most).clamp(0.0, 1.0) * LEVELS.1).round() as u8);

        let total = |sums: &RankSums, stream: Stream| {
            sums.columns_ns[stream as usize].iter().map(|&it| f64::from(it)).sum::<f64>() as u64
        };
        let [in_calls_ns, waiting_ns] =
            [Stream::Calls, Stream::Waits].map(|stream| sums.iter().map(|it| total(it, stream)).sum::<u64>());
        let of_rank = |rank: &super::RankContents| match overlap_ns(shown, rank.span) == shown.length() {
            true if !is_by_steps => shown.length(),
            _ => spans.iter().map(|&it| overlap_ns(it, rank.span)).sum(),
        };
        let whole_ns: u64 = ranks[members.clone()].iter().map(of_rank).sum();
        let costs = members
            .zip(&sums)
            .map(|(member, sums)| (ranks[member].rank, total(sums, Stream::Delays)))
            .filter(|it| it.1 > 0);
        Ok(Frame {
            begin_ns: window.begin.since(Nanos(0)),
            length_ns: window.length(),
            is_by_steps,
            has_steps: !self.contents.steps.is_empty(),
            measure: view.measure,
            columns,
            rows: rows.into_iter().map(|(ranks, values)| (ranks, values.iter().map(letter).collect())).collect(),
            most,
            calls,
            summary: Selection {
                split: Split {
                    computing_ns: whole_ns.saturating_sub(in_calls_ns),
                    transfer_ns: in_calls_ns.saturating_sub(waiting_ns),
                    waiting_ns,
                },
                late_ranks: costs.sorted_by_key(|it| Reverse(it.1)).take(MAX_LISTED).collect(),
                sites: has_items.then(|| self.sites(&sums)),
            },
        })
    }
}
