//! Whom each thread that is inside a call, or polls in vain, waits for.

use std::sync::Arc;

use commtrace_format::{Action, Call, Envelope, Field, GroupId, Layer, Layout, Pattern, RequestLists, Site, Ticks};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    check::{
        files,
        inspector::{Inside, Inspector, Inspectors, OpenCollective, OpenEnd, Operation},
        messages::Messages,
    },
    model::{Channel, End, GroupIndex, Nanos, Origin, Rank},
};

/// No MPI buffers a send of this size by default.
const UNBUFFERED_BYTES: u64 = 128 << 10;

/// What it takes to believe that a need holds a rank back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    None,
    /// The call has lasted a while, so it is not about to return without.
    LongWait,
    /// No rank that could release it has made progress for a while.
    Standstill,
}

#[derive(Clone)]
pub struct Need {
    pub ranks: Arc<[Rank]>,
    /// One of them will do.
    pub is_any: bool,
    pub proof: Proof,
}

pub struct Wait {
    pub origin: Origin,
    pub since: Nanos,
    /// Each has the needs of one operation, which has none if it can go on.
    pub operations: Vec<Vec<Need>>,
    pub is_any: bool,
    /// False for a call that needs no other rank, such as a write to a file.
    pub is_waiting: bool,
    /// The group and the number of the collective that it waits in.
    pub collective: Option<(GroupIndex, u64)>,
    /// What its open messages may have to move.
    pub bytes: u64,
    /// It is a loop of progress calls, and `origin` is its newest request or else its last call.
    pub is_progress_loop: bool,
    /// It is a loop of polls with neither sleep nor measurable work in it.
    pub is_spinning: bool,
    /// It is a loop of polls that has time for a little work.
    pub may_be_working: bool,
    /// The last time that any rank which could release it made progress.
    pub quiet_since: Nanos,
}

/// A group, and the number of one of its collectives if that is known.
type Turn = (GroupIndex, Option<u64>);

pub struct Waits<'a> {
    inspectors: &'a Inspectors<'a>,
    /// Whether each end that has no partner certainly has none, by its rank, its being a send, and its serial number.
    unpaired: FxHashMap<(Rank, bool, u64), bool>,
    unreceived: FxHashMap<Rank, Vec<(Channel, End)>>,
    /// Lists of ranks are shared, so that a thousand ranks in one barrier cost a thousand and not a million.
    members: FxHashMap<GroupIndex, Arc<[Rank]>>,
    absent: FxHashMap<Turn, (Arc<[Rank]>, bool)>,
    inside_collectives: FxHashSet<(Rank, GroupIndex)>,
    absent_from_files: FxHashMap<(files::Series, u64), Arc<[Rank]>>,
    world: Arc<[Rank]>,
    untraced: Arc<[Rank]>,
    not_finalizing: Arc<[Rank]>,
    not_joining: Arc<[Rank]>,
    all_whole: bool,
}

fn one(rank: Rank, proof: Proof) -> Need {
    Need { ranks: [rank].into(), is_any: false, proof }
}

/// Such a poll is recorded as one that failed, but nothing can come of it.
pub fn has_only_null_requests(layout: &Layout, poll: &Inside) -> bool {
    let mut items = layout.args.items(&poll.args);
    let is_null = |item| layout.args.get_in_item(item, Field::Request) == 0;
    layout.layer == Layer::Mpi
        && poll.list.as_ref().map_or(items.len() > 0 && items.all(is_null), |list| list.handles().len() == 0)
}

/// Whether it makes a communicator with ranks that its arguments in the trace do not name.
pub fn joins_unnamed_ranks(layout: &Layout) -> bool {
    layout.results.has(Field::NewComm) && layout.action == Action::Local || layout.name == "MPI_Intercomm_create"
}

/// For what reads a call's arguments.
fn as_call(inside: &Inside) -> Call<'_> {
    Call {
        function: inside.origin.function,
        site: Site::default(),
        thread: 0,
        depth: 0,
        begin: Ticks(0),
        end: Ticks(0),
        returned: false,
        count: 1,
        busy: Ticks(0),
        args: &inside.args,
        results: &[],
        request_lists: RequestLists::NONE,
    }
}

impl Wait {
    pub fn new(origin: Origin, since: Nanos, operations: Vec<Vec<Need>>) -> Self {
        Self {
            origin,
            since,
            operations,
            is_any: false,
            is_waiting: true,
            collective: None,
            bytes: 0,
            is_progress_loop: false,
            is_spinning: false,
            may_be_working: false,
            quiet_since: since,
        }
    }

    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.operations.iter().flatten()
    }

    /// Whether its partners have all made the calls that it needs.
    pub fn could_go_on(&self) -> bool {
        self.needs().next().is_none() || self.is_any && self.operations.iter().any(Vec::is_empty)
    }

    /// A loop may end for any reason of its own, so only a standstill shows that it needs anything.
    fn into_loop(mut self) -> Self {
        self.operations.iter_mut().flatten().for_each(|need| need.proof = Proof::Standstill);
        Self { is_any: true, ..self }
    }

    pub fn is_for_anyone(&self) -> bool {
        let mut needs = self.operations.iter().flatten().peekable();
        needs.peek().is_some() && needs.all(|need| need.is_any)
    }
}

impl<'a> Waits<'a> {
    pub fn new(inspectors: &'a Inspectors<'a>, messages: &Messages) -> Self {
        let (mut unpaired, mut unreceived) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (&(channel, is_send), leftovers) in &messages.leftovers {
            let rank = if is_send { channel.from } else { channel.to };
            unpaired.extend(leftovers.ends.iter().map(|(end, is_certain)| ((rank, is_send, end.serial), *is_certain)));
            unreceived
                .entry(channel.to)
                .or_default()
                .extend(leftovers.ends.iter().filter(|_| is_send).map(|(end, _)| (channel, *end)));
        }
        let open = |it: &'a Inspector<'a>| {
            it.operations
                .values()
                .filter_map(move |open| Some((it.member.rank, it.member.group_index(open.collective?.group)?)))
        };
        let world: Arc<[_]> = (0..inspectors.job.size).map(Rank).collect();
        let chosen = |is_chosen: &dyn Fn(Option<&Inspector>) -> bool| {
            world.iter().copied().filter(|&rank| is_chosen(inspectors.of(rank))).collect()
        };
        Self {
            inspectors,
            unpaired,
            unreceived,
            members: FxHashMap::default(),
            absent: FxHashMap::default(),
            inside_collectives: inspectors.all.iter().flat_map(open).collect(),
            absent_from_files: FxHashMap::default(),
            not_joining: chosen(&|it| it.is_none_or(|it| !it.open_calls().any(|(_, it)| joins_unnamed_ranks(it)))),
            untraced: chosen(&|it| it.is_none()),
            not_finalizing: chosen(&|it| it.is_none_or(|it| !it.has_finalized())),
            all_whole: inspectors.all.len() == world.len() && inspectors.all.iter().all(|it| it.is_whole),
            world,
        }
    }

    pub fn of_polls(&mut self, inspector: &Inspector, polls: &[&Inside]) -> Option<Wait> {
        let mut waits = polls.iter().filter_map(|poll| self.of_call(inspector, poll)).collect::<Vec<_>>().into_iter();
        let mut all = waits.next()?;
        let alternatives = |wait: Wait| if wait.is_any { wait.operations } else { vec![wait.operations.concat()] };
        let first = Wait { operations: std::mem::take(&mut all.operations), ..all };
        all.operations.extend([first].into_iter().chain(waits).flat_map(alternatives));
        Some(all.into_loop())
    }

    /// It waits for any of the rank's requests. With none, it waits for an active message or a write from anyone.
    pub fn of_progress_loop(&mut self, inspector: &Inspector, (last, since): (Origin, Nanos)) -> Wait {
        let mut open = Vec::from_iter(inspector.operations.iter().filter(|(_, it)| it.layer != Layer::Mpi));
        open.sort_unstable_by_key(|&(number, _)| number);
        let needs = |(_, it): &(_, &Operation)| self.of_operation(inspector, it).into_iter().map(|it| it.0).collect();
        let mut operations: Vec<_> = open.iter().map(needs).collect();
        if operations.is_empty() {
            operations.push(vec![Need { ranks: self.world.clone(), is_any: true, proof: Proof::Standstill }]);
        }
        let wait = Wait::new(open.last().map_or(last, |(_, it)| it.origin), since, operations);
        let bytes = open.iter().fold(0, |sum: u64, (_, it)| sum.saturating_add(it.bytes));
        Wait { is_progress_loop: true, bytes, ..wait.into_loop() }
    }

    pub fn of_call(&mut self, inspector: &Inspector, inside: &Inside) -> Option<Wait> {
        let layout = inspector.layout(inside.origin)?;
        let waited_for = inspector.waited_for(inside);
        let open = || waited_for.iter().copied();
        let mut operations: Vec<_> = open().map(|operation| self.of_operation(inspector, operation)).collect();
        // Where the trace is partial, an operation may be through for all we know. But if none is known to wait, one does.
        if operations.iter().flatten().any(|(_, is_known)| *is_known) {
            operations.iter_mut().for_each(|needs| needs.retain(|(_, is_known)| *is_known));
        }
        let mut operations: Vec<Vec<_>> =
            operations.into_iter().map(|needs| needs.into_iter().map(|(need, _)| need).collect()).collect();
        if operations.is_empty() {
            operations.push(self.of_other_call(inspector, layout, inside));
        }
        if joins_unnamed_ranks(layout) && operations.iter().all(Vec::is_empty) && !self.not_joining.is_empty() {
            operations = vec![vec![Need { ranks: self.not_joining.clone(), is_any: true, proof: Proof::Standstill }]];
        }
        let is_local = match layout.action {
            Action::FileAccess => operations.iter().all(Vec::is_empty),
            Action::Local | Action::Prepare => !layout.layer.enqueues() && !joins_unnamed_ranks(layout),
            _ => false,
        };
        Some(Wait {
            is_any: ["any", "some"].iter().any(|end| layout.name.ends_with(end)),
            is_waiting: !is_local
                && !inspector.has_finalized()
                && !open().any(|it| inspector.layout(it.origin).is_some_and(|it| it.action == Action::FileAccess)),
            bytes: open().fold(0, |sum, it| sum.saturating_add(it.bytes)),
            collective: open()
                .filter_map(|it| it.collective)
                .find_map(|it| Some((inspector.member.group_index(it.group)?, it.number.unwrap_or(0)))),
            ..Wait::new(inside.origin, inside.span.begin, operations)
        })
    }

    /// Each with whether it is known to be unmet.
    fn of_operation(&mut self, inspector: &Inspector, operation: &Operation) -> Vec<(Need, bool)> {
        let name = inspector.layout(operation.origin).map_or("", |layout| &layout.name).to_lowercase();
        let send = operation.send.filter(|_| !name.contains("bsend")).and_then(|send| {
            let proof =
                if name.contains("ssend") || send.bytes >= UNBUFFERED_BYTES { Proof::None } else { Proof::LongWait };
            self.of_end(inspector, send, true, proof)
        });
        let receive = operation.receive.and_then(|receive| match receive.is_wildcard() {
            true => self.of_search(inspector, receive),
            false => self.of_end(inspector, receive, false, Proof::None),
        });
        let collective = operation.collective.and_then(|collective| self.of_collective(inspector, collective));
        [send, receive, collective.map(|need| (need, true))].into_iter().flatten().collect()
    }

    fn of_end(&mut self, inspector: &Inspector, end: OpenEnd, is_send: bool, proof: Proof) -> Option<(Need, bool)> {
        let Some(peer) = end.peer else {
            return Some((self.anyone(inspector, end.envelope.group, Proof::Standstill), false));
        };
        let is_whole = |it: &Inspector| it.is_whole && !end.envelope.layer.has_mailboxes();
        match (self.unpaired.get(&(inspector.member.rank, is_send, end.serial)), self.inspectors.of(peer)) {
            (Some(true), _) | (_, None) => Some((one(peer, proof), true)),
            (Some(false), _) => Some((one(peer, Proof::LongWait), true)),
            (None, Some(other)) if is_whole(inspector) && is_whole(other) => None,
            (None, Some(_)) => Some((one(peer, Proof::Standstill), false)),
        }
    }

    /// Of a probe, or a receive with a wildcard.
    fn of_search(&mut self, inspector: &Inspector, search: OpenEnd) -> Option<(Need, bool)> {
        let waiting = self.unreceived.get(&inspector.member.rank);
        let is_exact = self.all_whole && !search.envelope.layer.has_mailboxes();
        if is_exact && waiting.into_iter().flatten().any(|(channel, send)| search.takes(channel, send)) {
            return None;
        }
        let proof = if is_exact { Proof::None } else { Proof::Standstill };
        Some((
            search.peer.map_or_else(|| self.anyone(inspector, search.envelope.group, proof), |peer| one(peer, proof)),
            is_exact,
        ))
    }

    fn members(&mut self, inspector: &Inspector, group: GroupId) -> Arc<[Rank]> {
        let Some(index) = inspector.member.group_index(group) else { return self.world.clone() };
        let is_everyone =
            inspector.member.trace.groups.get(&group).is_some_and(|it| it.size as usize == self.world.len());
        let listed = || {
            if is_everyone { self.world.clone() } else { self.inspectors.job.ranks_of(inspector.member, group).into() }
        };
        self.members.entry(index).or_insert_with(listed).clone()
    }

    fn anyone(&mut self, inspector: &Inspector, group: GroupId, proof: Proof) -> Need {
        Need { ranks: self.members(inspector, group), is_any: true, proof }
    }

    fn of_collective(&mut self, inspector: &Inspector, it: OpenCollective) -> Option<Need> {
        let (group, members) = (inspector.member.group_index(it.group)?, self.members(inspector, it.group));
        let (absent, is_exact) = self.absent.entry((group, it.number)).or_insert_with(|| {
            let mut is_exact = true;
            let is_absent = |&rank: &Rank| {
                let Some(other) = self.inspectors.of(rank) else { return true };
                let known = other.count_on(group).zip(it.number).map(|(count, number)| count < number);
                is_exact &= known.is_some() && other.member.trace.has_tail();
                known.unwrap_or(!self.inside_collectives.contains(&(rank, group)))
            };
            (members.iter().copied().filter(is_absent).collect(), is_exact)
        });
        let proof = |proof| if *is_exact { proof } else { Proof::Standstill };
        match it.root.filter(|root| absent.binary_search(root).is_ok()) {
            Some(root) => Some(one(root, proof(Proof::None))),
            None if absent.is_empty() => None,
            None => Some(Need {
                ranks: absent.clone(),
                is_any: false,
                proof: proof(if it.needs_all { Proof::None } else { Proof::LongWait }),
            }),
        }
    }

    fn of_other_call(&mut self, inspector: &Inspector, layout: &Layout, inside: &Inside) -> Vec<Need> {
        let (call, args) = (as_call(inside), &inside.args[..]);
        let (arg, group) = (|field| layout.args.get(args, field), layout.group(&call));
        let all = |ranks: Arc<[Rank]>, proof| {
            Vec::from_iter((!ranks.is_empty()).then_some(Need { ranks, is_any: false, proof }))
        };
        match layout.action {
            _ if layout.request_list(args).is_some() && inside.list.is_none() => {
                vec![self.anyone(inspector, group, Proof::Standstill)]
            }
            Action::Probe | Action::Claim if layout.args.has(Field::RecvTag) => {
                let (peer, tag) = (
                    if layout.args.has(Field::Source) { arg(Field::Source) as i64 } else { -1 },
                    arg(Field::RecvTag) as i64,
                );
                let envelope = Envelope { layer: layout.layer, group, peer, tag, ignored: tag >> 63 };
                self.of_search(inspector, inspector.open_end(envelope, 0, 0))
                    .map(|(need, _)| need)
                    .into_iter()
                    .collect()
            }
            Action::FileAccess => {
                let Some((group, series)) = inspector.files.series(inspector.member, layout, &call) else {
                    return Vec::new();
                };
                let (members, count) = (self.members(inspector, group), inspector.files.count(series));
                let is_behind = |&rank: &Rank| {
                    self.inspectors.of(rank).is_some_and(|it| it.is_whole && it.files.count(series) < count)
                };
                let absent = || members.iter().copied().filter(is_behind).collect();
                all(self.absent_from_files.entry((series, count)).or_insert_with(absent).clone(), Proof::LongWait)
            }
            Action::Lifecycle if inspector.has_finalized() => all(self.not_finalizing.clone(), Proof::Standstill),
            Action::Lifecycle if layout.args.has(Field::NewComm) && arg(Field::Size) == self.world.len() as u64 => {
                let index = inspector.member.group_index(GroupId(arg(Field::NewComm) as u32));
                let Some((index, made)) =
                    index.and_then(|index| self.inspectors.job.communicators.get_key_value(&index))
                else {
                    return Vec::new();
                };
                let absent = || {
                    let present: FxHashSet<_> = made.ranks.values().collect();
                    (self.world.iter().copied().filter(|rank| !present.contains(rank)).collect(), true)
                };
                all(self.absent.entry((*index, Some(0))).or_insert_with(absent).0.clone(), Proof::LongWait)
            }
            Action::Lifecycle if layout.args.fixed.is_empty() => all(self.untraced.clone(), Proof::Standstill),
            Action::Synchronise if layout.layer == Layer::Shmem && layout.args.has(Field::Address) => {
                vec![self.anyone(inspector, group, Proof::Standstill)]
            }
            _ if layout.args.has(Field::Window) => {
                let target = self
                    .inspectors
                    .job
                    .peer_rank(inspector.member, group, arg(Field::Target) as i64)
                    .filter(|_| layout.args.has(Field::Target));
                let members = self.members(inspector, group);
                let holds_back = |other: &Rank| {
                    self.holds_window_back(inspector, *other, (group, target), layout, arg(Field::Exclusive) != 0)
                        == Some(true)
                };
                let proof = if layout.pattern == Pattern::EndExposure && self.all_whole {
                    Proof::None
                } else {
                    Proof::Standstill
                };
                // Whom a start is for is known only once it has returned.
                let ranks: Arc<[_]> = members.iter().copied().filter(holds_back).collect();
                Vec::from_iter((!ranks.is_empty()).then_some(Need {
                    ranks,
                    is_any: layout.pattern == Pattern::Reach,
                    proof,
                }))
            }
            _ => Vec::new(),
        }
    }

    fn holds_window_back(
        &self,
        own: &Inspector,
        other: Rank,
        (id, target): (GroupId, Option<Rank>),
        layout: &Layout,
        wants_exclusive: bool,
    ) -> Option<bool> {
        let (index, rank, none) = (own.member.group_index(id)?, own.member.rank, Default::default());
        let theirs = self.inspectors.of(other).filter(|it| it.is_whole && own.is_whole && other != rank)?;
        let is_freeing = theirs.open_calls().any(|(_, layout)| layout.action == Action::FreeGroup);
        let [ours, theirs] = [own, theirs].map(|it| it.windows.0.get(&index).unwrap_or(&none));
        let count = |counts: &std::collections::BTreeMap<Rank, u64>, rank| counts.get(&rank).copied().unwrap_or(0);
        let is_exclusive = wants_exclusive || ours.locks.get(&target) == Some(&true);
        let conflicts = |(held_on, held_alone): (&Option<Rank>, &bool)| {
            (held_on.is_none() || target.is_none() || *held_on == target) && (*held_alone || is_exclusive)
        };
        Some(match layout.pattern {
            _ if layout.action == Action::FreeGroup => !is_freeing,
            Pattern::EndExposure => count(&theirs.ended_reaches, rank) < count(&ours.exposures, other),
            Pattern::Reach => count(&theirs.exposures, rank) <= count(&ours.reaches, other),
            Pattern::Lock => theirs.locks.iter().any(conflicts),
            _ if !ours.locks.is_empty() => theirs.locks.iter().any(conflicts),
            _ => count(&theirs.exposures, rank) < count(&ours.reaches, other),
        })
    }
}
