//! Calls that are wrong on their own: a rank outside the group, buffers that overlap, an access past its window.

use commtrace_format::{Action, Field, GroupId, IN_PLACE, Pattern, Property, peer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Inspectors;
use crate::{
    check::{Check, Kind, Occurrence, Occurrences},
    graph::{Buffer, List},
    job::{GroupIndex, Job, Member, Nanos, Rank},
    ops::{CallView, Origin, Rules},
};

/// The furthest that one call site reaches into one target's window.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FurthestAccess {
    origin: Origin,
    time: Nanos,
    displacement: i64,
    /// From the displacement.
    end: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Arguments {
    calls: u64,
    /// By origin and fault: the first time, the count, and the rest of a sentence that starts with the call.
    faults: FxHashMap<(usize, u8), (Origin, Nanos, u64, String)>,
    /// The size and the displacement unit of each of its own windows.
    windows: FxHashMap<GroupIndex, [u64; 2]>,
    furthest: FxHashMap<(usize, GroupIndex, Rank), FurthestAccess>,
}

impl Arguments {
    fn fault(&mut self, view: &CallView, kind: u8, text: impl FnOnce() -> String) {
        let first = || (*view.origin, view.span.begin, 0, text());
        self.faults.entry((view.origin.number, kind)).or_insert_with(first).2 += 1;
    }

    #[inline]
    pub(crate) fn observe(&mut self, job: &Job, member: &Member, view: &CallView) {
        let CallView { call, layout, .. } = view;
        self.calls = self.calls.saturating_add(call.count);
        // A runtime refuses a bad rank itself, by an error or by ending the job.
        if (!call.returned || layout.error(call) != 0) && layout.action != Action::Lifecycle {
            self.check_ranks(member, view);
        }
        if !Rules::of(layout.layer).has_datatypes {
            return;
        }
        let arg = |field| layout.args.get(call.args, field);
        if layout.args.has(Field::Buffer) && layout.args.has(Field::RecvBytes) && !layout.is(Property::ReplacesBuffer) {
            let solid = |buffer: Buffer, bytes| {
                Some(buffer.slice(List::Source, bytes)).filter(|it| buffer.is_known() && it.group == 0 && bytes > 0)
            };
            let from = solid(Buffer::given(member, layout, call), arg(Field::Bytes));
            let to = solid(Buffer::gotten(member, layout, call), arg(Field::RecvBytes));
            let is_plain = layout.args.items(call.args).len() == 0
                && arg(Field::Buffer) != IN_PLACE
                && layout.pattern != Pattern::Neighbours
                && layout.action != Action::Atomic;
            let is_null = |field| layout.args.has(field) && arg(field) as i64 == peer::NULL;
            if let Some((from, to)) =
                from.zip(to).filter(|_| is_plain && !is_null(Field::Dest) && !is_null(Field::Source))
                && let shared @ 1.. = from.end().min(to.end()).saturating_sub(from.offset.max(to.offset))
            {
                self.fault(view, 1, || format!("has {shared} bytes of its send buffer in its receive buffer"));
            }
        }
        let result = |field| layout.results.get(call.results, field);
        if layout.results.has(Field::Window) && !layout.is(Property::DynamicWindow) {
            let window = member.group_index(GroupId(result(Field::Window) as u32));
            self.windows.extend(window.map(|window| (window, [Field::Size, Field::DisplacementUnit].map(arg))));
        }
        if layout.args.has(Field::TargetDatatype)
            && let Some(window) = member.group_index(layout.group(call))
            && let Some(target) = job.peer_rank(member, layout.group(call), arg(Field::Target) as i64)
            && let bytes @ 1.. = arg(Field::Bytes).max(arg(Field::RecvBytes))
        {
            let far = Buffer::new(member, 0, arg(Field::TargetDatatype)).remote(Some(target), Some(0));
            let far = far.slice(List::Source, bytes);
            let new = FurthestAccess {
                origin: *view.origin,
                time: view.span.begin,
                displacement: arg(Field::Displacement) as i64,
                end: far.offset.wrapping_add(far.length),
            };
            let unit = self.windows.get(&window).map_or(1, |&[_, unit]| unit);
            let known = self.furthest.entry((view.origin.number, window, target)).or_insert(new);
            if new.last_byte(unit) > known.last_byte(unit) {
                *known = new;
            }
        }
    }

    #[cold]
    fn check_ranks(&mut self, member: &Member, view: &CallView) {
        let CallView { call, layout, .. } = view;
        let Some(group) = member.trace.groups.get(&layout.group(call)) else { return };
        let size = if group.remote_size > 0 { group.remote_size } else { group.size };
        for (field, word) in layout.args.fixed.iter().zip(call.args) {
            let Some(field @ (Field::Dest | Field::Source | Field::Root | Field::Target)) = field else { continue };
            match *word as i64 {
                peer::INVALID => self.fault(view, 0, || format!("has a negative rank as its {}", <&str>::from(field))),
                rank if rank >= size.into() => self.fault(view, 0, || {
                    format!("has {rank} as its {}, in a group of {size} ranks", <&str>::from(field))
                }),
                _ => {}
            }
        }
    }
}

impl FurthestAccess {
    /// A negative displacement counts as furthest of all.
    fn last_byte(&self, unit: u64) -> u64 {
        (self.displacement as u64).saturating_mul(unit).saturating_add(self.end)
    }
}

pub(crate) fn conclude(inspectors: &Inspectors, check: &mut Check) {
    let mut found = Occurrences::default();
    for inspector in &inspectors.all {
        let (Arguments { calls, faults, furthest, .. }, rank) = (&inspector.arguments, [inspector.member.rank]);
        let mut add = |kind, origin, time, count, others: &[Rank], text: &str| {
            let place = inspectors.place(inspector, origin);
            let places = [&place];
            let it = Occurrence { count, others, ..Occurrence::new(Kind::InvalidTask, time, &rank, &places) };
            found.add((place.clone(), kind), it, || format!("rank {}'s {place} {text}.", rank[0].0));
        };
        faults
            .iter()
            .for_each(|(&(_, kind), (origin, time, count, text))| add(kind, *origin, *time, *count, &[], text));
        let mut skipped = 0;
        for (&(_, window, target), access) in furthest {
            let known = inspectors.of(target).filter(|it| it.is_whole || it.arguments.windows.contains_key(&window));
            skipped += u64::from(known.is_none());
            if let Some(&[size, unit]) = known.and_then(|it| it.arguments.windows.get(&window))
                && access.last_byte(unit) > size
            {
                let text = match (access.displacement, target.0) {
                    (start @ ..0, rank) => {
                        format!("has the displacement {start}, before the start of rank {rank}'s window")
                    }
                    (_, rank) => {
                        format!("reaches {} bytes into rank {rank}'s window, which has {size}", access.last_byte(unit))
                    }
                };
                add(2, access.origin, access.time, 1, &[target], &text);
            }
        }
        check.cover(Kind::InvalidTask, *calls, skipped);
    }
    check.findings.extend(found.into_findings());
}
