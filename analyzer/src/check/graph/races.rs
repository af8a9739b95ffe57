//! Finds the wildcard receives that another sender could have matched, and what would have become of the job then.
//!
//! The two messages are swapped, and the rank's next receives take what is left. One that is left with nothing would hang.

use rustc_hash::FxHashMap;

use super::{Tasks, precedence::Precedence};
use crate::{
    check::{Check, Kind, Occurrence, Occurrences, Place},
    graph::{Annotation, EdgeKind, Node, NodeId, State, task},
    job::{Rank, Span},
    units::counted,
};

/// A receive is compared with the messages that so many later ones took.
const WINDOW: usize = 64;

/// By the nodes of its two ends.
#[derive(Clone, Copy)]
struct Receive {
    wait: NodeId,
    message: Option<NodeId>,
    is_from_any: bool,
    /// Known for one that has a wildcard.
    capacity: Option<u64>,
}

/// The messages of a rank that has wildcard receives, each in the order of its calls.
#[derive(Default)]
struct Receiver {
    receives: Vec<Receive>,
    unreceived: Vec<NodeId>,
    sends: Vec<NodeId>,
}

enum Consequence {
    /// This message does not fit this receive.
    Truncation(NodeId, NodeId),
    Starves(NodeId),
    /// This receive has starved, and would not have.
    Starved(NodeId),
}

#[derive(Default)]
pub(crate) struct Races {
    found: Occurrences<[Place; 2]>,
    harmless: u64,
    example: Option<Place>,
}

fn is_message_end(node: &Node, name: &str) -> bool {
    node.label.task == name
        && node.label.rules().has_datatypes
        && node.state != State::Cancelled
        && node.state != State::Failed
}

impl Receiver {
    fn all(tasks: &Tasks) -> FxHashMap<Rank, Self> {
        let graph = tasks.graph;
        let wildcards =
            tasks.annotations.iter().filter(|(_, it)| matches!(it, Annotation::Wildcard { is_from_any: true, .. }));
        let ranks = wildcards.map(|(&id, _)| graph.rank_of(id)).filter(|rank| !tasks.threaded.contains(rank));
        let mut all = FxHashMap::from_iter(ranks.map(|rank| (rank, Self::default())));
        if all.is_empty() {
            return all;
        }
        let mut partners = vec![None; graph.nodes.len()];
        for edge in graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Notify) {
            (partners[edge.from as usize], partners[edge.to as usize]) = (Some(edge.to), Some(edge.from));
        }
        for ((id, node), message) in
            (0..).zip(&graph.nodes).zip(partners).filter(|((_, node), _)| node.notify.is_some())
        {
            if is_message_end(node, task::RECORD) {
                all.entry(graph.rank_of(id)).and_modify(|it| it.sends.push(id));
                node.peer
                    .filter(|_| message.is_none())
                    .map(|peer| all.entry(peer).and_modify(|it| it.unreceived.push(id)));
            } else if let Some(receiver) = all.get_mut(&graph.rank_of(id)).filter(|_| is_message_end(node, task::WAIT))
            {
                let (is_from_any, capacity) = match tasks.annotations.get(&id) {
                    Some(&&Annotation::Wildcard { is_from_any, capacity }) => (is_from_any, Some(capacity)),
                    _ => (false, None),
                };
                receiver.receives.push(Receive { wait: id, message, is_from_any, capacity });
            }
        }
        all
    }

    /// What follows if the receive at `first` takes `rival`, which the one at `hole` took, or none.
    fn consequence(&self, tasks: &Tasks, first: usize, rival: NodeId, hole: Option<usize>) -> Option<Consequence> {
        let (graph, wildcard) = (tasks.graph, self.receives[first]);
        let spare = wildcard.message?;
        let overflow = |receive: Receive, message| {
            let is_short = receive.capacity.is_some_and(|capacity| graph.node(message).bytes > capacity);
            is_short.then_some(Consequence::Truncation(message, receive.wait))
        };
        // A program that answers whoever came first goes another way after another order.
        let adapts_before = |later: Receive| {
            let between = &self.sends[self.sends.partition_point(|&id| id < wildcard.wait)..];
            between
                .iter()
                .take_while(|&&id| id < later.wait)
                .any(|&id| graph.node(id).peer == Some(graph.rank_of(spare)))
        };
        let next = |from: usize| self.receives.iter().copied().enumerate().skip(from + 1).take(WINDOW);
        let Some(mut hole) = hole else {
            let starved = next(first).find(|(_, it)| it.message.is_none() && !it.is_from_any && it.takes(tasks, spare));
            return starved.map(|(_, it)| Consequence::Starved(it.wait));
        };
        if let Some(truncation) = overflow(wildcard, rival) {
            return Some(truncation);
        }
        for _ in 0..WINDOW {
            let receive = self.receives[hole];
            if receive.takes(tasks, spare) {
                return overflow(receive, spare).filter(|_| !adapts_before(receive));
            }
            let Some((later, _)) = next(hole).find(|(_, it)| it.message.is_some_and(|it| receive.takes(tasks, it)))
            else {
                let is_all = self.receives.len() - hole <= WINDOW && tasks.own.end == Span::ALL.end;
                let has_other = self.unreceived.iter().take(WINDOW).any(|&it| receive.takes(tasks, it));
                return (is_all && !has_other && !adapts_before(receive)).then_some(Consequence::Starves(receive.wait));
            };
            hole = later;
        }
        None
    }
}

impl Receive {
    fn takes(&self, tasks: &Tasks, message: NodeId) -> bool {
        let (own, sent) = (tasks.graph.node(self.wait), tasks.graph.node(message));
        own.communicator == sent.communicator
            && own.tag.is_none_or(|tag| sent.tag == Some(tag))
            && (self.is_from_any || own.peer == Some(tasks.graph.rank_of(message)))
    }
}

impl Races {
    pub(crate) fn check(&mut self, tasks: &Tasks, is_ordered: bool, check: &mut Check) {
        let (graph, receivers) = (tasks.graph, Receiver::all(tasks));
        let wildcards =
            receivers.values().flat_map(|it| &it.receives).filter(|it| it.is_from_any && tasks.owns(it.wait));
        let count = wildcards.count() as u64;
        check.cover(Kind::MessageRace, if is_ordered { count } else { 0 }, if is_ordered { 0 } else { count });
        if count == 0 || !is_ordered {
            return;
        }
        let mut takers = FxHashMap::default();
        for receiver in receivers.values() {
            takers.extend(receiver.receives.iter().enumerate().filter_map(|(at, it)| Some((it.message?, Some(at)))));
            takers.extend(receiver.unreceived.iter().take(WINDOW).map(|&it| (it, None)));
        }
        // Whether each receive that races does harm.
        let (mut precedence, mut racing) = (Precedence::new(tasks, true), FxHashMap::<NodeId, bool>::default());
        let mut tags_before = Vec::new();
        for &rival in &tasks.order {
            precedence.visit(rival);
            let Some((&hole, receiver)) =
                takers.get(&rival).zip(graph.node(rival).peer.and_then(|it| receivers.get(&it)))
            else {
                continue;
            };
            tags_before.clear();
            let earlier =
                receiver.receives[..hole.unwrap_or(receiver.receives.len())].iter().enumerate().rev().take(WINDOW);
            for (first, wildcard, taken) in earlier.filter_map(|(at, it)| Some((at, it, it.message?))) {
                let (own, sent) = (graph.node(wildcard.wait), graph.node(rival));
                // One sender's messages do not overtake each other.
                if graph.rank_of(taken) == graph.rank_of(rival) {
                    tags_before.extend((own.communicator == sent.communicator).then_some(graph.node(taken).tag));
                    continue;
                }
                let is_first = !tags_before.iter().any(|&tag| own.tag.is_none() || tag == own.tag);
                let times = [graph.node(taken).span.begin, sent.span.begin];
                if !(wildcard.is_from_any && is_first && wildcard.takes(tasks, rival) && tasks.owns(wildcard.wait))
                    || precedence.is_after(wildcard.wait)
                    || times[0] < times[1]
                        && (tasks.hints.has_contact_between(times) || tasks.hints.has_lost_edge_between(times))
                {
                    continue;
                }
                let does_harm = racing.entry(wildcard.wait).or_default();
                if !*does_harm && let Some(consequence) = receiver.consequence(tasks, first, rival, hole) {
                    *does_harm = true;
                    self.report(tasks, wildcard.wait, [taken, rival], consequence);
                }
            }
        }
        let harmless = Vec::from_iter(racing.into_iter().filter(|it| !it.1).map(|it| it.0));
        self.harmless += harmless.len() as u64;
        self.example = self.example.take().or(harmless.into_iter().min().map(|id| tasks.place(id)));
    }

    fn report(&mut self, tasks: &Tasks, wildcard: NodeId, [taken, rival]: [NodeId; 2], consequence: Consequence) {
        let (Consequence::Truncation(_, victim) | Consequence::Starves(victim) | Consequence::Starved(victim)) =
            consequence;
        let (graph, nodes) = (tasks.graph, [wildcard, victim, rival]);
        let (places, senders) = (nodes.map(|id| tasks.place(id)), [taken, rival].map(|id| graph.rank_of(id)));
        let (rank, all_places) = ([graph.rank_of(wildcard)], places.each_ref());
        let it = Occurrence::new(Kind::MessageRace, graph.node(wildcard).span.begin, &rank, &all_places);
        self.found.add([places[0].clone(), places[1].clone()], Occurrence { others: &senders, nodes: &nodes, ..it }, || {
            let then = match consequence {
                Consequence::Truncation(message, _) => {
                    format!("Then {} bytes would not have fitted the buffer of {}", graph.node(message).bytes, places[1])
                }
                Consequence::Starves(_) => format!("Then {} would have waited for ever", places[1]),
                Consequence::Starved(_) => format!("Then {} would not have waited in vain", places[1]),
            };
            format!(
                "rank {}'s {} took a message of rank {}, and could have taken the one from rank {}'s {}. {then}, unless the \
                 program looks at the sender.",
                rank[0].0, places[0], senders[0].0, senders[1].0, places[2]
            )
        });
    }

    pub(crate) fn conclude(self, check: &mut Check) {
        check.findings.extend(self.found.into_findings());
        if let Some(place) = self.example {
            check.notes.push(format!(
                "Another sender could have matched {}, as in {place}. No other order was found to fail or hang.",
                counted(self.harmless, "wildcard receive")
            ));
        }
    }
}
