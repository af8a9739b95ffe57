//! Our heap: the job's `malloc`, and a reserve for when that fails.
//!
//! Rust ends the process when an allocation fails. So the reserve lets the work at hand finish, and recording stops.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
    collections::TryReserveError,
    ptr::null_mut,
    sync::atomic::{AtomicBool, Ordering},
};

use super::stop;

/// It takes address space, but no memory until it is used.
const RESERVE_SIZE: usize = 8 << 20;
/// Large blocks leave the end of the reserve to small ones, which finding a real function needs also after the stop.
const LARGE: usize = 64 << 10;
const KEPT_FOR_SMALL: usize = 1 << 20;
const MAX_ALIGNMENT: usize = 4096;

/// Gives up the work at hand if `try_reserve` failed. It is for lists whose length the job decides, which may be too
/// long for the reserve.
#[inline(always)]
pub fn or_give_up(reserved: Result<(), TryReserveError>) {
    assert!(reserved.is_ok(), "no memory");
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// Safety: each block comes from `System` or from the reserve, and goes back to where it came from.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // Safety: the caller's promises are those that `System` asks for.
        from_system(|| unsafe { System.alloc(layout) }).unwrap_or_else(|| RESERVE.take(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // Safety: as in `alloc`.
        from_system(|| unsafe { System.alloc_zeroed(layout) }).unwrap_or_else(|| {
            let block = RESERVE.take(layout);
            if !block.is_null() {
                // Safety: the block has that size.
                unsafe { block.write_bytes(0, layout.size()) };
            }
            block
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // Safety: the block was made for this layout, by whichever holds it.
        unsafe { if RESERVE.holds(block) { RESERVE.give_back(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // Safety: as in `dealloc`. The caller vouches that the size suits the alignment.
        unsafe {
            if !RESERVE.holds(block)
                && let Some(moved) = from_system(|| System.realloc(block, layout, size))
            {
                return moved;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[inline(always)]
fn from_system(allocate: impl FnOnce() -> *mut u8) -> Option<*mut u8> {
    let block = crate::sys::guard::keeping_errno(allocate);
    if block.is_null() {
        stop::for_lack_of_memory();
    }
    Some(block).filter(|block| !block.is_null())
}

/// Its blocks' sizes are powers of two.
#[repr(C, align(4096))]
struct Reserve {
    bytes: UnsafeCell<[u8; RESERVE_SIZE]>,
    is_locked: AtomicBool,
    blocks: UnsafeCell<Blocks>,
}

struct Blocks {
    used: usize,
    /// By the logarithm of their size: lists that are linked through each block's first word.
    free: [*mut u8; usize::BITS as usize],
}

// Safety: `blocks` is used only under the lock, and each block by one owner.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve {
    bytes: UnsafeCell::new([0; _]),
    is_locked: AtomicBool::new(false),
    blocks: UnsafeCell::new(Blocks { used: 0, free: [null_mut(); _] }),
};

fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(size_of::<usize>()).next_power_of_two()
}

impl Reserve {
    #[inline(always)]
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < RESERVE_SIZE
    }

    fn locked<T>(&self, work: impl FnOnce(&mut Blocks) -> T) -> T {
        while self.is_locked.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        // Safety: this thread has the lock.
        let result = work(unsafe { &mut *self.blocks.get() });
        self.is_locked.store(false, Ordering::Release);
        result
    }

    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let size = block_size(layout);
        self.locked(|Blocks { used, free }| {
            let first = &mut free[size.ilog2() as usize];
            if layout.align() > MAX_ALIGNMENT {
                return null_mut();
            } else if !first.is_null() {
                // Safety: a free block starts with the address of the next.
                return std::mem::replace(first, unsafe { first.cast::<*mut u8>().read() });
            }
            let start = used.next_multiple_of(size.min(MAX_ALIGNMENT));
            if start + size > RESERVE_SIZE - if size > LARGE { KEPT_FOR_SMALL } else { 0 } {
                return null_mut();
            }
            *used = start + size;
            self.bytes.get().cast::<u8>().wrapping_add(start)
        })
    }

    /// # Safety
    /// `take` gave the block for this layout, and it is no longer used.
    #[cold]
    unsafe fn give_back(&self, block: *mut u8, layout: Layout) {
        self.locked(|Blocks { free, .. }| {
            let next = std::mem::replace(&mut free[block_size(layout).ilog2() as usize], block);
            // Safety: every block has space for a word, and is aligned for one.
            unsafe { block.cast::<*mut u8>().write(next) };
        });
    }
}
