//! Datatypes: their sizes for the hot path, and their constructor trees for the trace.
//!
//! A derived type is learned when the program commits it. A handle that is neither learned nor predefined is never
//! shown to the runtime, since it may be invalid.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, c_int},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
};

use commtrace_format::{Datatype, Definition};

use super::{
    abi::{Abi, COMBINERS},
    runtime::ask,
};
use crate::{
    record::{define, forget_handles},
    sys::guard::lock,
};

/// How many constructor arguments of one committed type are recorded. Its size is exact regardless.
const MAX_TREE_NUMBERS: i64 = 4096;
const MAX_TREE_DEPTH: usize = 32;
const MAX_REMEMBERED_IDS: usize = 1 << 16;

/// All zero for a type that is not known.
#[derive(Clone, Copy, Default)]
pub struct TypeInfo {
    pub id: u64,
    pub size: u64,
    pub extent: i64,
}

static KNOWN: Mutex<BTreeMap<usize, TypeInfo>> = Mutex::new(BTreeMap::new());
/// A program that makes the same type at every step gets one definition.
static DEFINED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub fn look_up(abi: &Abi, handle: usize) -> Option<TypeInfo> {
    let known = lock(&KNOWN).get(&handle).copied();
    known.or_else(|| {
        (abi.is_predefined_datatype(handle) && super::lifecycle::is_running()).then(|| learn(abi, handle))?
    })
}

/// For a valid type.
pub fn learn(abi: &Abi, handle: usize) -> Option<TypeInfo> {
    let (info, _) = describe(abi, handle, &mut MAX_TREE_NUMBERS.clone(), 0)?;
    if lock(&KNOWN).insert(handle, info).is_some_and(|old| old.id != info.id) {
        forget_handles();
    }
    Some(info)
}

pub fn forget(handle: usize) {
    if lock(&KNOWN).remove(&handle).is_some() {
        forget_handles();
    }
}

/// The number of types that a valid one is made of.
pub fn child_count(handle: usize) -> usize {
    Envelope::of(handle).map_or(0, |it| it.lengths[3].max(0) as usize)
}

/// Defines the type and those that it is made of. The flag tells whether a handle to it is one that must be freed.
fn describe(abi: &Abi, handle: usize, budget: &mut i64, depth: usize) -> Option<(TypeInfo, bool)> {
    let mut datatype = Datatype::default();
    let envelope = Envelope::of(handle)?;
    let combiner =
        abi.combiners.iter().position(|&known| known == envelope.combiner).map_or("derived", |at| COMBINERS[at]);
    let (mut name, mut name_length) = ([0u8; 256], 0);
    // Safety: the handle is valid, `MPI_Count` has 64 bits, and no ABI's object names are longer than 128 bytes.
    unsafe {
        ask!(Type_size_x(handle, &raw mut datatype.size))?;
        ask!(Type_get_extent_x(handle, &raw mut datatype.lower_bound, &raw mut datatype.extent))?;
        let (mut first, mut length) = (0i64, 0i64);
        datatype.true_bounds =
            ask!(Type_get_true_extent_x(handle, &raw mut first, &raw mut length)).map(|()| (first, length));
        if combiner == "named" {
            ask!(Type_get_name(handle, name.as_mut_ptr(), &raw mut name_length))?;
        }
    }
    datatype.name = match CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy() {
        name if name.is_empty() => combiner.into(),
        name => name.into(),
    };
    *budget -= envelope.lengths.iter().sum::<i64>();
    if !["named", "derived"].contains(&combiner) && *budget >= 0 && depth < MAX_TREE_DEPTH {
        for child in envelope.read_contents(abi, handle, &mut datatype).unwrap_or_default() {
            let described = describe(abi, child, budget, depth + 1);
            datatype.children.push(described.map_or(0, |(child, _)| child.id));
            if described.is_some_and(|(_, is_own_copy)| is_own_copy) {
                let mut child = child;
                // Safety: `MPI_Type_get_contents` gave us this reference. On a little-endian machine the word also
                // serves as a 4-byte handle.
                unsafe { ask!(Type_free(&raw mut child)) };
            }
        }
    }

    let mut hasher = DefaultHasher::new();
    datatype.hash(&mut hasher);
    // 40 bits keep calls short, and a collision would only show the wrong name.
    datatype.id = (hasher.finish() >> 24).max(Datatype::UNUSED + 1);
    let info = TypeInfo { id: datatype.id, size: datatype.size, extent: datatype.extent };
    let mut defined = lock(&DEFINED);
    if defined.len() == MAX_REMEMBERED_IDS {
        defined.clear();
    }
    if defined.insert(info.id) {
        define(&Definition::Datatype(datatype));
    }
    Some((info, !["named", "derived"].contains(&combiner) && !combiner.starts_with("f90")))
}

/// A type's constructor. The ordinary queries fail on a type made with large counts, so the `_c` ones are used where
/// the runtime has them.
struct Envelope {
    combiner: c_int,
    /// Of the integers, the addresses, the large counts and the types.
    lengths: [i64; 4],
    is_large: bool,
}

impl Envelope {
    fn of(handle: usize) -> Option<Self> {
        let (mut combiner, mut lengths, mut short) = (0, [0i64; 4], [0 as c_int; 3]);
        let (long, int) = (lengths.as_mut_ptr(), short.as_mut_ptr());
        // Safety: the handle is valid, and each output has the width that its function writes.
        unsafe {
            if ask!(Type_get_envelope_c(handle, long, long.add(1), long.add(2), long.add(3), &raw mut combiner))
                .is_some()
            {
                return Some(Self { combiner, lengths, is_large: true });
            }
            ask!(Type_get_envelope(handle, int, int.add(1), int.add(2), &raw mut combiner))?;
        }
        Some(Self { combiner, lengths: [short[0], short[1], 0, short[2]].map(i64::from), is_large: false })
    }

    /// Fills in the numbers, with large counts after the addresses, and returns the handles of the children.
    fn read_contents(&self, abi: &Abi, handle: usize, datatype: &mut Datatype) -> Option<Vec<usize>> {
        let [integer_count, address_count, large_count, type_count] = self.lengths.map(|length| length.max(0) as usize);
        let mut integers = vec![0 as c_int; integer_count];
        let mut addresses = vec![0i64; address_count + large_count];
        let mut types = vec![0usize; type_count];
        let (ints, longs, handles) = (integers.as_mut_ptr(), addresses.as_mut_ptr(), types.as_mut_ptr());
        // Safety: the arrays have the lengths that the envelope gave, and a word has space for any handle.
        unsafe {
            if self.is_large {
                let large = longs.add(address_count);
                ask!(Type_get_contents_c(
                    handle,
                    integer_count,
                    address_count,
                    large_count,
                    type_count,
                    ints,
                    longs,
                    large,
                    handles
                ))?;
            } else {
                ask!(Type_get_contents(handle, integer_count, address_count, type_count, ints, longs, handles))?;
            }
            datatype.integers = integers.into_iter().map(i64::from).collect();
            datatype.addresses = addresses;
            Some((0..type_count).map(|index| abi.handle_at(handles.expose_provenance(), index)).collect())
        }
    }
}
