//! Accesses that reach past the end of their target's window.

use commtrace_format::{Field, GroupId, Property};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Inspectors, faults::Fault};
use crate::{
    check::{Check, Kind, Occurrences, Place, Rule},
    graph::{Buffer, List},
    job::{GroupIndex, Job, Member, Nanos, Rank},
    ops::{CallView, Origin},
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
pub(crate) struct Windows {
    /// The size and the displacement unit of each of its own.
    sizes: FxHashMap<GroupIndex, [u64; 2]>,
    furthest: FxHashMap<(usize, GroupIndex, Rank), FurthestAccess>,
}

impl FurthestAccess {
    /// A negative displacement counts as furthest of all.
    fn last_byte(&self, unit: u64) -> u64 {
        (self.displacement as u64).saturating_mul(unit).saturating_add(self.end)
    }
}

impl Windows {
    /// For a call that makes a window or names one.
    pub(super) fn observe(&mut self, job: &Job, member: &Member, view: &CallView) {
        let CallView { call, layout, .. } = view;
        let arg = |field| layout.args.get(call.args, field);
        if layout.results.has(Field::Window) && !layout.is(Property::DynamicWindow) {
            let window = member.group_index(GroupId(layout.results.get(call.results, Field::Window) as u32));
            self.sizes.extend(window.map(|window| (window, [Field::Size, Field::DisplacementUnit].map(arg))));
        }
        // A get's own buffer may be larger than what it reads.
        let at_target = || {
            let size = member.trace.datatypes.get(&arg(Field::TargetDatatype)).map_or(u64::MAX, |it| it.size);
            size.saturating_mul(arg(Field::TargetCount))
        };
        if layout.args.has(Field::TargetDatatype)
            && let Some(window) = member.group_index(layout.group(call))
            && let Some(target) = job.peer_rank(member, layout.group(call), arg(Field::Target) as i64)
            && let bytes @ 1.. = arg(Field::Bytes).max(arg(Field::RecvBytes)).min(at_target())
        {
            let far = Buffer::new(member, 0, arg(Field::TargetDatatype)).remote(Some(target), Some(0));
            let far = far.slice(List::Source, bytes);
            let new = FurthestAccess {
                origin: *view.origin,
                time: view.span.begin,
                displacement: arg(Field::Displacement) as i64,
                end: far.offset.wrapping_add(far.length),
            };
            let unit = self.sizes.get(&window).map_or(1, |&[_, unit]| unit);
            let known = self.furthest.entry((view.origin.number, window, target)).or_insert(new);
            if new.last_byte(unit) > known.last_byte(unit) {
                *known = new;
            }
        }
    }
}

pub(super) fn conclude(inspectors: &Inspectors, found: &mut Occurrences<(Place, Rule)>, check: &mut Check) {
    for inspector in &inspectors.all {
        let mut skipped = 0;
        for (&(_, window, target), access) in &inspector.windows.furthest {
            let known = inspectors.of(target).filter(|it| it.is_whole || it.windows.sizes.contains_key(&window));
            skipped += u64::from(known.is_none());
            if let Some(&[size, unit]) = known.and_then(|it| it.windows.sizes.get(&window))
                && access.last_byte(unit) > size
            {
                let clause = match (access.displacement, target.0) {
                    (start @ ..0, rank) => {
                        format!("has the displacement {start}, before the start of rank {rank}'s window")
                    }
                    (_, rank) => {
                        format!("reaches {} bytes into rank {rank}'s window, which has {size}", access.last_byte(unit))
                    }
                };
                let fault = Fault::new(
                    Rule::WindowRange,
                    inspectors.place(inspector, access.origin),
                    clause,
                    access.time,
                    1,
                    None,
                );
                fault.report(inspector.member.rank, &[target], found);
            }
        }
        check.cover(Kind::InvalidTask, inspector.arguments.calls, skipped);
    }
}
