//! Which of a graph's nodes lie on the critical path.

use rustc_hash::FxHashMap;

use crate::{
    graph::{Graph, Node, NodeId},
    job::{Job, Rank, Span},
    waits::{PathLog, PathStep, Waiting},
};

/// A node in a loop counts if its rank has at least this fraction of what the busiest rank has of the path at its line.
const MIN_FRACTION: u64 = 3;
/// A line with less of the path than this fraction, such as a quick send's, says nothing. Its node goes with the call before it.
const NEGLIGIBLE: u64 = 100;

/// They are in the path's order. The error is that of the path's scratch file.
pub(crate) fn nodes_on_path(job: &Job, graph: &Graph) -> std::io::Result<Vec<NodeId>> {
    let (waiting, mut log) = (Waiting::new(job), PathLog::default());
    let summaries = waiting.replay(&|_, _| {}, |_| (), || (), &mut log).summaries;
    let end = graph.nodes.iter().map(|node| node.span.end).max().unwrap_or_default();
    // Each rank's legs, latest first.
    let (mut legs, mut places) = (FxHashMap::<Rank, Vec<Span>>::default(), FxHashMap::<_, u64>::default());
    log.walk(&summaries, |step| match step {
        PathStep::Leg(location, span) if span.begin <= end => {
            legs.entry(waiting.locations[location].rank).or_default().push(span)
        }
        PathStep::Work(it) if it.span.begin <= end => {
            *places.entry((it.place, waiting.locations[it.location].rank)).or_default() += it.span.length()
        }
        _ => {}
    })?;
    let mut sites: FxHashMap<String, FxHashMap<Rank, u64>> = FxHashMap::default();
    for ((place, rank), time_ns) in places {
        *sites.entry(waiting.places.names(place).0).or_default().entry(rank).or_default() += time_ns;
    }
    let whole_ns: u64 = sites.values().flat_map(|it| it.values()).sum();
    sites.retain(|_, ranks| {
        let most = ranks.values().copied().max().unwrap_or(0);
        ranks.retain(|_, time_ns| *time_ns >= most / MIN_FRACTION);
        most > whole_ns / NEGLIGIBLE
    });
    // By rank, whether it has its share at the last line that says anything.
    let mut is_usual = FxHashMap::default();
    let is_on_path = |&id: &NodeId| {
        let (Node { span, label, in_loop, .. }, rank) = (graph.node(id), graph.rank_of(id));
        let legs = legs.get(&rank).map_or(&[][..], Vec::as_slice);
        let overlaps =
            legs.get(legs.partition_point(|leg| leg.begin > span.end)).is_some_and(|leg| leg.end >= span.begin);
        is_usual.extend(
            label.site.as_ref().and_then(|site| sites.get(site)).map(|ranks| (rank, ranks.contains_key(&rank))),
        );
        overlaps && graph.node(id).starts_loop().is_none() && (in_loop.is_none() || is_usual.get(&rank) != Some(&false))
    };
    let mut nodes = Vec::from_iter((0..graph.nodes.len() as NodeId).filter(is_on_path));
    // A wait may begin before what it waits for, but it ends later. A loop's nodes go by their last runs.
    nodes.sort_by_key(|&id| graph.node(id).span.end);
    Ok(nodes)
}
