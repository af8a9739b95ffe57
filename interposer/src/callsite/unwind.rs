//! Follows a native stack outwards. Where it cannot go on, the path ends.

use commtrace_format::{CodeOwner, MAX_FRAMES};

use super::rules::{Address, Base, Code, Rule, called_function};
use crate::sys::HandleCache;

/// Pointer authentication signs a saved return address in its upper bits.
const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { usize::MAX };
/// Samples hit ever new instructions.
const MAX_CACHED: usize = 1 << 16;
/// The largest frame whose frame pointer is searched for.
const MAX_SEARCHED_BYTES: usize = 16 << 10;

/// All that a path depends on, besides the registers. Each question is asked only if the answer matters.
pub trait Stack {
    fn word(&mut self, address: usize) -> Option<usize>;

    /// The innermost frame's.
    fn frame_pointer(&mut self) -> Option<usize>;
}

#[derive(Clone, Copy)]
pub struct Registers {
    /// A return address, or one past the start of an instruction that was interrupted.
    pub address: usize,
    pub stack_pointer: usize,
    pub link_register: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub address: usize,
    /// `None` for an innermost frame in code that was made at run time.
    pub code: Option<Code>,
}

impl Frame {
    pub fn owner(&self) -> CodeOwner {
        self.code.map_or(CodeOwner::Program, |code| code.owner)
    }

    pub fn is_ours(&self) -> bool {
        self.code.is_some_and(|code| code.is_ours)
    }
}

#[derive(Default)]
pub struct Unwinder {
    code: HandleCache<Option<Code>>,
    cached: usize,
}

impl Unwinder {
    /// For when an object has been unloaded.
    pub fn forget(&mut self) {
        self.code.clear();
        self.cached = 0;
    }

    #[inline(always)]
    pub fn code_before(&mut self, address: usize) -> Option<Code> {
        *self.code.get(address, || {
            self.cached += 1;
            Some(Code::at(address.wrapping_sub(1)))
        })
    }

    /// Shows each frame until `show` returns false.
    pub fn walk<S: Stack>(&mut self, mut registers: Registers, stack: &mut S, mut show: impl FnMut(Frame, &S) -> bool) {
        if self.cached > MAX_CACHED {
            self.forget();
        }
        let mut frame_pointer_at = None;
        for depth in 0..2 * MAX_FRAMES {
            let frame = Frame { address: registers.address, code: self.code_before(registers.address) };
            // A word that leads to no code may be the program's data, which must not get into the trace.
            if frame.code.is_none() && depth > 0 || !show(frame, stack) {
                return;
            }
            let rule = frame.code.and_then(|code| code.rule);
            let Some(caller) = rule.and_then(|it| step(it, registers, &mut frame_pointer_at, stack)) else { return };
            registers = caller;
        }
    }

    /// The frames of a thread that is outside calls, and none if it is inside one.
    pub fn sample(&mut self, registers: Registers, stack: &mut impl Stack) -> Vec<usize> {
        let mut frames = Vec::new();
        self.walk(registers, stack, |frame, _| {
            frames.push(frame);
            !frame.is_ours() && frames.len() < MAX_FRAMES
        });
        let length = if frames.last().is_some_and(Frame::is_ours) { 0 } else { length_without_start(&frames) };
        frames[..length].iter().map(|frame| frame.address).collect()
    }
}

/// How many frames there are up to `main`, or up to the function that a thread was started with.
pub fn length_without_start(frames: &[Frame]) -> usize {
    let is_in_c_library = |frame: &&Frame| frame.owner() == CodeOwner::CLibrary;
    let is_outermost = |frame: &Frame| frame.code.and_then(|it| it.rule).is_some_and(|it| it.return_address.is_none());
    match frames {
        [inner @ .., last] if is_outermost(last) => match inner.iter().rev().take_while(is_in_c_library).count() {
            count if count < inner.len() => inner.len() - count,
            _ => frames.len(),
        },
        _ => frames.len(),
    }
}

/// `frame_pointer_at` is where a callee saved this frame's frame pointer, and becomes the same for the caller.
fn step(
    rule: Rule,
    registers: Registers,
    frame_pointer_at: &mut Option<usize>,
    stack: &mut impl Stack,
) -> Option<Registers> {
    let Registers { stack_pointer, link_register, .. } = registers;
    let frame_pointer = match (rule.caller.0, *frame_pointer_at) {
        (Base::FramePointer, Some(address)) => Some(stack.word(address)?),
        (Base::FramePointer, None) => stack.frame_pointer().or_else(|| find_frame_pointer(rule, stack_pointer, stack)),
        _ => None,
    };
    let resolve = |(base, offset): Address, caller: Option<usize>| {
        let base = match base {
            Base::StackPointer => stack_pointer,
            Base::FramePointer => frame_pointer?,
            Base::Caller => caller?,
        };
        base.checked_add_signed(offset as isize)
    };
    let caller = resolve(rule.caller, None)?;
    let caller = if rule.is_stored { stack.word(caller)? } else { caller };
    let address = match rule.return_address {
        Some(slot) => stack.word(resolve(slot, Some(caller))?)?,
        None => link_register?,
    };
    // In an epilogue, a slot beneath the stack pointer has been loaded back already.
    let saved_at = rule.frame_pointer.and_then(|slot| resolve(slot, Some(caller))).filter(|&it| it >= stack_pointer);
    *frame_pointer_at = saved_at.or(*frame_pointer_at);
    // A handler may have a stack of its own.
    (caller >= stack_pointer || rule.is_signal_frame).then_some(Registers {
        address: (address & ADDRESS_MASK).wrapping_add(rule.is_signal_frame.into()),
        stack_pointer: caller,
        link_register: None,
    })
}

/// The kernel does not tell a sleeping thread's frame pointer. It points just beneath the address to which a call of this
/// very function returns.
fn find_frame_pointer(rule: Rule, stack_pointer: usize, stack: &mut impl Stack) -> Option<usize> {
    if !cfg!(target_arch = "x86_64") || rule.is_stored {
        return None;
    }
    let candidates = (stack_pointer.next_multiple_of(16)..stack_pointer + MAX_SEARCHED_BYTES).step_by(16);
    let mut words = candidates.map_while(|address| Some((address, stack.word(address + 8)?)));
    let may_be_code = |word: usize| (1 << 16..1 << 47).contains(&word) && word.abs_diff(stack_pointer) > 1 << 16;
    words.find(|&(_, word)| may_be_code(word) && called_function(word) == Some(rule.function_start)).map(|it| it.0)
}
