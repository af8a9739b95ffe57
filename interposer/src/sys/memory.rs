//! Reads this process's memory through the kernel, so that a bad address gives nothing where a load would crash.

use std::{
    cell::{OnceCell, RefCell},
    ffi::c_void,
};

use rustc_hash::FxHashMap;

/// A part of a page, which is thus readable whole or not at all.
const BLOCK: usize = 512;

/// Each block is read once, so a value is for one look at memory that others may change.
#[derive(Default)]
pub struct CheckedMemory {
    blocks: RefCell<FxHashMap<usize, Option<Box<[u8; BLOCK]>>>>,
    thread: OnceCell<u32>,
}

impl CheckedMemory {
    pub fn read_into(&self, mut address: usize, mut out: &mut [u8]) -> Option<()> {
        let (blocks, thread) = (&mut *self.blocks.borrow_mut(), *self.thread.get_or_init(super::identity::thread_id));
        while !out.is_empty() {
            let start = address - address % BLOCK;
            let bytes = &blocks.entry(start).or_insert_with(|| read_block(thread, start)).as_ref()?[address - start..];
            let part = out.split_off_mut(..out.len().min(bytes.len()))?;
            part.copy_from_slice(&bytes[..part.len()]);
            address += part.len();
        }
        Some(())
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; _];
        self.read_into(address, &mut bytes).map(|()| usize::from_ne_bytes(bytes))
    }
}

fn read_block(thread: u32, start: usize) -> Option<Box<[u8; BLOCK]>> {
    let mut block = Box::new([0; BLOCK]);
    read_checked(thread, start, &mut *block).map(|()| block)
}

/// Without a cache. `thread` is any of the process's that lives.
pub fn read_checked(thread: u32, address: usize, out: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: out.as_mut_ptr().cast(), iov_len: out.len() };
    let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: out.len() };
    // Safety: the local range is the slice, and the kernel checks the other. The thread's id also works once the main
    // thread has ended.
    let length = unsafe { libc::process_vm_readv(thread as _, &local, 1, &remote, 1, 0) };
    (length == out.len() as isize).then_some(())
}
