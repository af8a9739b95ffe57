//! Sums up a rank's time in the columns of a view: from the grid, or where that is too coarse, from the items.

use rustc_hash::FxHashMap;

use super::{Stream, TimeIndex, blocks};
use crate::{
    error::Error,
    job::{Nanos, Span},
};

#[derive(Default)]
pub(super) struct RankSums {
    /// By stream and column.
    pub columns_ns: [Vec<f32>; 3],
    /// By place and stream. The grid does not have them.
    pub places_ns: FxHashMap<u64, [u64; 3]>,
}

pub(super) fn overlap_ns(one: Span, other: Span) -> u64 {
    one.end.min(other.end).since(one.begin.max(other.begin))
}

impl TimeIndex {
    pub(super) fn sums_from_grid(&self, member: usize, columns: &[Span]) -> RankSums {
        let (bins, bin_ns) = (self.contents.bins, self.contents.bin_ns as f64);
        // In bins. A column has a part of the first and of the last.
        let places = Vec::from_iter(
            columns
                .iter()
                .map(|it| [it.begin, it.end].map(|time| (time.since(Nanos(0)) as f64 / bin_ns).min(bins as f64))),
        );
        let of_grid = |grid: &Vec<f32>| {
            let row = &grid[member * bins..][..bins];
            let before = |place: f64| row.get(place as usize).map_or(0.0, |it| it * place.fract() as f32);
            let sum = |&[begin, end]: &[f64; 2]| {
                row[begin as usize..end as usize].iter().sum::<f32>() - before(begin) + before(end)
            };
            places.iter().map(sum).collect()
        };
        RankSums { columns_ns: self.grids.each_ref().map(of_grid), ..RankSums::default() }
    }

    /// The columns are in order.
    pub(super) fn sums_from_items(&self, member: usize, columns: &[Span], window: Span) -> Result<RankSums, Error> {
        let mut sums = RankSums { columns_ns: [(); 3].map(|()| vec![0.0; columns.len()]), ..RankSums::default() };
        for stream in [Stream::Calls, Stream::Waits, Stream::Delays] {
            blocks::read(&self.file, &self.contents.ranks[member].blocks[stream as usize], window, |item| {
                let is_odd = item.detail & 1 == 1;
                let density = match stream {
                    Stream::Delays => item.detail as f32 / item.span.length().max(1) as f32,
                    Stream::Calls if is_odd => 0.0,
                    _ => 1.0,
                };
                let first = columns.partition_point(|it| it.end <= item.span.begin);
                for (column, span) in columns.iter().enumerate().skip(first).take_while(|it| it.1.begin < item.span.end)
                {
                    let time_ns = overlap_ns(*span, item.span) as f32;
                    sums.columns_ns[stream as usize][column] += density * time_ns;
                    sums.columns_ns[Stream::Calls as usize][column] +=
                        if stream == Stream::Waits && is_odd { time_ns } else { 0.0 };
                }
                sums.places_ns.entry(item.subject).or_default()[stream as usize] +=
                    (f64::from(density) * overlap_ns(window, item.span) as f64) as u64;
            })?;
        }
        Ok(sums)
    }
}
