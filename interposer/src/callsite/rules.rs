//! Reads from `.eh_frame` how to get from a frame to its caller's.

use commtrace_format::CodeOwner;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};

use crate::sys::objects::{Object, object_at};

/// The stack pointer, the frame pointer and the return address, as DWARF numbers them.
const REGISTERS: [Register; 3] = if cfg!(target_arch = "x86_64") {
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA]
} else {
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30]
};

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    StackPointer,
    FramePointer,
    /// The caller's stack pointer, which DWARF calls the canonical frame address.
    Caller,
}

pub type Address = (Base, i32);

#[derive(Clone, Copy)]
pub struct Rule {
    pub caller: Address,
    /// The caller's stack pointer is stored at that address, as in a frame that realigns its stack.
    pub is_stored: bool,
    /// `None` for one that is still in its register, or in a thread's outermost frame.
    pub return_address: Option<Address>,
    pub frame_pointer: Option<Address>,
    /// A signal handler returns here, so the caller was interrupted and made no call.
    pub is_signal_frame: bool,
    pub function_start: usize,
}

/// What is known of an instruction in a loaded object.
#[derive(Clone, Copy)]
pub struct Code {
    pub owner: CodeOwner,
    pub is_ours: bool,
    pub is_in_executable: bool,
    /// `None` without unwind information, and for the rare frame whose rule takes other registers.
    pub rule: Option<Rule>,
}

impl Code {
    pub fn at(address: usize) -> Option<Self> {
        let read = |object: Object| {
            let mut segments = object.segments(libc::PT_LOAD);
            segments.any(|(range, header)| range.contains(&address) && header.p_flags & libc::PF_X != 0).then(|| Self {
                owner: CodeOwner::of(object.path().to_bytes()),
                is_ours: object.contains(Self::at as *const () as usize),
                is_in_executable: object.path().is_empty(),
                rule: read_rule(&object, address as u64),
            })
        };
        object_at(address, read)?
    }
}

type Frames<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

fn read_rule(object: &Object, address: u64) -> Option<Rule> {
    let (index, _) = object.segments(libc::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.start as u64);
    let index = EhFrameHdr::new(object.bytes_from(index.start)?, NativeEndian).parse(&bases, 8).ok()?;
    let frames_at = index.eh_frame_ptr().direct().ok()?;
    let mut frames = EhFrame::new(object.bytes_from(frames_at as usize)?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        frames.set_vendor(gimli::Vendor::AArch64);
    }
    let (bases, mut context) = (bases.set_eh_frame(frames_at), UnwindContext::new());
    let function = index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
    let row = function.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;

    let evaluate = |expression| simple_expression(&frames, expression, function.cie().encoding());
    let (caller, is_stored) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (address_from(register, offset)?, false),
        CfaRule::Expression(expression) => evaluate(expression)?,
    };
    let saved_at = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
        Some(RegisterRule::Offset(offset)) => Some(Some((Base::Caller, offset.try_into().ok()?))),
        Some(RegisterRule::Expression(it)) => evaluate(it).filter(|(_, is_stored)| !is_stored).map(|it| Some(it.0)),
        Some(_) => None,
    };
    Some(Rule {
        caller,
        is_stored,
        frame_pointer: saved_at(REGISTERS[1])?,
        return_address: saved_at(REGISTERS[2])?,
        is_signal_frame: function.is_signal_trampoline(),
        function_start: function.initial_address() as usize,
    })
}

fn address_from(register: Register, offset: i64) -> Option<Address> {
    let (_, base) = REGISTERS.into_iter().zip([Base::StackPointer, Base::FramePointer]).find(|it| it.0 == register)?;
    Some((base, offset.try_into().ok()?))
}

/// A register plus an offset, with whether the word at that address is meant.
fn simple_expression(
    frames: &Frames,
    expression: UnwindExpression<usize>,
    encoding: gimli::Encoding,
) -> Option<(Address, bool)> {
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
    let is_stored = match operations.next().ok()? {
        None => false,
        Some(Operation::Deref { .. }) if operations.next().ok()?.is_none() => true,
        Some(_) => return None,
    };
    Some((address_from(register, offset)?, is_stored))
}

/// The function that an x86-64 `call` before `return_address` leads to, directly or through the linker's table.
pub fn called_function(return_address: usize) -> Option<usize> {
    fn bytes_at<const N: usize>(address: usize) -> Option<[u8; N]> {
        object_at(address, |object| object.bytes_from(address)?.first_chunk().copied())?
    }
    let relative = |from: usize, bytes: [u8; 4]| from.wrapping_add_signed(i32::from_le_bytes(bytes) as isize);
    let [0xe8, distance @ ..] = bytes_at::<5>(return_address.checked_sub(5)?)? else { return None };
    let target = relative(return_address, distance);
    // A stub is a jump through a pointer, perhaps after `endbr64` and a `bnd` prefix.
    let (length, distance) = match bytes_at::<11>(target)? {
        [0xff, 0x25, a, b, c, d, ..] => (6, [a, b, c, d]),
        [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, a, b, c, d, _] => (10, [a, b, c, d]),
        [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, a, b, c, d] => (11, [a, b, c, d]),
        _ => return Some(target),
    };
    bytes_at(relative(target + length, distance)).map(usize::from_ne_bytes)
}
