//! A model of the job that can be replayed with something changed. `docs/predict.md` gives its rules.
//!
//! Beside a replay, each location's computing and its calls' dependencies are logged in the order of their ends. The costs of
//! calls are fitted to that log. A simulation then reads it, and keeps for each location how far its time has shifted.

mod costs;
mod edges;
mod events;
mod loads;
mod log;
mod network;
mod simulation;
mod writer;

use std::io;

use costs::Costs;
pub(crate) use edges::{Edge, Join, Route, Source};
use events::Events;
pub(crate) use log::ModelLog;
pub use network::Link;
use network::Network;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use super::{LocationIndex, Locations, PlaceId, RankSummary};
use crate::job::{Rank, Span};

/// What is different from the run.
#[derive(Clone, SmartDefault)]
pub(crate) struct Scenario {
    pub added_latency_ns: f64,
    #[default(1.0)]
    pub bandwidth_factor: f64,
    pub has_ideal_network: bool,
    pub is_balanced: bool,
    /// They compute as long as the median of the others, or before one place at most as long.
    pub fixed_ranks: Vec<Rank>,
    pub fixed_place: Option<PlaceId>,
    /// The share of the computing before a place that is saved.
    pub savings: FxHashMap<(LocationIndex, PlaceId), f64>,
}

pub(crate) struct Model<'a> {
    locations: &'a Locations,
    events: Events,
    network: Network,
    costs: Costs,
    /// The location that stands for each rank, and its time.
    ranks: Vec<(LocationIndex, u64)>,
    /// By location, the time between its rank's start-up and its shutdown.
    active: Vec<Span>,
}

impl<'a> Model<'a> {
    /// The error is the scratch file's.
    pub(crate) fn fit(log: ModelLog<'a>, summaries: &[RankSummary]) -> io::Result<Self> {
        let (locations, events, network) = log.finish()?;
        let of_location = |index| {
            let summary = &summaries[summaries.partition_point(|it| it.start_line.0 <= index).saturating_sub(1)];
            Span { begin: summary.start_line.1, end: summary.finish_line.0 }
        };
        let active = (0..locations.count() as u32).map(LocationIndex).map(of_location).collect();
        let ranks = summaries.iter().filter_map(|it| it.usage).map(|it| (it.location, it.time_ns)).collect();
        let mut model = Self { locations, events, network, costs: Costs::default(), ranks, active };
        model.costs = Costs::fit(&model)?;
        Ok(model)
    }

    pub(crate) fn measured_ns(&self) -> u64 {
        self.ranks.iter().map(|it| it.1).max().unwrap_or(0)
    }

    pub(crate) fn links(&self) -> Vec<Link> {
        self.network.links()
    }

    /// Whether the rank's computing can be compared with that of others.
    pub(crate) fn has_peers(&self, rank: Rank) -> bool {
        self.costs.peers.len() > 1 && self.costs.peers.iter().any(|&it| self.locations[it].rank == rank)
    }

    /// The run's time in each.
    pub(crate) fn replay(&self, scenarios: &[Scenario]) -> io::Result<Vec<u64>> {
        let times = scenarios.par_chunks(simulation::WIDTH).map(|scenarios| simulation::run(self, scenarios));
        Ok(times.collect::<io::Result<Vec<_>>>()?.concat())
    }
}
