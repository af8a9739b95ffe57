//! Whom each thread that is inside a call, or polls in vain, waits for.

use std::sync::Arc;

use commtrace_format::{Action, Call, Envelope, Field, GroupId, Layout, Pattern, Property, RequestLists, Site, Ticks};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    check::{
        Inspector, Inspectors, Messages,
        calls::{Inside, OpenCollective, OpenEnd, Operation},
    },
    job::{GroupIndex, Nanos, Rank},
    ops::{Channel, End, FileSeries, Origin, Rules, Window},
    units::sum,
};

/// No MPI buffers a send of this size by default.
const UNBUFFERED_BYTES: u64 = 128 << 10;

/// What it takes to believe that a dependency holds a rank back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Proof {
    None,
    /// The call has lasted a while, so it is not about to return without.
    LongWait,
    /// No rank that could release it has made progress for a while.
    Standstill,
}

#[derive(Clone)]
pub(crate) struct Dependency {
    pub ranks: Arc<[Rank]>,
    /// One of them will do.
    pub is_any: bool,
    pub proof: Proof,
}

#[derive(Default)]
pub(crate) struct Wait {
    pub origin: Origin,
    pub since: Nanos,
    /// Each has the dependencies of one operation, which has none if it can go on.
    pub operations: Vec<Vec<Dependency>>,
    pub is_any: bool,
    /// False for a call that needs no other rank, such as a write to a file.
    pub is_waiting: bool,
    /// The group and the number of the collective that it waits in. The call that makes a group has the number 0.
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
type CollectiveKey = (GroupIndex, Option<u64>);

pub(crate) struct Waits<'a> {
    inspectors: &'a Inspectors<'a>,
    /// Whether each end that has no partner certainly has none, by its rank, its being a send, and its serial number.
    unpaired: FxHashMap<(Rank, bool, u64), bool>,
    unreceived: FxHashMap<Rank, Vec<(Channel, End)>>,
    /// Lists of ranks are shared, so that a thousand ranks in one barrier cost a thousand and not a million.
    members: FxHashMap<GroupIndex, Arc<[Rank]>>,
    absent: FxHashMap<CollectiveKey, (Arc<[Rank]>, bool)>,
    inside_collectives: FxHashSet<(Rank, GroupIndex)>,
    absent_from_files: FxHashMap<(FileSeries, u64), Arc<[Rank]>>,
    world: Arc<[Rank]>,
    untraced: Arc<[Rank]>,
    not_finalizing: Arc<[Rank]>,
    not_joining: Arc<[Rank]>,
    all_whole: bool,
}

impl Dependency {
    pub(crate) fn on_all(ranks: impl Into<Arc<[Rank]>>, proof: Proof) -> Self {
        Self { ranks: ranks.into(), is_any: false, proof }
    }

    /// The same for dependencies that share one list of ranks.
    pub(crate) fn list_id(&self) -> *const Rank {
        self.ranks.as_ptr()
    }
}

fn one(rank: Rank, proof: Proof) -> Dependency {
    Dependency::on_all([rank], proof)
}

/// Such a poll is recorded as one that failed, but nothing can come of it.
pub(crate) fn has_only_null_requests(layout: &Layout, poll: &Inside) -> bool {
    let mut items = layout.args.items(&poll.args);
    let is_null = |item| layout.args.get_in_item(item, Field::Request) == 0;
    Rules::of(layout.layer).has_requests
        && poll.list.as_ref().map_or(items.len() > 0 && items.all(is_null), |list| list.handles().len() == 0)
}

/// Whether it makes a communicator with ranks that its arguments in the trace do not name.
fn joins_unnamed_ranks(layout: &Layout) -> bool {
    layout.results.has(Field::NewComm) && layout.action == Action::Local || layout.is(Property::JoinsRemoteGroup)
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
    pub(crate) fn new(origin: Origin, since: Nanos, operations: Vec<Vec<Dependency>>) -> Self {
        Self { origin, since, operations, is_waiting: true, quiet_since: since, ..Self::default() }
    }

    pub(crate) fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        self.operations.iter().flatten()
    }

    /// Whether its partners have all made the calls that it needs.
    pub(crate) fn could_go_on(&self) -> bool {
        self.dependencies().next().is_none() || self.is_any && self.operations.iter().any(Vec::is_empty)
    }

    /// A loop may end for any reason of its own, so only a standstill shows that it depends on anything.
    fn into_loop(mut self) -> Self {
        self.operations.iter_mut().flatten().for_each(|dependency| dependency.proof = Proof::Standstill);
        Self { is_any: true, ..self }
    }

    pub(crate) fn is_for_anyone(&self) -> bool {
        self.dependencies().next().is_some() && self.dependencies().all(|dependency| dependency.is_any)
    }
}

impl<'a> Waits<'a> {
    pub(crate) fn new(inspectors: &'a Inspectors<'a>, messages: &Messages) -> Self {
        let (mut unpaired, mut unreceived) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (&(channel, is_send), leftovers) in &messages.leftovers {
            let rank = if is_send { channel.from } else { channel.to };
            unpaired.extend(leftovers.ends.iter().map(|(end, is_certain)| ((rank, is_send, end.serial), *is_certain)));
            let sends = leftovers.ends.iter().filter(|_| is_send).map(|(end, _)| (channel, *end));
            unreceived.entry(channel.to).or_default().extend(sends);
        }
        let open = |it: &'a Inspector<'a>| {
            let groups = it.operations.open.values().filter_map(|open| it.member.group_index(open.collective?.group));
            groups.map(|group| (it.member.rank, group))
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

    pub(crate) fn of_polls(&mut self, inspector: &Inspector, polls: &[&Inside]) -> Option<Wait> {
        let mut waits = polls.iter().filter_map(|poll| self.of_call(inspector, poll)).collect::<Vec<_>>().into_iter();
        let mut all = waits.next()?;
        let alternatives = |wait: Wait| if wait.is_any { wait.operations } else { vec![wait.operations.concat()] };
        let first = Wait { operations: std::mem::take(&mut all.operations), ..all };
        all.operations.extend([first].into_iter().chain(waits).flat_map(alternatives));
        Some(all.into_loop())
    }

    /// It waits for any of the rank's requests. With none, it waits for an active message or a write from anyone.
    pub(crate) fn of_progress_loop(&mut self, inspector: &Inspector, (last, since): (Origin, Nanos)) -> Wait {
        let mut open =
            Vec::from_iter(inspector.operations.open.iter().filter(|(_, it)| !Rules::of(it.layer).has_requests));
        open.sort_unstable_by_key(|&(number, _)| number);
        let dependencies =
            |(_, it): &(_, &Operation)| self.of_operation(inspector, it).into_iter().map(|it| it.0).collect();
        let mut operations: Vec<_> = open.iter().map(dependencies).collect();
        if operations.is_empty() {
            operations.push(vec![Dependency { ranks: self.world.clone(), is_any: true, proof: Proof::Standstill }]);
        }
        let wait = Wait::new(open.last().map_or(last, |(_, it)| it.origin), since, operations);
        let bytes = sum(open.iter().map(|(_, it)| it.bytes));
        Wait { is_progress_loop: true, bytes, ..wait.into_loop() }
    }

    /// For a thread that sleeps on a lock after it has posted an operation, as it does in the operation's future.
    pub(crate) fn of_future(&mut self, inspector: &Inspector, (last, since): (Origin, Nanos)) -> Option<Wait> {
        let is_last = |it: &&Operation| {
            Rules::of(it.layer).has_process_groups && it.span.end == since && it.origin.number == last.number
        };
        let operation = inspector.operations.open.values().find(is_last)?;
        let dependencies = Vec::from_iter(self.of_operation(inspector, operation).into_iter().map(|it| it.0));
        let collective =
            operation.collective.and_then(|it| Some((inspector.member.group_index(it.group)?, it.number?)));
        (!dependencies.is_empty())
            .then(|| Wait { collective, ..Wait::new(last, since, vec![dependencies]).into_loop() })
    }

    pub(crate) fn of_call(&mut self, inspector: &Inspector, inside: &Inside) -> Option<Wait> {
        let layout = inspector.layout(inside.origin)?;
        let waited_for = inspector.operations.waited_for(inside);
        let open = || waited_for.iter().copied();
        let found: Vec<_> = open().map(|operation| self.of_operation(inspector, operation)).collect();
        // Where the trace is partial, an operation may be through for all we know. But if none is known to wait, one does.
        let is_any_known = found.iter().flatten().any(|(_, is_known)| *is_known);
        let counted = |(dependency, is_known): (Dependency, bool)| (is_known || !is_any_known).then_some(dependency);
        let mut operations =
            Vec::<Vec<_>>::from_iter(found.into_iter().map(|it| it.into_iter().filter_map(counted).collect()));
        if operations.is_empty() {
            operations.push(self.of_other_call(inspector, layout, inside));
        }
        if joins_unnamed_ranks(layout) && operations.iter().all(Vec::is_empty) && !self.not_joining.is_empty() {
            operations =
                vec![vec![Dependency { ranks: self.not_joining.clone(), is_any: true, proof: Proof::Standstill }]];
        }
        let is_local = match layout.action {
            Action::FileAccess => operations.iter().all(Vec::is_empty),
            Action::Local | Action::Prepare => !layout.is(Property::Enqueues) && !joins_unnamed_ranks(layout),
            _ => false,
        };
        // A blocking function of PyTorch's posts an operation and waits for it, and is known by the former.
        let is_own = |it: &&Operation| Rules::of(it.layer).has_process_groups && it.origin.site == inside.origin.site;
        let origin = open().find(is_own).map_or(inside.origin, |it| it.origin);
        let new_group = GroupId(layout.args.get(&inside.args, Field::NewComm) as u32);
        let made = inspector.member.group_index(new_group).filter(|_| layout.action == Action::Lifecycle);
        Some(Wait {
            is_any: layout.is(Property::AnyOf),
            is_waiting: !is_local
                && !inspector.has_finalized()
                && !open().any(|it| inspector.layout(it.origin).is_some_and(|it| it.action == Action::FileAccess)),
            bytes: sum(open().map(|it| it.bytes)),
            collective: open()
                .filter_map(|it| it.collective)
                .find_map(|it| Some((inspector.member.group_index(it.group)?, it.number.unwrap_or(0))))
                .or_else(|| Some((made?, 0))),
            ..Wait::new(origin, inside.span.begin, operations)
        })
    }

    /// Each with whether it is known to be unmet.
    fn of_operation(&mut self, inspector: &Inspector, operation: &Operation) -> Vec<(Dependency, bool)> {
        let send = operation.send.filter(|_| !operation.properties.has(Property::Buffered)).and_then(|send| {
            let blocks = operation.properties.has(Property::Synchronous) || send.bytes >= UNBUFFERED_BYTES;
            self.of_end(inspector, send, true, if blocks { Proof::None } else { Proof::LongWait })
        });
        let receive = operation.receive.and_then(|receive| match receive.is_wildcard() {
            true => self.of_search(inspector, receive),
            false => self.of_end(inspector, receive, false, Proof::None),
        });
        let collective = operation.collective.and_then(|collective| self.of_collective(inspector, collective));
        [send, receive, collective.map(|dependency| (dependency, true))].into_iter().flatten().collect()
    }

    fn of_end(
        &mut self,
        inspector: &Inspector,
        end: OpenEnd,
        is_send: bool,
        proof: Proof,
    ) -> Option<(Dependency, bool)> {
        let Some(peer) = end.peer else {
            return Some((self.anyone(inspector, end.envelope.group, Proof::Standstill), false));
        };
        let is_whole = |it: &Inspector| it.is_whole && !end.envelope.layer.addresses_workers();
        match (self.unpaired.get(&(inspector.member.rank, is_send, end.serial)), self.inspectors.of(peer)) {
            (Some(true), _) | (_, None) => Some((one(peer, proof), true)),
            (Some(false), _) => Some((one(peer, Proof::LongWait), true)),
            (None, Some(other)) if is_whole(inspector) && is_whole(other) => None,
            (None, Some(_)) => Some((one(peer, Proof::Standstill), false)),
        }
    }

    /// Of a probe, or a receive with a wildcard.
    fn of_search(&mut self, inspector: &Inspector, search: OpenEnd) -> Option<(Dependency, bool)> {
        let waiting = self.unreceived.get(&inspector.member.rank);
        let is_exact = self.all_whole && !search.envelope.layer.addresses_workers();
        if is_exact && waiting.into_iter().flatten().any(|(channel, send)| search.takes(channel, send)) {
            return None;
        }
        let proof = if is_exact { Proof::None } else { Proof::Standstill };
        let dependency = search.peer.map(|peer| one(peer, proof));
        Some((dependency.unwrap_or_else(|| self.anyone(inspector, search.envelope.group, proof)), is_exact))
    }

    fn members(&mut self, inspector: &Inspector, group: GroupId) -> Arc<[Rank]> {
        let Some(index) = inspector.member.group_index(group) else { return self.world.clone() };
        let (job, member) = (self.inspectors.job, inspector.member);
        let listed =
            || if job.is_everyone(member, group) { self.world.clone() } else { job.ranks_of(member, group).into() };
        self.members.entry(index).or_insert_with(listed).clone()
    }

    fn anyone(&mut self, inspector: &Inspector, group: GroupId, proof: Proof) -> Dependency {
        Dependency { ranks: self.members(inspector, group), is_any: true, proof }
    }

    fn of_collective(&mut self, inspector: &Inspector, it: OpenCollective) -> Option<Dependency> {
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
            None if it.needs_all => Some(Dependency::on_all(absent.clone(), proof(Proof::None))),
            None => Some(Dependency::on_all(absent.clone(), proof(Proof::LongWait))),
        }
    }

    fn of_other_call(&mut self, inspector: &Inspector, layout: &Layout, inside: &Inside) -> Vec<Dependency> {
        let (call, args) = (as_call(inside), &inside.args[..]);
        let (arg, group) = (|field| layout.args.get(args, field), layout.group(&call));
        let all =
            |ranks: Arc<[Rank]>, proof| Vec::from_iter((!ranks.is_empty()).then_some(Dependency::on_all(ranks, proof)));
        match layout.action {
            _ if layout.request_list(args).is_some() && inside.list.is_none() => {
                vec![self.anyone(inspector, group, Proof::Standstill)]
            }
            Action::Probe | Action::Claim if layout.args.has(Field::RecvTag) => {
                let peer = if layout.args.has(Field::Source) { arg(Field::Source) as i64 } else { -1 };
                let tag = arg(Field::RecvTag) as i64;
                let envelope = Envelope { layer: layout.layer, group, peer, tag, ignored: tag >> 63 };
                let search = OpenEnd::new(inspector.job, inspector.member, envelope, 0, 0);
                Vec::from_iter(self.of_search(inspector, search).map(|(dependency, _)| dependency))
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
            Action::Lifecycle if layout.args.has(Field::NewComm) && arg(Field::Size) > 0 => {
                let new = GroupId(arg(Field::NewComm) as u32);
                let (index, members) = (inspector.member.group_index(new), self.members(inspector, new));
                let Some((index, made)) =
                    index.and_then(|index| self.inspectors.job.communicators.get_key_value(&index))
                else {
                    return Vec::new();
                };
                let absent = || {
                    let present: FxHashSet<_> = made.ranks.values().collect();
                    (members.iter().copied().filter(|rank| !present.contains(rank)).collect(), true)
                };
                all(self.absent.entry((*index, Some(0))).or_insert_with(absent).0.clone(), Proof::LongWait)
            }
            Action::Lifecycle if layout.args.fixed.is_empty() => all(self.untraced.clone(), Proof::Standstill),
            Action::Synchronise if Rules::of(layout.layer).has_symmetric_memory && layout.args.has(Field::Address) => {
                vec![self.anyone(inspector, group, Proof::Standstill)]
            }
            _ if layout.args.has(Field::Window) => {
                let target = inspector.job.peer_rank(inspector.member, group, arg(Field::Target) as i64);
                let target = target.filter(|_| layout.args.has(Field::Target));
                let (members, is_exclusive) = (self.members(inspector, group), arg(Field::Exclusive) != 0);
                let holds_back = |other: &Rank| {
                    self.holds_window_back(inspector, *other, (group, target), layout, is_exclusive) == Some(true)
                };
                let is_certain = layout.pattern == Pattern::CloseExposure && self.all_whole;
                let proof = if is_certain { Proof::None } else { Proof::Standstill };
                let ranks: Arc<[_]> = members.iter().copied().filter(holds_back).collect();
                // Whom a start is for is known only once it has returned.
                let is_any = layout.pattern == Pattern::OpenAccess;
                Vec::from_iter((!ranks.is_empty()).then_some(Dependency { ranks, is_any, proof }))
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
        let (index, rank, none) = (own.member.group_index(id)?, own.member.rank, Window::default());
        let theirs = self.inspectors.of(other).filter(|it| it.is_whole && own.is_whole && other != rank)?;
        let is_freeing = theirs.open_calls().any(|(_, layout)| layout.action == Action::FreeGroup);
        let [ours, theirs] = [own, theirs].map(|it| it.state.epochs.windows.get(&index).unwrap_or(&none));
        let is_exclusive = wants_exclusive || ours.locks.get(&target) == Some(&true);
        let conflicts = |(held_on, held_alone): (&Option<Rank>, &bool)| {
            (held_on.is_none() || target.is_none() || *held_on == target) && (*held_alone || is_exclusive)
        };
        Some(match layout.pattern {
            _ if layout.action == Action::FreeGroup => !is_freeing,
            Pattern::CloseExposure => theirs.accesses_closed(rank) < ours.exposures_opened(other),
            Pattern::OpenAccess => theirs.exposures_opened(rank) <= ours.accesses_opened(other),
            Pattern::Lock => theirs.locks.iter().any(conflicts),
            _ if !ours.locks.is_empty() => theirs.locks.iter().any(conflicts),
            _ => theirs.exposures_opened(rank) < ours.accesses_opened(other),
        })
    }
}
