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
};

pub(crate) fn check(tasks: &Tasks, check: &mut Check) {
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
        let is_free = matches!(tasks.annotations.get(&edge.to), Some(Annotation::Wildcard)) || record.bytes == 0;
        if !record.label.rules().may_buffer_sends {
            continue;
        }
        messages += 1;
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
    let mut alike: BTreeMap<BTreeSet<Place>, Vec<NodeId>> = BTreeMap::new();
    for records in knots.into_values() {
        alike.entry(records.iter().map(|&id| tasks.place(id)).collect()).or_default().extend(records);
    }
    for (places, records) in alike {
        let culprits: BTreeSet<_> = records.iter().map(|&id| graph.rank_of(id).0).collect();
        let nodes = || records.iter().map(|&id| graph.node(id));
        let message = format!(
            "{} past {} only because MPI buffered the messages, of up to {} bytes. Above the rendezvous threshold each would wait for a receive that comes later; post the receive first, or use MPI_Sendrecv.",
            subject(&culprits, "gets", "get"),
            places.iter().take(4).join(" and "),
            nodes().map(|node| node.bytes).max().unwrap_or(0)
        );
        let time = nodes().map(|node| node.span.begin).min().unwrap_or_default();
        let finding = Finding::new(Kind::PotentialDeadlock, time, message, &places);
        check.findings.push(Finding { ranks: culprits.clone(), culprits, ..finding });
    }
}
