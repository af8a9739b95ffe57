//! A rank's part in a collective, and the edges between the parts.
//!
//! A rank that both gives and gets has a node for entering and one for leaving, or two ranks would each wait for the other.
//! Where every rank depends on every other, the lowest has a hub between the two, which keeps the edges linear.

use commtrace_format::{Call, CollectiveKind, Field, GroupId, IN_PLACE, Layout, Pattern};
use itertools::Itertools;

use super::{Buffer, List, NodeId, Role, Slice, links::Joined, shmem};
use crate::{
    job::Member,
    ops::{CollectiveId, Rules, own_root},
};

/// Where there is no hub, a rank depends on at most these others: those that came last.
pub(crate) const MAX_SOURCES: usize = 64;

/// Whose data a rank gets.
#[derive(Clone, PartialEq)]
enum Sources {
    Nobody,
    /// Every rank that gives any. Between two groups, every such rank of the other.
    Givers,
    /// By their positions in the group.
    Listed(Box<[u32]>),
    /// The trace does not say.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Flow {
    pattern: Pattern,
    position: u32,
    /// Of an intercommunicator.
    half: Option<bool>,
    gives: bool,
    sources: Sources,
    /// Where it gets all that its group gives, with the size of that group, if it does not say how much that is.
    collects: Option<Box<(Buffer, u32)>>,
}

/// A collective as a call describes it.
#[derive(Clone)]
pub(crate) struct Plan {
    pub group: GroupId,
    pub flow: Flow,
    pub bytes: u64,
    /// In the group, if it has one that is a rank.
    pub root: Option<i64>,
    is_root: bool,
    reduces: bool,
    slices: [Option<Slice>; 2],
}

#[derive(Clone)]
pub(crate) struct Part {
    pub id: CollectiveId,
    pub flow: Flow,
    pub first: NodeId,
    pub last: NodeId,
}

impl Part {
    /// Of a constructor, say.
    pub(crate) fn has_no_edges(&self) -> bool {
        self.flow.pattern == Pattern::None
    }

    fn hub(&self) -> Option<NodeId> {
        (self.last - self.first == 2).then_some(self.first + 1)
    }
}

impl Plan {
    pub(crate) fn of(member: &Member, layout: &Layout, call: &Call, reduces: bool) -> Self {
        let (arg, id) = (|field| layout.args.get(call.args, field), layout.group(call));
        let (group, pattern) = (member.trace.groups.get(&id), layout.pattern);
        let is_inter = group.is_some_and(|group| group.remote_size > 0);
        let root = arg(Field::Root) as i64;
        let is_root = own_root(member, id) == Some(root);
        let given = arg(Field::Bytes);
        let gotten = if layout.args.has(Field::RecvBytes) { arg(Field::RecvBytes) } else { given };
        let (gives, gets) = match pattern {
            _ if pattern.is_barrier() => (true, true),
            Pattern::OneToAll | Pattern::AllToOne => {
                // UCC's fan-in and fan-out carry no data, only order.
                let is_fan = matches!(kind_of(layout, call), CollectiveKind::Fanin | CollectiveKind::Fanout);
                let (at_root, elsewhere) = (is_root && (is_fan || given.max(gotten) > 0), !is_root && root >= 0);
                match pattern {
                    Pattern::OneToAll => (at_root, elsewhere && (is_fan || gotten > 0)),
                    _ => (elsewhere && (is_fan || given > 0), at_root),
                }
            }
            _ => (given > 0, gotten > 0 || shmem::is_collect(layout)),
        };
        let members = group.map_or(0, |group| group.size);
        let collects = shmem::is_collect(layout).then(|| (Buffer::gotten(member, layout, call), members));
        let flow = Flow {
            pattern,
            position: group.map_or(0, |group| group.own_position()),
            half: group.filter(|_| is_inter).map(|group| group.in_second_half),
            gives,
            sources: if gets { sources(member, layout, call) } else { Sources::Nobody },
            collects: collects.map(Box::new),
        };
        let sides = match Rules::of(layout.layer).has_symmetric_memory {
            true => shmem::sides(member, layout, call, members, is_root),
            false => sides(member, layout, call, [given, gotten], members, is_root, reduces),
        };
        let mut slices = slices(layout, call, sides, is_root, reduces);
        slices[1] = collects.map(|(output, _)| output.unknown().slice(List::Destination, 0)).or(slices[1]);
        let root = Some(root).filter(|_| matches!(pattern, Pattern::OneToAll | Pattern::AllToOne));
        Self { group: id, flow, bytes: given.max(gotten), root, is_root, reduces, slices }
    }

    /// Its nodes in their order. `is_lowest` says that no lower rank of the group is in the graph.
    pub(crate) fn nodes(&self, is_lowest: bool, mut add: impl FnMut(Role, &[Option<Slice>])) {
        let [input, output] = self.slices;
        let hub = if self.reduces { Role::Reduce } else { Role::Join };
        let has_hub = match self.flow.pattern {
            Pattern::AllToOne if self.is_root && self.reduces => return add(Role::Reduce, &self.slices),
            Pattern::Prefix => true,
            Pattern::Neighbours => false,
            Pattern::AllToAll | Pattern::Irregular | Pattern::Barrier | Pattern::FlushingBarrier => {
                is_lowest && self.flow.half.is_none()
            }
            _ => return add(Role::Call, &self.slices),
        };
        add(Role::Call, &[input]);
        if has_hub {
            add(hub, if self.reduces { &self.slices } else { &[] });
        }
        add(Role::Leave, &[output]);
    }
}

fn kind_of(layout: &Layout, call: &Call) -> CollectiveKind {
    CollectiveKind::from_repr(layout.args.get(call.args, Field::Collective)).unwrap_or(CollectiveKind::Unknown)
}

fn sources(member: &Member, layout: &Layout, call: &Call) -> Sources {
    let Some(group) = member.trace.groups.get(&layout.group(call)) else { return Sources::Unknown };
    let get = |item, field| layout.args.get_in_item(item, field);
    let items = layout.args.items(call.args).filter(|item| get(item, Field::RecvBytes) > 0);
    let mut listed: Vec<_> = items.map(|item| get(item, Field::Target) as u32).collect();
    match layout.pattern {
        Pattern::Neighbours => {
            let Some(neighbours) = member.trace.neighbours.get(&group.id) else { return Sources::Unknown };
            listed = match listed.is_empty() {
                true => neighbours.clone(),
                false => listed.iter().filter_map(|&index| neighbours.get(index as usize).copied()).collect(),
            };
        }
        Pattern::Irregular if kind_of(layout, call) == CollectiveKind::Alltoallv => return Sources::Unknown,
        _ if listed.is_empty() => return Sources::Givers,
        _ => {}
    }
    let positions = listed.into_iter().filter_map(|rank| group.peer_position(rank.into()));
    let others: Vec<_> = positions.filter(|&it| it != group.own_position()).sorted_unstable().dedup().collect();
    let is_everyone =
        layout.pattern != Pattern::Neighbours && group.remote_size == 0 && others.len() as u32 + 1 == group.size;
    if is_everyone { Sources::Givers } else { Sources::Listed(others.into()) }
}

/// What it reads and what it writes, each with its bytes.
fn sides(
    member: &Member,
    layout: &Layout,
    call: &Call,
    bytes: [u64; 2],
    members: u32,
    is_root: bool,
    reduces: bool,
) -> [(Buffer, u64); 2] {
    let (mut input, mut output) = (Buffer::given(member, layout, call), Buffer::gotten(member, layout, call));
    let [mut given, mut gotten] = bytes;
    if layout.args.get(call.args, Field::Buffer) == IN_PLACE && reduces {
        input = output;
    }
    if layout.pattern == Pattern::OneToAll && !layout.args.has(Field::RecvBytes) {
        output = if layout.args.has(Field::RecvBuffer) { output } else { input };
        (given, gotten) = if is_root { (given, 0) } else { (0, gotten) };
    }
    // UCC's bytes are the larger of the two sides. They do not tell a member's own share of a v form.
    if Rules::of(layout.layer).has_generic_collective {
        gotten = match kind_of(layout, call) {
            CollectiveKind::Reduce if !is_root => 0,
            CollectiveKind::ReduceScatter => gotten / u64::from(members.max(1)),
            CollectiveKind::ReduceScatterv => 0,
            _ => gotten,
        };
    }
    [(input, given), (output, gotten)]
}

/// A reduction has both, known or not.
fn slices(layout: &Layout, call: &Call, sides: [(Buffer, u64); 2], is_root: bool, reduces: bool) -> [Option<Slice>; 2] {
    let [(input, given), (output, gotten)] = sides;
    let side = |buffer: Buffer, list, total: u64, [bytes, displacement]: [Field; 2]| {
        let get = |item, field| layout.args.get_in_item(item, field);
        let blocks = layout.args.items(call.args).filter(|item| get(item, bytes) > 0 && !reduces);
        let blocks = blocks.map(|item| buffer.slice_at(list, get(item, displacement), get(item, bytes)));
        let is_shown = reduces && (total > 0 || layout.pattern != Pattern::AllToOne || is_root)
            || total > 0 && (buffer.is_known() || Rules::of(layout.layer).has_symmetric_memory);
        is_shown.then(|| blocks.reduce(Slice::with).unwrap_or_else(|| buffer.slice(list, total)))
    };
    [
        side(input, List::Source, given, [Field::Bytes, Field::Displacement]),
        side(output, List::Destination, gotten, [Field::RecvBytes, Field::RecvDisplacement]),
    ]
}

/// Gives each part of a collect the length of what all of them give. Returns how many are left without.
pub(crate) fn place_collected(graph: &mut impl Joined, parts: &[Part]) -> u64 {
    let collecting = || parts.iter().filter_map(|part| Some((part, *part.flow.collects.as_deref()?)));
    let count = collecting().count();
    if collecting().any(|(_, (_, members))| members as usize != count) {
        return count as u64;
    }
    let given = collecting().filter_map(|(part, _)| graph.get(part.first));
    let total = given.fold(0, |total, node| node.bytes.saturating_add(total));
    for (part, (output, _)) in collecting() {
        graph
            .get_mut(part.last)
            .into_iter()
            .for_each(|node| node.slices = [output.slice(List::Destination, total)].into());
    }
    0
}

/// Joins the parts of one collective, which are in the order of their ranks. False if some dependency is left out.
pub(crate) fn join(graph: &mut impl Joined, parts: &mut [Part]) -> bool {
    let pattern = parts[0].flow.pattern;
    if parts.iter().any(|part| part.flow.pattern != pattern) {
        return false;
    }
    let hub_owner =
        parts.iter().find_map(|part| Some((part.hub()?, part.flow.gives && part.flow.sources == Sources::Givers)));
    let hub = hub_owner.filter(|&(_, needs_all)| needs_all).map(|(hub, _)| hub);
    parts.sort_by_key(|part| part.flow.position);
    let givers: Vec<_> = parts.iter().filter(|part| part.flow.gives).collect();
    match pattern {
        Pattern::None | Pattern::Fence => true,
        Pattern::Prefix => {
            let hubs: Vec<_> = givers.iter().filter_map(|part| part.hub()).collect();
            hubs.windows(2).for_each(|pair| graph.depend(pair[0], pair[1]));
            true
        }
        _ => {
            let (mut is_whole, mut meets_at_hub) = (true, false);
            for getter in parts.iter() {
                match hub.filter(|_| getter.flow.sources == Sources::Givers || lists_all(getter, &givers)) {
                    Some(hub) if getter.hub() == Some(hub) => meets_at_hub = true,
                    Some(hub) => graph.depend(hub, getter.last),
                    None => is_whole &= join_directly(graph, getter, &givers),
                }
            }
            if let Some(hub) = hub.filter(|_| meets_at_hub) {
                let others = givers.iter().filter(|part| part.hub() != Some(hub));
                gather(graph, hub, others.map(|part| part.first).collect());
            }
            is_whole
        }
    }
}

fn lists_all(getter: &Part, givers: &[&Part]) -> bool {
    let Sources::Listed(listed) = &getter.flow.sources else { return false };
    let is_listed = |giver: &&Part| giver.first == getter.first || listed.binary_search(&giver.flow.position).is_ok();
    listed.len() + 1 >= givers.len() && givers.iter().all(is_listed)
}

fn join_directly(graph: &mut impl Joined, getter: &Part, givers: &[&Part]) -> bool {
    let is_other = |giver: &&&Part| {
        giver.first != getter.first && (giver.flow.half.is_none() || giver.flow.half != getter.flow.half)
    };
    let at = |position: &u32| {
        givers.binary_search_by_key(position, |giver| giver.flow.position).ok().map(|at| givers[at].first)
    };
    let mut sources: Vec<_> = match &getter.flow.sources {
        Sources::Nobody => return true,
        Sources::Unknown => return false,
        Sources::Givers => givers.iter().filter(is_other).map(|giver| giver.first).collect(),
        Sources::Listed(positions) => positions.iter().filter_map(at).collect(),
    };
    let is_whole = sources.len() <= MAX_SOURCES || getter.flow.pattern == Pattern::AllToOne;
    if !is_whole {
        sources.select_nth_unstable_by_key(MAX_SOURCES, |&id| (std::cmp::Reverse(graph.begin_of(id)), id));
        sources.truncate(MAX_SOURCES);
    }
    gather(graph, getter.last, sources);
    is_whole
}

/// A reduction also gets its sources' slices.
fn gather(graph: &mut impl Joined, node: NodeId, sources: Vec<NodeId>) {
    sources.iter().for_each(|&source| graph.depend(source, node));
    if let Some(own) = graph.get(node).filter(|own| own.label.task == super::task::REDUCE && !sources.is_empty()) {
        let inputs = [node].into_iter().chain(sources).filter_map(|id| graph.get(id)?.slice(List::Source));
        let inputs = inputs.map(|slice| Slice { list: List::Sources, ..slice });
        let slices: Vec<_> = own.slice(List::Destination).into_iter().chain(inputs).collect();
        if let Some(own) = graph.get_mut(node) {
            own.slices = slices.into();
        }
    }
}
