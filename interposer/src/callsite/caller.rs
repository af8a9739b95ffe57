//! Finds the user's call site behind a language binding.
//!
//! From Fortran the return address lies in the binding library. A general unwinder takes about a microsecond, so each
//! binding frame's rule is read from `.eh_frame` once, and following it after that is a load or two.

use std::num::NonZeroUsize;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindContext, UnwindSection,
};

use crate::{
    link::Entry,
    sys::{
        HandleCache,
        objects::{Object, object_at},
    },
};

/// The Fortran and C++ bindings of Open MPI, MPICH and their relatives.
const BINDINGS: [&str; 8] = [
    "libmpi_mpifh",
    "libmpi_usempi",
    "libmpi_cxx",
    "libmpichfort",
    "libmpifort",
    "libfmpich",
    "libmpichcxx",
    "libmpicxx",
];
const MAX_BINDING_FRAMES: usize = 8;

/// The stack pointer, the frame pointer and the return address, as DWARF numbers them.
const REGISTERS: [Register; 3] = if cfg!(target_arch = "x86_64") {
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA]
} else {
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30]
};
/// Pointer authentication signs a saved return address in its upper bits.
const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { usize::MAX };

/// How to get from a binding's frame to its caller's. Offsets are from the caller's stack pointer.
#[derive(Clone, Copy)]
struct Hop {
    from_frame_pointer: bool,
    frame_size: i32,
    return_address: i16,
    frame_pointer: Option<i16>,
}

/// The user's return address behind a binding, and where on the stack it is.
#[derive(Clone, Copy)]
pub struct UserFrame {
    pub return_address: usize,
    saved_at: NonZeroUsize,
}

impl UserFrame {
    /// # Safety
    /// The stack is at least as deep as it was when the frame was found.
    #[inline(always)]
    pub unsafe fn is_unchanged(self) -> bool {
        // Safety: the caller vouches for it.
        unsafe { read_stack(self.saved_at.get()) & ADDRESS_MASK == self.return_address }
    }
}

/// # Safety
/// `address` is that of a word in the live part of this thread's stack.
#[inline(always)]
unsafe fn read_stack(address: usize) -> usize {
    // Safety: the caller vouches for it.
    unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

#[derive(Default)]
pub struct Callers(HandleCache<Option<Hop>>);

impl Callers {
    /// `None` if the call comes straight from the user's code.
    #[inline(always)]
    pub fn user_frame(&mut self, entry: &Entry) -> Option<UserFrame> {
        self.hop(entry.return_address).and_then(|hop| self.walk(hop, entry.stack_pointer, entry.frame_pointer))
    }

    #[inline(always)]
    fn hop(&mut self, address: usize) -> Option<Hop> {
        *self.0.get(address, move || Some(object_at(address, |object| read_hop(&object, address)).flatten()))
    }

    #[inline(never)]
    fn walk(&mut self, mut hop: Hop, mut stack_pointer: usize, mut frame_pointer: usize) -> Option<UserFrame> {
        for _ in 0..MAX_BINDING_FRAMES {
            let base = if hop.from_frame_pointer { frame_pointer } else { stack_pointer };
            stack_pointer = base.wrapping_add_signed(hop.frame_size as isize);
            let slot = |offset: i16| stack_pointer.wrapping_add_signed(offset.into());
            let saved_at = NonZeroUsize::new(slot(hop.return_address))?;
            // Safety: the binding's frame is live, and its own unwind table says that it saved these words there.
            let return_address = unsafe {
                frame_pointer = hop.frame_pointer.map_or(frame_pointer, |offset| read_stack(slot(offset)));
                read_stack(saved_at.get()) & ADDRESS_MASK
            };
            let Some(next) = self.hop(return_address) else { return Some(UserFrame { return_address, saved_at }) };
            hop = next;
        }
        None
    }
}

/// `None` in the user's code, and for the rare frame whose rule is more than an offset.
fn read_hop(object: &Object, return_address: usize) -> Option<Hop> {
    let file_name = object.path().to_bytes().rsplit(|&byte| byte == b'/').next()?;
    BINDINGS.iter().find(|binding| file_name.starts_with(binding.as_bytes()))?;

    let (index, _) = object.segments(libc::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.start as u64);
    let index = EhFrameHdr::new(object.bytes_from(index.start)?, NativeEndian).parse(&bases, 8).ok()?;
    let frames_at = index.eh_frame_ptr().direct().ok()?;
    let mut frames = EhFrame::new(object.bytes_from(frames_at as usize)?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        frames.set_vendor(gimli::Vendor::AArch64);
    }
    let (bases, mut context) = (bases.set_eh_frame(frames_at), UnwindContext::new());
    let call = return_address as u64 - 1;
    let row =
        index.table()?.unwind_info_for_address(&frames, &bases, &mut context, call, EhFrame::cie_from_offset).ok()?;

    let [stack_pointer, frame_pointer, return_register] = REGISTERS;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let saved_at = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => i16::try_from(offset).ok().map(Some),
        None | Some(RegisterRule::SameValue) => Some(None),
        Some(_) => None,
    };
    (register == stack_pointer || register == frame_pointer).then_some(Hop {
        from_frame_pointer: register == frame_pointer,
        frame_size: offset.try_into().ok()?,
        return_address: saved_at(return_register)??,
        frame_pointer: saved_at(frame_pointer)?,
    })
}
