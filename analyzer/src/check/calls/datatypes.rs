//! What a datatype's constructors say: which bytes it touches, and which basic types it is a sequence of.

use std::{ops::Range, sync::Arc};

use commtrace_format::Datatype;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    ops::{Class, class},
    units::sum,
};

pub(crate) type Datatypes = FxHashMap<u64, Arc<Datatype>>;

pub(crate) const MAX_BLOCKS: usize = 1 << 16;
const MAX_DEPTH: u32 = 64;
const MAX_RUNS: usize = 256;

/// So many elements of a child in a row, from this offset.
struct Member<'a> {
    child: &'a Datatype,
    count: i64,
    offset: i64,
}

/// `None` for a constructor that is not known, and for one whose numbers were too many to record.
fn members<'a>(all: &'a Datatypes, datatype: &Datatype) -> Option<Vec<Member<'a>>> {
    let child = |index: usize| Some(&**all.get(datatype.children.get(index)?)?);
    // Large counts are among the addresses, in the same order.
    let numbers = [&datatype.integers[..], &datatype.addresses].concat();
    let (first, at) = (child(0)?, |index: usize| numbers.get(index).copied());
    let length = usize::try_from(at(0).unwrap_or(0)).ok().filter(|&length| length <= MAX_BLOCKS);
    let unit = if datatype.name.starts_with('h') { 1 } else { first.extent };
    let each = |member: &dyn Fn(usize, usize) -> Option<Member<'a>>| {
        (0..length?).map(|index| member(index, length?)).collect()
    };
    let of_first = |count, offset: i64| Some(Member { child: first, count, offset: offset.checked_mul(unit)? });
    match datatype.name.as_str() {
        "dup" | "resized" => Some(vec![of_first(1, 0)?]),
        "contiguous" => Some(vec![of_first(at(0)?, 0)?]),
        "vector" | "hvector" => each(&|index, _| of_first(at(1)?, at(2)?.checked_mul(index as i64)?)),
        "indexed" | "hindexed" => each(&|index, length| of_first(at(1 + index)?, at(1 + length + index)?)),
        "indexed_block" | "hindexed_block" => each(&|index, _| of_first(at(1)?, at(2 + index)?)),
        "struct" => each(&|index, length| {
            Some(Member { child: child(index)?, count: at(1 + index)?, offset: at(1 + length + index)? })
        }),
        "subarray" => {
            let order = *datatype.integers.last()?;
            let bounds = if datatype.addresses.is_empty() { numbers.get(1..)? } else { &datatype.addresses };
            let mut axes: Vec<_> = (0..length?)
                .map(|axis| Some([bounds.get(axis)?, bounds.get(length? + axis)?, bounds.get(2 * length? + axis)?]))
                .collect::<Option<_>>()?;
            // In every ABI, the constant for C's order is the even one.
            (order % 2 == 0).then(|| axes.reverse());
            let (&[&row, &count, &start], outer) = axes.split_first()?;
            let (mut starts, mut stride) = (vec![start], row);
            for &[&size, &length, &start] in outer {
                usize::try_from(length).ok()?.checked_mul(starts.len()).filter(|&total| total <= MAX_BLOCKS)?;
                let moved = |step: i64| {
                    starts.iter().map(move |inner| inner.wrapping_add(step.wrapping_add(start).wrapping_mul(stride)))
                };
                starts = (0..length).flat_map(moved).collect();
                stride = stride.checked_mul(size)?;
            }
            starts.into_iter().map(|start| of_first(count, start)).collect()
        }
        _ => None,
    }
}

/// Adds the bytes of `count` elements at `address`. `None` if they are not known, or are too many blocks.
pub(crate) fn blocks(
    all: &Datatypes,
    datatype: &Datatype,
    address: u64,
    count: u64,
    found: &mut Vec<Range<u64>>,
) -> Option<()> {
    add_blocks(all, datatype, (address, count), found, &mut (4 * MAX_BLOCKS), MAX_DEPTH)
}

fn add_blocks(
    all: &Datatypes,
    datatype: &Datatype,
    (address, count): (u64, u64),
    found: &mut Vec<Range<u64>>,
    fuel: &mut usize,
    depth: u32,
) -> Option<()> {
    let (first, length) = datatype.true_bounds?;
    let is_solid = length as u64 == datatype.size;
    let is_contiguous = is_solid && length == datatype.extent;
    let (count, length) = if is_contiguous { (1, datatype.size.checked_mul(count)?) } else { (count, length as u64) };
    let members = if is_solid { Vec::new() } else { members(all, datatype)? };
    for index in 0..count {
        *fuel = fuel.checked_sub(1)?;
        let element = address.wrapping_add(index.wrapping_mul(datatype.extent as u64));
        let begin = element.wrapping_add_signed(first);
        found.extend((is_solid && length > 0).then(|| begin..begin.saturating_add(length)));
        for Member { child, count, offset } in &members {
            let elements = (element.wrapping_add_signed(*offset), u64::try_from(*count).ok()?);
            add_blocks(all, child, elements, found, fuel, depth.checked_sub(1)?)?;
        }
    }
    Some(())
}

/// Runs of one basic type, each with its bytes. Data of the type repeats them without end.
pub(crate) type Signature<'a> = Vec<(&'a Datatype, u64)>;

/// `None` if it is not known, or has bytes that stand for anything.
pub(crate) fn signature<'a>(all: &'a Datatypes, datatype: &'a Datatype, depth: u32) -> Option<Signature<'a>> {
    if datatype.children.is_empty() {
        return class(datatype).map(|_| vec![(datatype, datatype.size)]);
    }
    let deeper = Some(depth + 1).filter(|&deeper| deeper < 8)?;
    if datatype.name != "struct" {
        return signature(all, all.get(&datatype.children[0])?, deeper);
    }
    let mut runs = Vec::new();
    for Member { child, count, .. } in
        members(all, datatype)?.into_iter().filter(|it| it.count > 0 && it.child.size > 0)
    {
        match &signature(all, child, deeper)?[..] {
            &[(basic, _)] => runs.push((basic, child.size.checked_mul(count as u64)?)),
            several => {
                let bytes = sum(several.iter().map(|&(_, bytes)| bytes));
                let repeats = usize::try_from(child.size.checked_mul(count as u64)?.checked_div(bytes)?).ok()?;
                runs.extend(several.repeat(Some(repeats).filter(|&it| it <= MAX_RUNS)?));
            }
        }
        (runs.len() <= MAX_RUNS).then_some(())?;
    }
    Some(runs).filter(|runs| !runs.is_empty())
}

/// Those of one process's datatypes that have been asked for.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Classes(FxHashMap<u64, Option<Class>>);

impl Classes {
    /// `None` unless all of the type's numbers are of one.
    pub(crate) fn of(&mut self, all: &Datatypes, id: u64) -> Option<Class> {
        *self.0.entry(id).or_insert_with(|| {
            let runs = signature(all, all.get(&id)?, 0)?;
            class(runs[0].0).filter(|&first| runs[1..].iter().all(|(basic, _)| class(basic) == Some(first)))
        })
    }
}

/// The first byte at which two signatures differ, with the two basic types there.
pub(crate) fn first_difference<'a>(signatures: [&Signature<'a>; 2]) -> Option<(u64, [&'a Datatype; 2])> {
    let classes = signatures.map(|it| Vec::from_iter(it.iter().map(|&(basic, bytes)| (basic, bytes, class(basic)))));
    if classes.iter().flatten().map(|it| it.2).all_equal() {
        return None;
    }
    let mut runs = classes.each_ref().map(|signature| signature.iter().copied().cycle());
    let (mut current, mut offset) = ([runs[0].next()?, runs[1].next()?], 0u64);
    for _ in 0..4 * MAX_RUNS {
        if current[0].2 != current[1].2 {
            return Some((offset, current.map(|(basic, ..)| basic)));
        }
        let step = current[0].1.min(current[1].1);
        offset = offset.checked_add(step)?;
        for (current, runs) in current.iter_mut().zip(&mut runs) {
            *current = if current.1 == step { runs.next()? } else { (current.0, current.1 - step, current.2) };
        }
    }
    None
}
