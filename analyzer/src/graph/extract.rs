//! The part of a job that a graph is to show, and the observers that read it.

use std::sync::atomic::{AtomicI64, Ordering};

use commtrace_format::{Layer, Layers};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    Options,
    links::Pair,
    tasks::{Scope, Tasks},
};
use crate::{
    error::Error,
    job::{GroupIndex, Job, Member, Nanos, Rank, Span, excerpt},
    ops::End,
    replay::MessageSink,
};

pub(crate) struct Extract<'a> {
    pub job: &'a Job,
    region: Option<&'a str>,
    layer: Option<Layer>,
    layers: Layers,
    window: Span,
    spans: &'a [Span],
    pub keeps_iterations: bool,
    /// Each group's lowest rank in the graph.
    lowest: FxHashMap<GroupIndex, Rank>,
    /// By rank: whether it is chosen, its share of the nodes, and the time of its first call beyond that.
    chosen: Vec<bool>,
    shares: Vec<usize>,
    stops: Vec<AtomicI64>,
}

pub(crate) struct Messages<'a> {
    extract: &'a Extract<'a>,
    pub pairs: Vec<Pair>,
}

impl MessageSink for Messages<'_> {
    fn message(&mut self, layer: Layer, from: Rank, to: Rank, send: &End, receive: &End) {
        let Extract { layers, chosen, window, stops, .. } = self.extract;
        if layers.contains(layer)
            && chosen[from.0 as usize]
            && chosen[to.0 as usize]
            && send.call.end >= window.begin
            && send.call.begin.0 <= window.end.0.min(stops[from.0 as usize].load(Ordering::Relaxed))
        {
            self.pairs.push([(from, send.serial as u32), (to, receive.serial as u32)]);
        }
    }
}

impl<'a> Extract<'a> {
    /// It stops at about `max_nodes`.
    pub(crate) fn new(job: &'a Job, options: &Options<'a>, max_nodes: usize) -> Result<Self, Error> {
        let (chosen, window) = excerpt(job, options.ranks, options.window)?;
        let members = || job.members.iter().filter(|member| chosen[member.rank.0 as usize]);
        let layouts = || members().flat_map(|member| member.trace.functions.iter());
        let layers: Layers = layouts().filter(|it| Scope::includes(options.layer, it)).map(|it| it.layer).collect();
        if let Some(layer) = options.layer.filter(|_| layers.is_empty()) {
            let present: Layers = layouts().filter(|it| !it.action.is_mark()).map(|it| it.layer).collect();
            let (name, present) = (layer.name(), present.iter().map(Layer::name).join(", "));
            return Err(Error::EmptySelection(format!("the trace has no {name} calls; its layers are: {present}")));
        }
        let lowest = members().rev().flat_map(|it| it.group_indices().map(|group| (group, it.rank))).collect();
        let size_of = |member: &Member| member.trace.pieces().map(|it| it.length() as u128).sum::<u128>();
        let (total, even_share) = (members().map(size_of).sum::<u128>().max(1), max_nodes.div_ceil(members().count()));
        let mut shares = vec![0; job.size as usize];
        for member in members() {
            let share = even_share.max((max_nodes as u128 * size_of(member) / total) as usize);
            shares[member.rank.0 as usize] = share.min(super::MAX_NODES_OF_RANK);
        }
        let stops = (0..job.size).map(|_| AtomicI64::new(i64::MAX)).collect();
        let Options { region, layer, spans, keeps_iterations, .. } = *options;
        Ok(Self { job, region, layer, layers, window, spans, keeps_iterations, lowest, chosen, shares, stops })
    }

    pub(crate) fn tasks(&'a self, member: &'a Member) -> Tasks<'a> {
        let (&Self { region, layer, .. }, rank) = (self, member.rank.0 as usize);
        let window = self.spans.get(rank).copied().unwrap_or(self.window);
        let (is_chosen, max_nodes, stopped_at) = (self.chosen[rank], self.shares[rank], &self.stops[rank]);
        Tasks::new(self.job, member, Scope { is_chosen, window, region, layer, max_nodes, stopped_at }, &self.lowest)
    }

    pub(crate) fn messages(&'a self) -> Messages<'a> {
        Messages { extract: self, pairs: Vec::new() }
    }

    /// As far as its calls have had space.
    pub(crate) fn window_of(&self, rank: Rank) -> Span {
        Span { end: self.window.end.min(Nanos(self.stops[rank.0 as usize].load(Ordering::Relaxed))), ..self.window }
    }

    /// After a replay: the time from which some rank's calls are left out for want of room.
    pub(crate) fn conclude<'t>(&self, mut ranks: impl Iterator<Item = &'t Tasks<'t>>) -> Result<Option<Nanos>, Error> {
        self.job.sources.store();
        if let Some(region) = self.region.filter(|_| !ranks.any(|tasks| tasks.has_seen_region)) {
            let why = format!("the trace has no region named {region:?}; `commtrace report` lists its regions");
            return Err(Error::EmptySelection(why));
        }
        Ok(self.stops.iter().map(|stop| stop.load(Ordering::Relaxed)).min().filter(|&stop| stop < i64::MAX).map(Nanos))
    }
}
