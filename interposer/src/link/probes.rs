//! Keeps our exports from fooling weak references.
//!
//! A program that tests `if (MPI_Init)` to learn whether it has MPI, or a binding that tests `MPI_Send_c` to learn
//! whether MPI is new enough, finds our wrapper. Where nothing stands behind the wrapper, the reference is set back to
//! null.

use std::{
    ffi::CString,
    ops::{ControlFlow, Range},
    sync::atomic::{AtomicU64, Ordering},
};

use super::{dynamic::words, lookup::is_provided};
use crate::sys::objects::{Object, object_at, visit_objects};

const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const STB_WEAK: u8 = 2;
/// `GLOB_DAT` and the plain 64-bit address: the relocations that take a function's address.
const ADDRESS_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 1] } else { [1025, 257] };
const RELOCATION_SIZE: usize = 24;

struct Reference {
    name: CString,
    slot: usize,
    read_only: bool,
}

/// Looks at the objects that were loaded since the last call.
pub fn withdraw_from_probes() {
    static SEEN_LOADS: AtomicU64 = AtomicU64::new(0);
    let loads = visit_objects(|object| ControlFlow::Break(object.load_count())).unwrap_or(0);
    let new_objects = loads.saturating_sub(SEEN_LOADS.swap(loads, Ordering::Relaxed));
    if new_objects == 0 {
        return;
    }
    let own_code = object_at(weak_references as *const () as usize, |object| {
        object.segments(libc::PT_LOAD).find(|(_, header)| header.p_flags & libc::PF_X != 0).map(|(range, _)| range)
    });
    let Some(Some(own_code)) = own_code else { return };
    let mut remaining = 0u64;
    visit_objects::<()>(|_| {
        remaining += 1;
        ControlFlow::Continue(())
    });
    let mut references = Vec::new();
    visit_objects::<()>(|object| {
        if remaining <= new_objects {
            weak_references(&object, &own_code, &mut references);
        }
        remaining = remaining.saturating_sub(1);
        ControlFlow::Continue(())
    });
    references
        .retain(|reference| !reference.name.to_bytes().starts_with(b"commtrace_") && !is_provided(&reference.name));
    for reference in references {
        // While it is visited, the object cannot be unloaded.
        object_at(reference.slot, |_| clear(&reference));
    }
}

fn weak_references(object: &Object, own_code: &Range<usize>, found: &mut Vec<Reference>) -> Option<()> {
    let (symbols, value) = (object.symbols()?, |tag| object.dynamic_value(tag));
    // Relative relocations come first and name no symbol. In large libraries they are nearly all.
    let relocations =
        object.dynamic_table(DT_RELA)?.get(value(DT_RELACOUNT).unwrap_or(0) * RELOCATION_SIZE..value(DT_RELASZ)?)?;
    for [offset, info] in relocations.chunks_exact(RELOCATION_SIZE).map(words::<2>) {
        if !ADDRESS_RELOCATIONS.contains(&(info as u32)) {
            continue;
        }
        let symbol = symbols.get((info >> 32) as usize)?;
        if symbol.st_info >> 4 != STB_WEAK || symbol.st_shndx != 0 {
            continue;
        }
        let slot = object.bias().wrapping_add(offset as usize);
        let [target] = words(object.bytes_from(slot)?.get(..8)?);
        let writable = |(range, header): (Range<usize>, &libc::Elf64_Phdr)| {
            range.contains(&slot) && header.p_flags & libc::PF_W != 0
        };
        if own_code.contains(&(target as usize)) && object.segments(libc::PT_LOAD).any(writable) {
            let name = symbols.name(&symbol)?.into();
            let protected = |(range, _): (Range<usize>, _)| (page_of(range.start)..page_of(range.end)).contains(&slot);
            found.push(Reference { name, slot, read_only: object.segments(libc::PT_GNU_RELRO).any(protected) });
        }
    }
    Some(())
}

fn page_of(address: usize) -> usize {
    // Safety: it has no preconditions.
    address & !(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize - 1)
}

fn clear(reference: &Reference) {
    // Safety: the page belongs to a loaded object's data, and gets back the protection that it had.
    let protect =
        |flags| !reference.read_only || unsafe { libc::mprotect(page_of(reference.slot) as _, 1, flags) } == 0;
    if protect(libc::PROT_READ | libc::PROT_WRITE) {
        // Safety: the slot is a relocated pointer, writable now, and null is what it would hold without us.
        unsafe { std::ptr::with_exposed_provenance_mut::<usize>(reference.slot).write_unaligned(0) };
        protect(libc::PROT_READ);
    }
}
