//! The run's time as latency is added, and how much of that it tolerates.
//!
//! The time is the longest of many paths, each of which grows in a straight line. So the curve is convex, and a few rounds of
//! guesses close in on a point of it.

use std::io;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::Serialize;

use crate::waits::model::{Model, Scenario};

const SLOWDOWNS: [f64; 3] = [0.01, 0.02, 0.05];
/// The first guesses are these shares of the run. The next stand around each slowdown, at these multiples of its estimate.
const FIRST_GUESSES: [f64; 7] = [1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 6e-2];
const NEXT_GUESSES: [(usize, f64); 8] =
    [(0, 0.5), (0, 1.0), (0, 1.4), (1, 1.0), (1, 1.4), (2, 1.0), (2, 1.3), (2, 2.0)];

#[derive(Clone, Copy, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct LatencyPoint {
    pub added_ns: u64,
    pub predicted_ns: u64,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Tolerance {
    pub slowdown: f64,
    /// `None` if no latency up to the curve's end slows the job so much.
    pub added_ns: Option<u64>,
}

fn add_points(curve: &mut Vec<LatencyPoint>, model: &Model, guesses_ns: impl Iterator<Item = f64>) -> io::Result<()> {
    let scenarios =
        Vec::from_iter(guesses_ns.map(|it| Scenario { added_latency_ns: it.round(), ..Scenario::default() }));
    let points = scenarios.iter().zip(model.replay(&scenarios)?);
    curve.extend(points.map(|(it, predicted_ns)| LatencyPoint { added_ns: it.added_latency_ns as u64, predicted_ns }));
    curve.sort_by_key(|it| it.added_ns);
    curve.dedup_by_key(|it| it.added_ns);
    Ok(())
}

/// It starts at no added latency.
pub(super) fn curve(model: &Model) -> io::Result<Vec<LatencyPoint>> {
    let mut curve = Vec::new();
    add_points(&mut curve, model, [0.0].into_iter().chain(FIRST_GUESSES).map(|it| it * model.measured_ns() as f64))?;
    let estimates = SLOWDOWNS.map(|slowdown| tolerated_ns(&curve, slowdown));
    add_points(
        &mut curve,
        model,
        NEXT_GUESSES.into_iter().filter_map(|(which, factor)| Some(estimates[which]? * factor)),
    )?;
    Ok(curve)
}

/// By a straight line between the points on either side, which never overstates it.
fn tolerated_ns(curve: &[LatencyPoint], slowdown: f64) -> Option<f64> {
    let limit_ns = curve.first()?.predicted_ns as f64 * (1.0 + slowdown);
    let [below, above] = curve.array_windows().find(|[_, above]| above.predicted_ns as f64 > limit_ns)?;
    let part = (limit_ns - below.predicted_ns as f64) / (above.predicted_ns - below.predicted_ns) as f64;
    Some(below.added_ns as f64 + part * (above.added_ns - below.added_ns) as f64)
}

pub(super) fn tolerances(curve: &[LatencyPoint]) -> Vec<Tolerance> {
    SLOWDOWNS
        .map(|slowdown| Tolerance { slowdown, added_ns: tolerated_ns(curve, slowdown).map(|it| it.round() as u64) })
        .into()
}
