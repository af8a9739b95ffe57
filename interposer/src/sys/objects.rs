//! The program and the libraries that are loaded, as the dynamic linker lists them.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ops::ControlFlow,
};

use libc::{Elf64_Phdr, dl_phdr_info};

/// Valid only while it is being visited, when the linker keeps it from being unloaded.
pub struct Object<'a>(&'a dl_phdr_info);

impl<'a> Object<'a> {
    /// Empty for the program itself.
    pub fn path(&self) -> &'a CStr {
        // Safety: the linker gives null or a C string that lives as long as the object.
        if self.0.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0.dlpi_name) } }
    }

    /// What is added to an address in the file to get its place in memory.
    pub fn bias(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// How many objects the process has loaded so far.
    pub fn load_count(&self) -> u64 {
        self.0.dlpi_adds
    }

    fn headers(&self) -> &'a [Elf64_Phdr] {
        // Safety: the linker gives the address and number of the object's mapped program headers.
        unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) }
    }

    /// Where the segments of a kind lie in memory.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (std::ops::Range<usize>, &'a Elf64_Phdr)> + use<'a> {
        let bias = self.bias();
        self.headers().iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    /// The object's memory from `address` to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let (range, _) = self
            .segments(libc::PT_LOAD)
            .find(|(range, header)| range.contains(&address) && header.p_flags & libc::PF_R != 0)?;
        // Safety: the range lies in a readable segment that the linker mapped.
        Some(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), range.end - address) })
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        const BUILD_ID: usize = 3;
        self.segments(libc::PT_NOTE).find_map(|(range, header)| {
            let mut notes = self.bytes_from(range.start)?.get(..range.len())?;
            let alignment = header.p_align.max(4) as usize;
            loop {
                let (words, _) = notes.first_chunk::<12>()?.as_chunks();
                let [name_length, length, kind] = [0, 1, 2].map(|index| u32::from_ne_bytes(words[index]) as usize);
                let start = (12 + name_length).next_multiple_of(alignment);
                if kind == BUILD_ID && notes.get(12..12 + name_length)? == b"GNU\0" {
                    return notes.get(start..start + length);
                }
                notes = notes.get((start + length).next_multiple_of(alignment)..)?;
            }
        })
    }
}

/// Visits objects in the order they were loaded. `visit` must not load or look anything up: the linker's lock is held.
pub fn visit_objects<T>(mut visit: impl FnMut(Object) -> ControlFlow<T>) -> Option<T> {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // Safety: `info` is valid during the callback, and `step` is the closure below.
        unsafe { (*step.cast::<&mut dyn FnMut(Object) -> bool>())(Object(&*info)).into() }
    }
    let mut result = None;
    let mut step: &mut dyn FnMut(Object) -> bool = &mut |object| {
        result = visit(object).break_value();
        result.is_some()
    };
    // Safety: the callback reads `step` as the type that it has, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut step).cast()) };
    result
}

/// Applies `read` to the object that holds `address`.
pub fn object_at<T>(address: usize, mut read: impl FnMut(Object) -> T) -> Option<T> {
    visit_objects(
        |object| if object.contains(address) { ControlFlow::Break(read(object)) } else { ControlFlow::Continue(()) },
    )
}

/// Changes whenever an address may have come to mean another object.
pub fn unload_count() -> u64 {
    visit_objects(|object| ControlFlow::Break(object.0.dlpi_subs)).unwrap_or(0)
}

/// How much space the thread-local variables of all objects may take in a thread.
pub fn thread_local_size() -> usize {
    let mut sum = 0;
    visit_objects(|object| {
        sum +=
            object.segments(libc::PT_TLS).map(|(range, header)| range.len() + header.p_align as usize).sum::<usize>();
        ControlFlow::<()>::Continue(())
    });
    sum
}

pub fn own_path() -> Option<CString> {
    object_at(own_path as *const () as usize, |object| object.path().into())
}

pub fn is_ours(address: usize) -> bool {
    object_at(is_ours as *const () as usize, |object| object.contains(address)).unwrap_or(false)
}
