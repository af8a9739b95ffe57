//! Type signatures: the sequences of basic types that two sides of a transfer must agree on.

use std::hash::BuildHasher;

use commtrace_format::Datatype;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::datatypes::{Datatypes, Member, members};
use crate::{
    ops::basic_types::{self, Basic},
    units::sum,
};

const MAX_RUNS: usize = 4096;
const MAX_DEPTH: u32 = 32;

/// So many bytes of one basic type, which come from this predefined one.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub datatype: &'a Datatype,
    basic: Basic,
    bytes: u64,
}

/// Data of the type repeats its runs without end.
pub(crate) struct Signature<'a>(Vec<Run<'a>>);

/// Equal for two types of which some numbers of elements have one signature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Class {
    Uniform(Basic),
    /// A hash of its first runs.
    Mixed(u64),
}

/// The fuel bounds the work on a tree whose types share children.
fn runs<'a>(all: &'a Datatypes, datatype: &'a Datatype, depth: u32, fuel: &mut usize) -> Option<Vec<Run<'a>>> {
    *fuel = fuel.checked_sub(1)?;
    if datatype.children.is_empty() {
        let contents = basic_types::contents(datatype)?;
        return Some(contents.into_iter().map(|(basic, bytes)| Run { datatype, basic, bytes }).collect());
    }
    if datatype.name != "struct" {
        return runs(all, all.get(&datatype.children[0])?, depth.checked_sub(1)?, fuel);
    }
    let mut found = Vec::new();
    for Member { child, count, .. } in
        members(all, datatype)?.into_iter().filter(|it| it.count > 0 && it.child.size > 0)
    {
        let bytes = child.size.checked_mul(count as u64)?;
        match &runs(all, child, depth.checked_sub(1)?, fuel)?[..] {
            &[only] => found.push(Run { bytes, ..only }),
            several => {
                let repeats = usize::try_from(bytes.checked_div(sum(several.iter().map(|it| it.bytes)))?).ok()?;
                (repeats.checked_mul(several.len())? <= MAX_RUNS).then_some(())?;
                found.extend(several.repeat(repeats));
            }
        }
        (found.len() <= MAX_RUNS).then_some(())?;
    }
    Some(merged(found.into_iter()).collect_vec()).filter(|it| !it.is_empty())
}

fn merged<'a>(runs: impl Iterator<Item = Run<'a>>) -> impl Iterator<Item = Run<'a>> {
    runs.coalesce(|one, next| match one.basic == next.basic {
        true => Ok(Run { bytes: one.bytes.saturating_add(next.bytes), ..one }),
        false => Err((one, next)),
    })
}

impl<'a> Signature<'a> {
    /// `None` if it is not known, or has bytes that stand for anything.
    pub(crate) fn of(all: &'a Datatypes, id: u64) -> Option<Self> {
        let runs = runs(all, all.get(&id)?, MAX_DEPTH, &mut (16 * MAX_RUNS))?;
        Some(Self(merged(runs.into_iter()).collect()))
    }

    fn class(&self) -> Class {
        let [only] = self.0[..] else {
            let first = merged(self.0.iter().copied().cycle()).take(2 * MAX_RUNS).map(|it| (it.basic, it.bytes));
            return Class::Mixed(FxBuildHasher.hash_one(first.collect_vec()));
        };
        Class::Uniform(only.basic)
    }

    /// As in `1 × MPI_INT, 2 × MPI_DOUBLE`.
    pub(crate) fn describe(&self) -> String {
        let name = |it: &Run| match it.datatype.size == it.basic.1 {
            true => format!("{} × {}", it.bytes / it.basic.1, it.datatype.name),
            false => it.datatype.name.clone(),
        };
        let runs = self.0.iter().take(4).map(name).dedup();
        runs.chain((self.0.len() > 4).then(|| "and so on".into())).join(", ")
    }

    /// The first byte at which the two differ, with the predefined types there.
    pub(crate) fn first_difference(&self, other: &Self) -> Option<(u64, [&'a Datatype; 2])> {
        if self.0.iter().chain(&other.0).map(|it| it.basic).all_equal() {
            return None;
        }
        let mut runs = [self, other].map(|it| it.0.iter().copied().cycle());
        let (mut current, mut offset) = ([runs[0].next()?, runs[1].next()?], 0u64);
        // Two periodic sequences that agree for both periods together agree for ever.
        for _ in 0..4 * (self.0.len() + other.0.len()) {
            if current[0].basic != current[1].basic {
                return Some((offset, current.map(|it| it.datatype)));
            }
            // A uniform type is as long as the other needs.
            let length = |side: usize| if [self, other][side].0.len() == 1 { u64::MAX } else { current[side].bytes };
            let step = length(0).min(length(1));
            offset = offset.checked_add(step)?;
            for (current, runs) in current.iter_mut().zip(&mut runs) {
                *current =
                    if current.bytes <= step { runs.next()? } else { Run { bytes: current.bytes - step, ..*current } };
            }
        }
        None
    }
}

impl Class {
    pub(crate) fn name(self) -> String {
        if let Self::Uniform(basic) = self { basic_types::name(basic) } else { "mixed types".into() }
    }
}

/// Those of one process's datatypes that have been asked for.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Classes(FxHashMap<u64, Option<Class>>);

impl Classes {
    pub(crate) fn of(&mut self, all: &Datatypes, id: u64) -> Option<Class> {
        *self.0.entry(id).or_insert_with(|| Some(Signature::of(all, id)?.class()))
    }
}
