//! Chooses the frame by which a call path is shown, since a helper's line is the same for all of its callers.

use std::collections::BTreeMap;

use crate::job::{CallPath, Frame};

/// By a call's function and its path.
pub(crate) struct Callers(BTreeMap<(String, CallPath), usize>);

impl Callers {
    /// Finds in each path the innermost frame that tells it from all others through the same line.
    pub(crate) fn of(paths: impl Iterator<Item = (String, CallPath)>) -> Self {
        let mut depths = BTreeMap::from_iter(paths.map(|key| (key, 0)));
        let keys = Vec::from_iter(depths.keys());
        let shared = |pair: &[&(String, CallPath)]| match pair[0].0 == pair[1].0 {
            true => pair[0].1.iter().zip(&*pair[1].1).take_while(|(one, other)| one == other).count(),
            false => 0,
        };
        // In this order, a path shares most with one of its neighbours.
        let between = Vec::from_iter([0].into_iter().chain(keys.windows(2).map(shared)).chain([0]));
        depths.values_mut().zip(between.windows(2)).for_each(|(depth, sides)| *depth = sides[0].max(sides[1]));
        Self(depths)
    }

    /// `None` where the site says enough. A frame without a name gives way to the nearest that has one: between
    /// it and the site if there is such a frame, and else further out.
    pub(crate) fn find(&self, function: &str, path: &CallPath) -> Option<Frame> {
        let depth = self.0.get(&(function.into(), path.clone())).copied().unwrap_or(0).min(path.len().checked_sub(1)?);
        let named =
            (1..=depth).rev().chain(depth..path.len()).find(|&depth| !path[depth].function.is_empty()).unwrap_or(depth);
        (named > 0).then(|| path[named].clone())
    }
}
