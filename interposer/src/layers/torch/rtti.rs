//! Reads C++ objects by the Itanium ABI, through the kernel, so that a wrong guess about one gives nothing.

use std::ffi::{CStr, CString};

use crate::{
    link::{ask::call, table::read},
    sys::{memory::CheckedMemory, objects::object_at},
};

/// Where the fields of a class that derives from `c10::intrusive_ptr_target` start, after its vtable and its two counts.
pub const FIRST_FIELD: usize = 16;
const MAX_NAME_LENGTH: usize = 1 << 14;

pub fn c_string(memory: &CheckedMemory, address: usize) -> Option<CString> {
    let mut bytes = Vec::new();
    for offset in 0..MAX_NAME_LENGTH {
        let mut byte = [0];
        memory.read_into(address.checked_add(offset)?, &mut byte)?;
        if byte == [0] {
            return CString::new(bytes).ok();
        }
        bytes.extend(byte);
    }
    None
}

/// The name of the class that has this vtable, as it is written in C++.
pub fn class_name(memory: &CheckedMemory, vtable: usize) -> Option<String> {
    let type_info = memory.word(vtable.checked_sub(8)?)?;
    let mangled = c_string(memory, memory.word(type_info.checked_add(8)?)?)?;
    // GCC marks the name of a class that is local to one file.
    let mangled = &mangled.as_c_str()[usize::from(mangled.to_bytes().starts_with(b"*"))..];
    // Safety: with no buffer, it returns null or a C string that its caller frees.
    unsafe {
        let name = call!("__cxa_demangle", mangled.as_ptr(), 0, 0, 0).filter(|&name| name != 0)?;
        let name = std::ptr::with_exposed_provenance_mut(name);
        let text = CStr::from_ptr(name).to_string_lossy().into_owned();
        libc::free(name.cast());
        Some(text)
    }
}

pub fn is_code(address: usize) -> bool {
    let has = |(range, header): (std::ops::Range<usize>, &libc::Elf64_Phdr)| {
        range.contains(&address) && header.p_flags & libc::PF_X != 0
    };
    object_at(address, |object| object.segments(libc::PT_LOAD).any(has)) == Some(true)
}

/// The characters of a `std::string`, whose first word points to them in both of libstdc++'s ABIs.
///
/// # Safety
/// `string` is the address of one that outlives the result.
pub unsafe fn characters<'a>(string: usize) -> &'a CStr {
    // Safety: the caller vouches for it.
    unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(read(string))) }
}
