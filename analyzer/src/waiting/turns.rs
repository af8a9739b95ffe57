//! Numbers one rank's collectives, so that the members' parts in each can be brought together.

use commtrace_format::{Action, CollectiveKind, Completion, Digest, Field, GroupId, Layer, Pattern, Posting, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Point, Stay, log::Log};
use crate::model::{CallView, Execution, GroupIndex, Member, Poster};

/// One collective of a group. The `series` is 0 but for a persistent one, which has its own, and on a device.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Occasion {
    pub group: GroupIndex,
    series: u32,
    number: u64,
}

/// A rank's part in a collective.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Turn {
    pub occasion: Occasion,
    /// The rank's own id for the group, and its position in it.
    pub id: GroupId,
    pub position: u32,
    pub pattern: Pattern,
    pub is_root: bool,
    pub bytes: u64,
    pub arrival: Point,
}

#[derive(Default)]
pub struct Turns {
    /// Of each group's collectives. `None` once it is in doubt.
    counts: FxHashMap<GroupId, Option<u64>>,
    has_lost_calls: bool,
    /// Of each group's persistent collectives, which no digest counts.
    series: FxHashMap<GroupId, u32>,
    has_had_gap: bool,
    prepared: FxHashMap<u64, Turn>,
    /// The requests that the current call has started.
    started: usize,
    /// By operation.
    open: FxHashMap<u64, Turn>,
    completed: Vec<Turn>,
}

fn turn(member: &Member, id: GroupId, pattern: Pattern, root: i64, bytes: u64, arrival: Point) -> Option<Turn> {
    let (own, group) = member.trace.groups.get(&id).zip(member.group_index(id))?;
    let is_root = root == if own.remote_size == 0 { own.rank.into() } else { peer::ROOT };
    let occasion = Occasion { group, series: 0, number: 0 };
    Some(Turn { occasion, id, position: own.rank, pattern, is_root, bytes, arrival })
}

impl Turns {
    fn number(&mut self, mut turn: Turn) -> Option<Turn> {
        let count = self.counts.entry(turn.id).or_insert(Some(0)).as_mut().filter(|_| !self.has_lost_calls)?;
        *count = count.saturating_add(1);
        turn.occasion.number = *count;
        Some(turn)
    }

    pub fn posted(&mut self, member: &Member, by: &Poster, posting: &Posting, arrival: Point) {
        let Poster { layout, call, .. } = *by;
        let turn = match posting.collective {
            Some(id) => {
                let root = layout.args.get(call.args, Field::Root) as i64;
                turn(member, id, layout.pattern, root, posting.bytes, arrival).and_then(|turn| self.number(turn))
            }
            None => {
                let item = layout.args.items(call.args).nth(self.started);
                self.started += 1;
                let request = layout.args.get_in_item(item.unwrap_or_default(), Field::Request);
                self.prepared.get_mut(&request).map(|prepared| {
                    prepared.occasion.number += 1;
                    Turn { arrival, bytes: posting.bytes, ..*prepared }
                })
            }
        };
        match (turn, posting.completion) {
            (Some(turn), Completion::Now(_)) => self.completed.push(turn),
            (Some(turn), Completion::Later(_)) => _ = self.open.insert(by.operation, turn),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn finished(&mut self, operation: u64, is_seen: bool) {
        if !self.open.is_empty() {
            self.completed.extend(self.open.remove(&operation).filter(|_| is_seen));
        }
    }

    pub fn follow(&mut self, member: &Member, CallView { call, layout, .. }: &CallView, arrival: Point) {
        self.started = 0;
        let has_failed = layout.error(call) != 0;
        match layout.action {
            // The other ranks may have counted it.
            Action::Collective if has_failed => _ = self.counts.insert(layout.group(call), None),
            Action::Prepare if layout.layer == Layer::Mpi && !has_failed => {
                let (id, request) = (layout.group(call), layout.results.get(call.results, Field::Request));
                self.prepared.remove(&request);
                let root = layout.args.get(call.args, Field::Root) as i64;
                let is_counted = layout.pattern != Pattern::None && !self.has_had_gap;
                let Some(mut turn) = turn(member, id, layout.pattern, root, 0, arrival).filter(|_| is_counted) else {
                    return;
                };
                turn.occasion.series = *self.series.entry(id).and_modify(|series| *series += 1).or_insert(1);
                self.prepared.insert(request, turn);
            }
            Action::FreeGroup => {
                let id = layout.group(call);
                // Freeing a window waits for its other members.
                let last = turn(member, id, Pattern::None, peer::NULL, 0, arrival);
                let last = last.filter(|_| layout.args.has(Field::Window) && call.returned && !has_failed);
                let last = last.and_then(|turn| self.number(turn));
                self.completed.extend(last);
                self.counts.remove(&id);
            }
            _ => {}
        }
    }

    pub fn has_completed(&self) -> bool {
        !self.completed.is_empty()
    }

    #[inline(always)]
    pub fn complete(&mut self, stay: Stay, log: &mut Log) {
        if self.has_completed() {
            log.parts.extend(self.completed.drain(..).map(|turn| (turn, stay)));
        }
    }

    pub fn forget_completed(&mut self) {
        self.completed.clear();
        self.started = 0;
    }

    /// `digest` is `None` where calls were lost.
    pub fn skip(&mut self, digest: Option<&Digest>) {
        (self.has_had_gap, self.has_lost_calls) = (true, self.has_lost_calls || digest.is_none());
        self.prepared.clear();
        for &(id, skipped) in digest.iter().flat_map(|digest| &digest.collectives) {
            let count = self.counts.entry(id).or_insert(Some(0));
            *count = count.map(|count| count.saturating_add(skipped));
        }
    }

    pub fn on_device(member: &Member, Execution { work, replay, .. }: &Execution, arrival: Point) -> Option<Turn> {
        use CollectiveKind::*;
        let pattern = match work.collective().filter(|_| work.sequence != 0)? {
            Allgather | Allreduce | Alltoall | ReduceScatter | Barrier => Pattern::AllToAll,
            Bcast | Scatter | Scatterv | Fanout => Pattern::OneToAll,
            Reduce | Gather | Gatherv | Fanin => Pattern::AllToOne,
            Allgatherv | Alltoallv | ReduceScatterv | Unknown => Pattern::Irregular,
        };
        let mut turn = turn(member, work.group, pattern, peer::NULL, work.bytes, arrival)?;
        // A launch has only the low half of its sequence number.
        (turn.occasion.series, turn.occasion.number, turn.is_root) =
            (*replay, (work.sequence as u32).into(), work.is_root);
        Some(turn)
    }
}
