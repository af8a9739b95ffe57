//! Numbers a rank's collectives, and says which other ranks each of them must wait for.
//!
//! All members call a group's collectives in one order, so a number names the same instance on every rank.

use commtrace_format::{Action, Call, CollectiveKind, Digest, Field, GroupId, Layer, Layout, Pattern, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Execution, Rules};
use crate::job::{GroupIndex, Member};

/// One instance of a collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CollectiveId {
    pub group: GroupIndex,
    /// 0, or which of the group's persistent collectives it is, or which replay of a GPU graph.
    pub series: u32,
    /// From 1.
    pub number: u64,
}

/// A rank's part in a collective.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CollectivePart {
    /// `None` where calls that may have been collectives are lost, or one has failed.
    pub id: Option<CollectiveId>,
    /// The rank's own id for the group, and its rank in it.
    pub group: GroupId,
    pub position: u32,
    pub pattern: Pattern,
    pub is_root: bool,
    pub bytes: u64,
    /// It cannot end before every member has entered.
    pub needs_every_member: bool,
    /// It moves on while the rank is outside calls.
    pub runs_in_background: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Group {
    id: GroupId,
    index: Option<GroupIndex>,
    position: u32,
    is_inter: bool,
    own_root: Option<i64>,
    count: Option<u64>,
    /// The last number on a GPU's communicator. The recorder states each that is not the next, so a loss does not spoil it.
    sequence: u64,
    persistent_count: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Numbering {
    groups: FxHashMap<GroupId, Group>,
    has_lost_calls: bool,
    /// No digest counts persistent collectives.
    has_had_gap: bool,
    /// By their requests, as they were last started.
    persistent: FxHashMap<(Layer, u64), (CollectiveId, CollectivePart)>,
}

/// `is_even` says that all members move the same bytes. A part with none, or with a block of none, may need nobody.
fn needs_every_member(pattern: Pattern, is_root: bool, bytes: u64, is_even: bool) -> bool {
    pattern.is_barrier()
        || is_even && bytes > 0 && (pattern == Pattern::AllToAll || pattern == Pattern::AllToOne && is_root)
}

/// The `root` argument with which a rank is the root of a group's collective.
pub(crate) fn own_root(member: &Member, id: GroupId) -> Option<i64> {
    member.trace.groups.get(&id).map(|it| if it.remote_size > 0 { peer::ROOT } else { it.rank.into() })
}

impl Group {
    fn of(member: &Member, id: GroupId, has_lost_calls: bool) -> Self {
        let own = member.trace.groups.get(&id);
        let (position, is_inter) = own.map_or((0, false), |it| (it.rank, it.remote_size > 0));
        let count = (!has_lost_calls).then_some(0);
        Self {
            id,
            index: member.group_index(id),
            position,
            is_inter,
            own_root: own_root(member, id),
            count,
            sequence: 0,
            persistent_count: 0,
        }
    }

    fn part(&self, number: Option<u64>, layout: &Layout, call: &Call, bytes: u64) -> CollectivePart {
        let (pattern, root) = (layout.pattern, layout.args.get(call.args, Field::Root) as i64);
        let is_root = self.own_root == Some(root);
        let is_even = layout.args.items(call.args).len() == 0;
        CollectivePart {
            id: self.index.zip(number).map(|(group, number)| CollectiveId { group, series: 0, number }),
            group: self.id,
            position: self.position,
            pattern,
            is_root,
            bytes,
            // Between two groups, a root needs none of its own.
            needs_every_member: needs_every_member(pattern, is_root && !self.is_inter, bytes, is_even),
            runs_in_background: Rules::of(layout.layer).has_process_groups,
        }
    }
}

impl CollectivePart {
    /// Whether no member leaves before all have entered.
    pub(crate) fn synchronizes(&self) -> bool {
        self.needs_every_member && self.pattern != Pattern::AllToOne
    }

    pub(crate) fn needs_root(&self) -> bool {
        self.pattern == Pattern::OneToAll && self.bytes > 0
    }

    /// Of work on a device, if that is a collective.
    pub(crate) fn on_device(member: &Member, Execution { work, replay, .. }: &Execution) -> Option<Self> {
        use CollectiveKind::*;
        let pattern = match work.collective().filter(|_| work.sequence != 0)? {
            Barrier => Pattern::Barrier,
            Allgather | Allreduce | Alltoall | ReduceScatter => Pattern::AllToAll,
            Bcast | Scatter | Scatterv | Fanout => Pattern::OneToAll,
            Reduce | Gather | Gatherv | Fanin => Pattern::AllToOne,
            Allgatherv | Alltoallv | ReduceScatterv | Unknown => Pattern::Irregular,
        };
        let (Group { index, position, .. }, is_root) = (Group::of(member, work.group, false), work.is_root);
        // A launch has only the low half of its sequence number.
        let id = Some(CollectiveId { group: index?, series: *replay, number: (work.sequence as u32).into() });
        let needs_every_member = needs_every_member(pattern, is_root, work.bytes, true);
        let (group, bytes) = (work.group, work.bytes);
        Some(Self { id, group, position, pattern, is_root, bytes, needs_every_member, runs_in_background: false })
    }
}

impl Numbering {
    fn group(&mut self, member: &Member, id: GroupId) -> &mut Group {
        self.groups.entry(id).or_insert_with(|| Group::of(member, id, self.has_lost_calls))
    }

    /// How many collectives the rank has entered on a group, if that is known.
    pub(crate) fn count(&self, id: GroupId) -> Option<u64> {
        self.groups.get(&id).map_or((!self.has_lost_calls).then_some(0), |group| group.count)
    }

    #[inline]
    pub(super) fn enter(
        &mut self,
        member: &Member,
        id: GroupId,
        layout: &Layout,
        call: &Call,
        bytes: u64,
    ) -> CollectivePart {
        let group = self.group(member, id);
        group.sequence = match layout.results.get(call.results, Field::Sequence) {
            0 => group.sequence.saturating_add(1),
            told => told,
        };
        group.count = match layout.results.has(Field::Sequence) {
            true => Some(group.sequence),
            false => group.count.map(|count| count.saturating_add(1)),
        };
        group.part(group.count, layout, call, bytes)
    }

    /// `None` unless the request is a persistent collective.
    pub(super) fn start(&mut self, layer: Layer, request: u64) -> Option<CollectivePart> {
        let (id, part) = self.persistent.get_mut(&(layer, request))?;
        id.number += 1;
        Some(CollectivePart { id: Some(*id), ..*part })
    }

    /// Freeing a window waits for its other members, as if it were the window's last collective.
    pub(crate) fn window_free(&self, member: &Member, layout: &Layout, call: &Call) -> CollectivePart {
        let (id, next) = (layout.group(call), |count: u64| count.saturating_add(1));
        Group::of(member, id, self.has_lost_calls).part(self.count(id).map(next), layout, call, 0)
    }

    /// For the calls that post nothing.
    pub(super) fn observe(&mut self, member: &Member, layout: &Layout, call: &Call) {
        match layout.action {
            // The other ranks may have counted it.
            Action::Collective if layout.error(call) != 0 && !layout.results.has(Field::Sequence) => {
                self.group(member, layout.group(call)).count = None;
            }
            Action::Prepare if layout.error(call) == 0 => {
                let request = (layout.layer, layout.results.get(call.results, Field::Request));
                self.persistent.remove(&request);
                if layout.pattern != Pattern::None && !self.has_had_gap {
                    let group = self.group(member, layout.group(call));
                    group.persistent_count += 1;
                    let bytes = layout.given_bytes(call).max(layout.args.get(call.args, Field::RecvBytes));
                    let (part, series) = (group.part(Some(0), layout, call, bytes), group.persistent_count);
                    self.persistent.extend(part.id.map(|id| (request, (CollectiveId { series, ..id }, part))));
                }
            }
            _ => {}
        }
    }

    /// Steps over a gap. `digest` is `None` where its calls are lost.
    pub(super) fn skip(&mut self, member: &Member, digest: Option<&Digest>) {
        (self.has_had_gap, self.has_lost_calls) = (true, self.has_lost_calls || digest.is_none());
        self.persistent.clear();
        let Some(digest) = digest else { return self.groups.values_mut().for_each(|group| group.count = None) };
        for &(id, skipped) in &digest.collectives {
            let group = self.group(member, id);
            group.count = group.count.map(|count| count.saturating_add(skipped));
            group.sequence = group.sequence.saturating_add(skipped);
        }
    }
}

#[cfg(test)]
mod tests {
    use commtrace_format::{FunctionId, RequestLists, Site, Ticks};

    use super::*;
    use crate::{Job, Trace};

    #[test]
    fn a_gpu_collective_keeps_its_number_after_lost_calls() {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/version-1-gpu");
        let job = Job::load(Trace::open(&[fixture.into()]).unwrap(), Some(1), &|_, _| {}).unwrap();
        let member = &job.members[0];
        let is_numbered = |it: &&Layout| it.action == Action::Collective && it.results.has(Field::Sequence);
        let layout = member.trace.functions.iter().find(is_numbered).unwrap();
        let group = *member.trace.communicators.keys().next().unwrap();
        let enter = |numbering: &mut Numbering, sequence| {
            let (function, site, time, request_lists) = (FunctionId(0), Site::default(), Ticks(0), RequestLists::NONE);
            let (args, results) = (&[], &[0, sequence, 0]);
            let call = Call {
                function,
                site,
                thread: 0,
                depth: 0,
                begin: time,
                end: time,
                returned: true,
                count: 1,
                busy: time,
                args,
                results,
                request_lists,
            };
            numbering.enter(member, group, layout, &call, 8).id.map(|id| id.number)
        };
        let mut numbering = Numbering::default();
        assert_eq!(enter(&mut numbering, 7), Some(7));
        numbering.skip(member, None);
        assert_eq!(numbering.count(group), None);
        assert_eq!(enter(&mut numbering, 0), Some(8));
    }
}
