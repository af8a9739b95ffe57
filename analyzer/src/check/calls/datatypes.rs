//! What a datatype's constructors say: which bytes it touches, and which types it is made of.

use std::{ops::Range, sync::Arc};

use commtrace_format::Datatype;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ops::basic_types;

pub(crate) type Datatypes = FxHashMap<u64, Arc<Datatype>>;

pub(crate) const MAX_BLOCKS: usize = 1 << 16;
const MAX_DEPTH: u32 = 64;

/// So many elements of a child in a row, from this offset.
pub(super) struct Member<'a> {
    pub child: &'a Datatype,
    pub count: i64,
    offset: i64,
}

/// `None` for a constructor that is not known, and for one whose numbers were too many to record.
pub(super) fn members<'a>(all: &'a Datatypes, datatype: &Datatype) -> Option<Vec<Member<'a>>> {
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

/// The bytes that the first two of the ranges which overlap share, and their owners.
pub(crate) fn shared_bytes(mut ranges: Vec<(Range<u64>, u64)>) -> Option<(u64, [u64; 2])> {
    ranges.sort_unstable_by_key(|(range, owner)| (range.start, *owner));
    let [(one, first), (other, second)] = ranges.array_windows().find(|[one, other]| other.0.start < one.0.end)?;
    Some((one.end.min(other.end) - other.start, [*first.min(second), *first.max(second)]))
}

/// The different predefined types that it is made of, and whether it is more than a duplicate of one.
pub(crate) fn predefined_parts<'a>(all: &'a Datatypes, datatype: &'a Datatype) -> Option<(Vec<&'a Datatype>, bool)> {
    let (mut parts, mut is_derived, mut seen, mut next) = (Vec::new(), false, FxHashSet::default(), vec![datatype]);
    while let Some(it) = next.pop() {
        if it.children.is_empty() {
            // Other types have no children if those were too many to record.
            basic_types::is_known(it).then_some(())?;
            parts.extend((it.size > 0).then_some(it));
        }
        is_derived |= !it.children.is_empty() && it.name != "dup";
        for id in it.children.iter().filter(|&&id| seen.insert(id)) {
            next.push(all.get(id)?);
        }
    }
    Some((parts, is_derived))
}
