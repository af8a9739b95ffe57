//! Finds the sends that a job got past only because they were buffered.
//!
//! Unbuffered, a send ends only once its receive is posted. With those edges added, a cycle is a deadlock.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_format::{Action, Property};
use itertools::Itertools;

use super::Tasks;
use crate::{
    check::{Check, Finding, Kind, Place, subject},
    graph::{Annotation, EdgeKind, Node, NodeId, State, components},
    job::Nanos,
};

/// The sends of all cycles that go through the same calls.
struct Sends {
    ranks: BTreeSet<u32>,
    max_bytes: u64,
    first: Nanos,
}

#[derive(Default)]
pub(crate) struct Buffered(BTreeMap<BTreeSet<Place>, Sends>);

/// The records of the sends in each cycle.
fn cycles(tasks: &Tasks, check: &mut Check) -> impl Iterator<Item = Vec<NodeId>> + use<> {
    let (graph, count) = (tasks.graph, tasks.graph.nodes.len());
    let first_of_call = |id: NodeId| (0..=id).rfind(|&id| graph.node(id).opens_call).unwrap_or(id);
    let mut before = vec![None; count];
    for edge in graph.edges.iter().filter(|edge| edge.kind == EdgeKind::LocationOrder) {
        before[edge.to as usize] = Some(edge.from);
    }

    let (mut messages, mut added) = (0, Vec::new());
    for edge in graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify) {
        let (record, wait) = (graph.node(edge.from), graph.node(edge.to));
        // A wildcard might have taken another message, and an empty one never grows.
        let is_free = matches!(tasks.annotations.get(&edge.to), Some(Annotation::Wildcard { .. })) || record.bytes == 0;
        if !record.label.rules().may_buffer_sends {
            continue;
        }
        messages += u64::from(tasks.owns(edge.from));
        let may_be_buffered_send = record.label.is(Property::Buffered) || record.label.action() == Some(Action::Start);
        if is_free || may_be_buffered_send || record.state != State::Done {
            continue;
        }
        let call = first_of_call(edge.to);
        let posted = if graph.node(call).location == wait.location { before[call as usize] } else { Some(call) };
        // A call that also receives ends with that.
        let next = graph.nodes.get(edge.from as usize + 1).filter(|next| !next.opens_call);
        let is_exchange = next.is_some_and(|next| next.location == record.location && next.notify.is_some());
        added.extend(posted.map(|posted| (posted, edge.from + u32::from(is_exchange), edge.from)));
    }
    check.cover(Kind::PotentialDeadlock, messages, 0);

    // A test or a wait for any might have gone on without.
    let is_choice = |node: &Node| node.opens_call && (node.label.is(Property::Tests) || node.label.is(Property::AnyOf));
    let edges = graph.edges.iter().filter(|edge| edge.kind != EdgeKind::Dependency || !is_choice(graph.node(edge.to)));
    let edges = edges.map(|edge| (edge.from, edge.to)).chain(added.iter().map(|&(from, to, _)| (from, to)));
    let components = components(count, edges);
    let mut knots: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(_, to, record) in added.iter().filter(|&&(from, to, _)| components[from as usize] == components[to as usize])
    {
        knots.entry(components[to as usize]).or_default().push(record);
    }
    knots.into_values()
}

impl Buffered {
    pub(crate) fn check(&mut self, tasks: &Tasks, check: &mut Check) {
        for records in cycles(tasks, check).filter(|records| records.iter().any(|&id| tasks.owns(id))) {
            let new = Sends { ranks: BTreeSet::new(), max_bytes: 0, first: Nanos(Nanos::LIMIT) };
            let sends = self.0.entry(records.iter().map(|&id| tasks.place(id)).collect()).or_insert(new);
            for (id, node) in records.into_iter().map(|id| (id, tasks.graph.node(id))) {
                sends.ranks.insert(tasks.graph.rank_of(id).0);
                (sends.max_bytes, sends.first) = (sends.max_bytes.max(node.bytes), sends.first.min(node.span.begin));
            }
        }
    }

    pub(crate) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(|(places, Sends { ranks, max_bytes, first })| {
            let message = format!(
                "{} past {} only because MPI buffered the messages, of up to {max_bytes} bytes. Above the rendezvous threshold each would wait for a receive that comes later; post the receive first, or use MPI_Sendrecv.",
                subject(&ranks, "gets", "get"),
                places.iter().take(4).join(" and "),
            );
            Finding { culprits: ranks.clone(), ranks, ..Finding::new(Kind::PotentialDeadlock, first, message, &places) }
        })
    }
}
