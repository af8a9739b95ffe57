//! Handles that the program made and never freed, by the line that made them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use commtrace_format::Leak;
use itertools::Itertools;

use super::Inspectors;
use crate::{
    check::{Check, Finding, Kind, subject},
    job::Nanos,
    trace::Ending,
    units::{count, counted},
};

pub(crate) fn conclude(inspectors: &Inspectors, check: &mut Check) {
    let mut by_place = BTreeMap::<_, (BTreeSet<u32>, &Leak, Nanos)>::new();
    for inspector in &inspectors.all {
        let (member, process) = (inspector.member, &inspector.member.trace);
        let is_through = process.ending() == Ending::Finished && inspector.has_run_through();
        check.cover(Kind::ResourceLeak, u64::from(is_through && process.mpi.is_some()), 0);
        let has_failed =
            || inspector.failed_call().is_some() || process.has_failed() || process.ending() == Ending::Aborted;
        let leaks =
            process.leaks.iter().filter(|it| if it.is_final { is_through } else { !is_through && has_failed() });
        for leak in leaks {
            let new = (BTreeSet::new(), leak, member.clock.time(leak.at));
            let (ranks, worst, _) = by_place.entry((inspector.place_of(&leak.call), leak.kind)).or_insert(new);
            ranks.insert(member.rank.0);
            *worst = if leak.open > worst.open { leak } else { worst };
        }
    }
    for ((place, kind), (ranks, leak, time)) in by_place.into_iter().sorted_by_key(|(_, it)| (Reverse(it.1.open), it.2))
    {
        let (who, noun) = (subject(&ranks, "makes", "make"), <&str>::from(kind));
        let each = if ranks.len() > 1 { " each" } else { "" };
        let most = if ranks.len() > 1 && leak.made > 1 { "up to " } else { "" };
        let left = match (leak.open, leak.made) {
            (1, 1) => "it is".into(),
            (open, made) if open == made => "they are".into(),
            (1, _) => "one of them is".into(),
            (open, _) => format!("{} of them are", count(open)),
        };
        let end = if leak.is_final { "never freed" } else { "not freed when MPI raises an error" };
        let growth = if leak.open > 1 { " If that goes on, MPI runs out of them or of memory." } else { "" };
        let message = format!("{who} {most}{}{each} by {place}, and {left} {end}.{growth}", counted(leak.made, noun));
        let finding = Finding::new(Kind::ResourceLeak, time, message, [&place]);
        check.findings.push(Finding { culprits: ranks.clone(), ranks, weight: leak.open, ..finding });
    }
}
