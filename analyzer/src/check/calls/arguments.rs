//! Calls that are wrong on their own, by their words: ranks and tags, buffers, operations and datatypes.

use commtrace_format::{Action, Field, Group, IN_PLACE, Pattern, Property, Reduction, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Faults,
    datatypes::{blocks, predefined_parts, shared_bytes},
    signatures::Signature,
};
use crate::{
    check::Rule,
    graph::{Buffer, List},
    job::Member,
    ops::{CallView, Rules, basic_types, reduction_name},
};

/// No address lies in the first page. With `MPI_BOTTOM`, datatypes or displacements lead beyond it.
const FIRST_ADDRESS: u64 = 4096;
const UNDEFINED_COLOR: i64 = -32766;
/// So many elements of a datatype are enough to show whether they overlap each other.
const MAX_ELEMENTS: u64 = 64;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Arguments {
    pub calls: u64,
    /// What is wrong with each use of datatypes that has been judged, if anything.
    judged: FxHashMap<Use, Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Use {
    Reduction { datatype: u64, reduction: u64, is_access: bool },
    Receiving { datatype: u64, count: u64 },
    Transfer { datatypes: [u64; 2], bytes: u64 },
}

struct Judge<'a> {
    member: &'a Member,
    view: &'a CallView<'a>,
    faults: &'a mut Faults,
    judged: &'a mut FxHashMap<Use, Option<String>>,
}

impl Arguments {
    #[inline]
    pub(crate) fn observe(&mut self, member: &Member, view: &CallView, faults: &mut Faults) {
        let CallView { call, layout, .. } = view;
        self.calls = self.calls.saturating_add(call.count);
        if matches!(layout.action, Action::Complete | Action::Lifecycle | Action::Start) {
            return;
        }
        let (mut judge, group) =
            (Judge { member, view, faults, judged: &mut self.judged }, member.trace.groups.get(&layout.group(call)));
        let is_mpi = Rules::of(layout.layer).has_datatypes;
        // Other runtimes have their own ways to name ranks, and refuse a bad one themselves.
        if let Some(group) = group.filter(|_| is_mpi || !call.returned || layout.error(call) != 0) {
            judge.ranks(group, is_mpi);
        }
        if is_mpi {
            judge.tags();
            judge.buffers(group);
            if layout.action != Action::Transfer {
                judge.others();
            }
        }
    }
}

impl Judge<'_> {
    #[inline(always)]
    fn arg(&self, field: Field) -> u64 {
        self.view.layout.args.get(self.view.call.args, field)
    }

    #[inline(always)]
    fn has(&self, field: Field) -> bool {
        self.view.layout.args.has(field)
    }

    fn fault(&mut self, rule: Rule, clause: impl FnOnce() -> String) {
        self.faults.add(self.view, rule, clause);
    }

    fn judge(&mut self, rule: Rule, it: Use) {
        if let Some(clause) = self.judged.entry(it).or_insert_with(|| it.fault(self.member)) {
            self.faults.add(self.view, rule, || clause.clone());
        }
    }

    #[inline]
    fn ranks(&mut self, group: &Group, is_mpi: bool) {
        let size = if group.remote_size > 0 { group.remote_size } else { group.size };
        for field in [Field::Dest, Field::Source, Field::Root, Field::Target] {
            let rank = self.arg(field) as i64;
            let is_valid = match (field, rank) {
                (_, 0..) => rank < size.into() || !self.has(field),
                (_, peer::INVALID) => false,
                _ if !is_mpi => true,
                (Field::Root, _) => group.remote_size > 0 && rank != peer::ANY,
                _ => rank == peer::NULL || rank == peer::ANY && field == Field::Source,
            };
            if !is_valid {
                let name = <&str>::from(field);
                self.fault(if field == Field::Root && is_mpi { Rule::Root } else { Rule::Rank }, || match rank {
                    0.. => format!("has {rank} as its {name}, in a group of {size} ranks"),
                    _ => format!("has a negative rank as its {name}"),
                });
            }
        }
    }

    #[inline]
    fn tags(&mut self) {
        let max = self.member.trace.mpi.map_or(i64::MAX, |it| it.max_tag as i64);
        for field in [Field::Tag, Field::RecvTag] {
            match self.arg(field) as i64 {
                peer::ANY if field == Field::RecvTag => {}
                peer::ANY => {
                    self.fault(Rule::Tag, || "has MPI_ANY_TAG, which is negative, as the tag of a send".into())
                }
                ..0 => self.fault(Rule::Tag, || "has a negative tag".into()),
                tag if tag > max => self.fault(Rule::Tag, || format!("has the tag {tag}, and MPI_TAG_UB is {max}")),
                _ => {}
            }
        }
    }

    #[inline]
    fn buffers(&mut self, group: Option<&Group>) {
        let CallView { call, layout, .. } = self.view;
        let is_idle = |field| self.arg(field) as i64 == peer::NULL;
        let (sends, receives) =
            (!is_idle(Field::Dest) && !is_idle(Field::Target), !is_idle(Field::Source) && !is_idle(Field::Target));
        let [given, gotten] = [(Field::Bytes, sends), (Field::RecvBytes, receives)]
            .map(|(field, moves)| if moves { self.arg(field) } else { 0 });
        // The first rank of MPI_Exscan gets nothing.
        let may_get_nothing = layout.pattern == Pattern::Prefix && group.is_none_or(|it| it.rank == 0);
        if given > 0 && self.arg(Field::Buffer) == 0 && self.has(Field::Buffer) {
            self.null_buffer([Field::Datatype, Field::Displacement], given);
        }
        if gotten > 0 && self.arg(Field::RecvBuffer) == 0 && !may_get_nothing {
            self.null_buffer([Field::RecvDatatype, Field::RecvDisplacement], gotten);
        }
        if gotten > 0 && layout.args.items(call.args).len() > 0 {
            self.blocks_of_peers();
        } else if gotten > 0 && self.arg(Field::RecvBuffer) != IN_PLACE {
            self.receiving(Field::RecvDatatype, gotten);
        }
        if given > 0 && gotten > 0 && !layout.is(Property::ReplacesBuffer) {
            self.aliasing([given, gotten]);
        }
    }

    #[cold]
    fn null_buffer(&mut self, [datatype, displacement]: [Field; 2], bytes: u64) {
        let CallView { call, layout, .. } = self.view;
        let starts_at_null = |id| {
            let bounds = self.member.trace.datatypes.get(&id).and_then(|it| it.true_bounds);
            bounds.is_some_and(|(first, _)| first.unsigned_abs() < FIRST_ADDRESS)
        };
        let is_near = |item| {
            let own_type = layout.args.get_in_item(item, Field::Datatype);
            layout.args.get_in_item(item, displacement) < FIRST_ADDRESS && (own_type == 0 || starts_at_null(own_type))
        };
        if starts_at_null(self.arg(datatype)) && layout.args.items(call.args).all(is_near) {
            let which = if datatype == Field::Datatype { "buffer" } else { "receive buffer" };
            self.fault(Rule::Buffer, || format!("has a null pointer as its {which}, for {bytes} bytes"));
        }
    }

    #[inline]
    fn receiving(&mut self, datatype: Field, bytes: u64) {
        let (footprints, datatype) = (&self.member.trace.footprints, self.arg(datatype));
        if let Some(it) = (!footprints.is_empty()).then(|| footprints.get(&datatype)).flatten() {
            let are_apart = it.extent.unsigned_abs() >= it.length as u64;
            let count = (bytes / it.size).min(if are_apart { 1 } else { MAX_ELEMENTS });
            self.judge(Rule::Overlap, Use::Receiving { datatype, count });
        }
    }

    /// Of a `v` or `w` form.
    fn blocks_of_peers(&mut self) {
        let (CallView { call, layout, .. }, all) = (self.view, &self.member.trace.datatypes);
        let (mut ranges, mut owned) = (Vec::new(), Vec::new());
        for item in layout.args.items(call.args) {
            let get = |field| layout.args.get_in_item(item, field);
            let id = Some(get(Field::Datatype)).filter(|&it| it != 0).unwrap_or(self.arg(Field::RecvDatatype));
            let Some(datatype) = all.get(&id).filter(|it| it.size > 0 && get(Field::RecvBytes) > 0) else { continue };
            // Displacements may be negative.
            let address = get(Field::RecvDisplacement).wrapping_add(1 << 63);
            let is_known = blocks(all, datatype, address, get(Field::RecvBytes) / datatype.size, &mut ranges).is_some();
            if !is_known || owned.len() > super::datatypes::MAX_BLOCKS {
                return;
            }
            owned.extend(ranges.drain(..).map(|range| (range, get(Field::Target))));
        }
        if let Some((bytes, [one, other])) = shared_bytes(owned) {
            let whose = if layout.pattern == Pattern::Neighbours { "neighbour" } else { "rank" };
            match one == other {
                true => {
                    self.fault(Rule::Overlap, || format!("receives into a datatype that names {bytes} bytes twice"))
                }
                false => self.fault(Rule::Displacements, || {
                    format!(
                        "has displacements by which the blocks of {whose}s {one} and {other} overlap in {bytes} bytes"
                    )
                }),
            }
        }
    }

    fn aliasing(&mut self, [given, gotten]: [u64; 2]) {
        let CallView { call, layout, .. } = self.view;
        let solid = |buffer: Buffer, bytes| {
            Some(buffer.slice(List::Source, bytes)).filter(|it| buffer.is_known() && it.group == 0)
        };
        let from = solid(Buffer::given(self.member, layout, call), given);
        let to = solid(Buffer::gotten(self.member, layout, call), gotten);
        let is_plain = layout.args.items(call.args).len() == 0
            && self.arg(Field::Buffer) != IN_PLACE
            && layout.pattern != Pattern::Neighbours
            && layout.action != Action::Atomic;
        if let Some((from, to)) = from.zip(to).filter(|_| is_plain)
            && let shared @ 1.. = from.end().min(to.end()).saturating_sub(from.offset.max(to.offset))
        {
            self.fault(Rule::Aliasing, || format!("has {shared} bytes of its send buffer in its receive buffer"));
        }
    }

    /// For calls that are no messages.
    #[inline(never)]
    fn others(&mut self) {
        let (layout, is_access) = (self.view.layout, self.has(Field::TargetDatatype));
        let [given, gotten] = [Field::Bytes, Field::RecvBytes].map(|field| self.arg(field));
        if self.has(Field::Reduction) && given.max(gotten) > 0 {
            let own = if given > 0 { Field::Datatype } else { Field::RecvDatatype };
            let (datatype, reduction) =
                (self.arg(if is_access { Field::TargetDatatype } else { own }), self.arg(Field::Reduction));
            self.judge(
                if is_access { Rule::Accumulation } else { Rule::Reduction },
                Use::Reduction { datatype, reduction, is_access },
            );
        }
        if is_access && self.arg(Field::Target) as i64 >= 0 {
            self.access([given, gotten]);
        }
        let is_root = || {
            self.member.trace.groups.get(&layout.group(&self.view.call)).is_none_or(|it| {
                self.arg(Field::Root) as i64 == if it.remote_size > 0 { peer::ROOT } else { it.rank.into() }
            })
        };
        if layout.pattern == Pattern::OneToAll && !self.has(Field::RecvBytes) && given > 0 && !is_root() {
            self.receiving(Field::Datatype, given);
        }
        if let color @ ..0 = self.arg(Field::Color) as i64
            && color != UNDEFINED_COLOR
        {
            self.fault(Rule::Color, || format!("has {color} as its color"));
        }
        if self.has(Field::DisplacementUnit) {
            self.window();
        }
    }

    fn access(&mut self, [given, gotten]: [u64; 2]) {
        let far = self.arg(Field::TargetDatatype);
        let Some(size) = self.member.trace.datatypes.get(&far).map(|it| it.size) else { return };
        let (at_target, is_get) =
            (size.saturating_mul(self.arg(Field::TargetCount)), self.view.layout.action == Action::Get);
        for (near, bytes, fetches) in [(Field::Datatype, given, is_get), (Field::RecvDatatype, gotten, true)] {
            if bytes == 0 {
                continue;
            }
            let (moved, space) = if fetches { (at_target, bytes) } else { (bytes, at_target) };
            if moved > space {
                let side = if fetches { "origin" } else { "target" };
                self.fault(Rule::AccessTypes, || {
                    format!("moves {moved} bytes, and its {side} side has space for {space}")
                });
            } else if self.arg(near) != far {
                // A few sizes stand for all, so that sizes which vary take no memory.
                let bytes = moved.checked_ilog2().map_or(0, |log| if moved <= 4096 { moved } else { 1 << log });
                self.judge(Rule::AccessTypes, Use::Transfer { datatypes: [self.arg(near), far], bytes });
            }
            self.receiving(if fetches { near } else { Field::TargetDatatype }, moved.min(space));
        }
    }

    fn window(&mut self) {
        let CallView { call, layout, .. } = self.view;
        let has_base =
            !call.returned || layout.error(call) != 0 || layout.results.get(call.results, Field::Buffer) != 0;
        match (self.arg(Field::Size) as i64, self.arg(Field::DisplacementUnit)) {
            (size @ ..=-1, _) => self.fault(Rule::Window, || format!("has {size} as its size")),
            (_, 0) => self.fault(Rule::Window, || "has a displacement unit that is not positive".into()),
            (size @ 1.., _) if !has_base => {
                self.fault(Rule::Window, || format!("has a null pointer as its base, for {size} bytes"))
            }
            _ => {}
        }
    }
}

impl Use {
    #[cold]
    fn fault(self, member: &Member) -> Option<String> {
        let all = &member.trace.datatypes;
        match self {
            Self::Reduction { datatype, reduction, is_access } => {
                let reduction = Reduction::from_repr(reduction)?;
                let operation = reduction_name(reduction);
                let (parts, is_derived) = predefined_parts(all, all.get(&datatype)?)?;
                match (reduction, &parts[..]) {
                    (Reduction::User, _) => is_access.then(|| "has an operation that is not predefined".into()),
                    (Reduction::Replace | Reduction::NoOp, _) if !is_access => {
                        Some(format!("has the operation {operation}, which only one-sided calls take"))
                    }
                    _ if is_derived && !is_access => {
                        Some(format!("applies the operation {operation} to a derived datatype"))
                    }
                    (_, [one, other, ..]) => Some(format!("has a datatype with both {} and {}", one.name, other.name)),
                    (_, parts) => (!basic_types::is_defined(reduction, parts.first()?)?)
                        .then(|| format!("applies the operation {operation} to {}", parts[0].name)),
                }
            }
            Self::Receiving { datatype, count } => {
                let mut ranges = Vec::new();
                blocks(all, all.get(&datatype)?, 1 << 63, count, &mut ranges)?;
                let (bytes, _) = shared_bytes(ranges.into_iter().map(|range| (range, 0)).collect())?;
                Some(format!("receives into a datatype that overlaps itself, in {bytes} bytes"))
            }
            Self::Transfer { datatypes, bytes } => {
                let [near, far] = datatypes.map(|id| Signature::of(all, id));
                let (offset, [near, far]) = near?.first_difference(&far?).filter(|&(offset, _)| offset < bytes)?;
                let at = if offset > 0 { format!(" at byte {offset}") } else { String::new() };
                Some(format!("has {}{at} on its origin side, and {} on its target side", near.name, far.name))
            }
        }
    }
}
