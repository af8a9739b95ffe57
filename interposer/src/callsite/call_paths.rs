//! Finds the path of each call that one thread makes.
//!
//! Unwinding takes microseconds, so a path is unwound once, and the stack's words that decided it are remembered. A later
//! call with the same return address and stack pointer has that path if those words are the same. The first word that
//! differs says which path to try next.

use std::{ffi::CString, ops::Range};

use commtrace_format::{CodeOwner, MAX_FRAMES};
use rustc_hash::FxHashMap;

use super::{
    stack_words::{MAX_WORDS, MAX_WORDS_OF_PATH, PathWords, StackWord, StackWords},
    unwind::{Frame, Registers, Stack, Unwinder, length_without_start},
};
use crate::{
    link::{Entry, Symbol, known_unloads},
    sys::{guard::guarded, memory::CheckedMemory, objects::object_at, stack::ThreadStack},
};

const RECENT_BITS: u32 = 7;

/// Gives a word that stands for these frames in the whole process, unless there are too many paths.
pub trait DefinePath: Fn(&[usize]) -> Option<u64> {}
impl<F: Fn(&[usize]) -> Option<u64>> DefinePath for F {}

/// A path at one place on the stack.
#[derive(Clone, Copy, Default)]
pub struct KnownPath {
    return_address: usize,
    stack_pointer: usize,
    /// The bits of the frame pointer that matter, which are all or none, and their value.
    frame_pointer: (usize, usize),
    words: PathWords,
    /// The word that stands for the path.
    pub site: u64,
}

/// What leads to a known path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Branch {
    Call {
        return_address: usize,
        stack_pointer: usize,
    },
    /// From another path, by its number.
    FramePointer {
        from: u32,
        value: usize,
    },
    Word {
        number: usize,
        value: usize,
    },
}

pub struct CallPaths {
    /// The last path of some calls, by a hash. One on another stack than the thread's has only its site here.
    recent: Box<[KnownPath; 1 << RECENT_BITS]>,
    words: StackWords,
    /// Each with whether it lies on the thread's own stack.
    known: Vec<(KnownPath, bool)>,
    branches: FxHashMap<Branch, u32>,
    /// By the addresses of a path's frames.
    sites: FxHashMap<Box<[usize]>, u64>,
    frames_in_sites: usize,
    unwinder: Unwinder,
    unloads: u64,
    /// Without them, a path is only its site.
    keeps_callers: bool,
}

impl CallPaths {
    pub fn new(keeps_callers: bool) -> Self {
        let recent = vec![KnownPath::default(); 1 << RECENT_BITS];
        let recent = recent.try_into().unwrap_or_else(|_| unreachable!("the vector has that length"));
        let (words, known, branches, sites, unwinder) = Default::default();
        Self {
            recent,
            words,
            known,
            branches,
            sites,
            frames_in_sites: 0,
            unwinder,
            unloads: known_unloads(),
            keeps_callers,
        }
    }
}

#[inline(always)]
fn recent_index(entry: &Entry) -> usize {
    (entry.return_address ^ entry.stack_pointer).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - RECENT_BITS)
}

impl KnownPath {
    /// It is the path of no call, since none returns to address 0.
    pub fn nowhere(site: u64) -> Self {
        Self { site, ..Self::default() }
    }

    /// For a call that a library makes, whose callers do not matter.
    #[inline(always)]
    pub fn of_inner(&Entry { return_address, stack_pointer, .. }: &Entry) -> Self {
        Self { return_address, stack_pointer, ..Self::nowhere(return_address as u64) }
    }

    /// # Safety
    /// It has no words, or the stacks have not been forgotten since it was found.
    #[inline(always)]
    pub unsafe fn is_of(&self, entry: &Entry) -> bool {
        self.return_address == entry.return_address
            && self.stack_pointer == entry.stack_pointer
            && self.has_frame_pointer_of(entry)
            // Safety: only paths on the thread's own stack are given out with their words.
            && unsafe { self.words.are_unchanged() }
    }

    #[inline(always)]
    fn has_frame_pointer_of(&self, entry: &Entry) -> bool {
        entry.frame_pointer & self.frame_pointer.0 == self.frame_pointer.1
    }
}

impl CallPaths {
    /// The call's path, if that is known already.
    #[inline(always)]
    pub fn find(&mut self, entry: &Entry) -> Option<&KnownPath> {
        let index = recent_index(entry);
        // Safety: the recent paths are forgotten with the stacks.
        let is_known = unsafe { self.recent[index].is_of(entry) } || self.find_among_all(*entry).is_ok();
        is_known.then(|| &self.recent[index])
    }

    /// Whether it is time to [forget the stacks](Self::forget_stacks).
    pub fn is_full(&self) -> bool {
        self.words.is_full() || self.known.len() > MAX_WORDS
    }

    /// Makes the call's path a recent one. The error is the branch that a new path would take.
    #[inline(never)]
    fn find_among_all(&mut self, entry: Entry) -> Result<(), Branch> {
        let mut branch = Branch::Call { return_address: entry.return_address, stack_pointer: entry.stack_pointer };
        loop {
            let number = *self.branches.get(&branch).ok_or(branch)?;
            let (known, is_on_own_stack) = self.known[number as usize];
            if !known.has_frame_pointer_of(&entry) {
                branch = Branch::FramePointer { from: number, value: entry.frame_pointer };
                continue;
            }
            // Safety: known paths are forgotten with the stacks, and this branch is of the call's stack pointer.
            let Some((number, value)) = (unsafe { known.words.first_change() }) else {
                self.recent[recent_index(&entry)] =
                    if is_on_own_stack { known } else { KnownPath::nowhere(known.site) };
                return Ok(());
            };
            branch = Branch::Word { number, value };
        }
    }

    /// For a call whose path [`Self::find`] does not know. It must not be [full](Self::is_full).
    #[cold]
    #[inline(never)]
    pub fn learn(&mut self, entry: Entry, thread_stack: ThreadStack, define: impl DefinePath) -> u64 {
        let keeps_callers = self.keeps_callers;
        let learn = || {
            let branch = self.find_among_all(entry).err()?;
            let (frames, words, frame_pointer) = self.unwind(&entry, thread_stack);
            let addresses = Vec::from_iter(frames.iter().map(|frame| frame.address));
            let site = self.site_of(&addresses, || define_frames(&frames, entry.symbol, keeps_callers, define));
            let Entry { return_address, stack_pointer, .. } = entry;
            let is_on_own_stack = words.iter().all(|word| thread_stack.above(stack_pointer).contains(&word.address));
            let words = self.words.add(&words);
            self.branches.insert(branch, self.known.len() as u32);
            self.known.push((KnownPath { return_address, stack_pointer, frame_pointer, words, site }, is_on_own_stack));
            Some(site)
        };
        guarded(learn).flatten().unwrap_or(entry.return_address as u64)
    }

    /// Also returns the words that decide the frames, and what matters of the frame pointer.
    fn unwind(&mut self, entry: &Entry, thread_stack: ThreadStack) -> (Vec<Frame>, Vec<StackWord>, (usize, usize)) {
        let (own, checked) = (thread_stack.above(entry.stack_pointer), CheckedMemory::default());
        let mut stack = LiveStack { entry, own, checked, words: Vec::new(), frame_pointer: (0, 0) };
        let registers =
            Registers { address: entry.return_address, stack_pointer: entry.stack_pointer, link_register: None };
        let (mut frames, mut needs, keeps_callers) = (Vec::new(), Vec::new(), self.keeps_callers);
        self.unwinder.walk(registers, &mut stack, |frame, stack| {
            frames.push(frame);
            needs.push((stack.words.len(), stack.frame_pointer));
            // Without paths, the site is still the first frame behind a binding.
            frames.len() < MAX_FRAMES && (keeps_callers || frame.owner() == CodeOwner::Binding)
        });
        // The first of the frames that start the thread decides the rest.
        let length = length_without_start(&frames);
        let (words, frame_pointer) = needs.get(length).copied().unwrap_or((stack.words.len(), stack.frame_pointer));
        stack.words.truncate(words);
        frames.truncate(length);
        (frames, stack.words, frame_pointer)
    }

    /// The word for a script's frames.
    #[inline(always)]
    pub fn of_script(&mut self, frames: &[usize], define: impl DefinePath) -> u64 {
        match frames {
            &[site] => site as u64,
            _ => self.sites.get(frames).copied().unwrap_or_else(|| {
                let site = frames[0] as u64;
                guarded(|| self.site_of(frames, || define(frames).unwrap_or(site))).unwrap_or(site)
            }),
        }
    }

    fn site_of(&mut self, addresses: &[usize], define: impl FnOnce() -> u64) -> u64 {
        if self.frames_in_sites > MAX_WORDS {
            self.sites.clear();
            self.frames_in_sites = 0;
        }
        *self.sites.entry(addresses.into()).or_insert_with(|| {
            self.frames_in_sites += addresses.len();
            define()
        })
    }

    #[inline(always)]
    pub fn comes_from_binding(&mut self, entry: &Entry) -> bool {
        self.unwinder.code_before(entry.return_address).is_some_and(|code| code.owner == CodeOwner::Binding)
    }

    /// For another thread, which has another stack, or to make space for more paths.
    pub fn forget_stacks(&mut self) {
        self.recent.fill(KnownPath::default());
        self.words.clear();
        self.known.clear();
        self.branches.clear();
    }

    /// True if there was some, in which case the stacks must be forgotten too.
    pub fn forget_unloaded_code(&mut self) -> bool {
        let unloads = known_unloads();
        let has_unloaded = std::mem::replace(&mut self.unloads, unloads) != unloads;
        if has_unloaded {
            self.sites.clear();
            self.unwinder.forget();
        }
        has_unloaded
    }
}

/// Leaves out the frames of communication libraries and of other tools, unless the thread is theirs.
fn define_frames(frames: &[Frame], symbol: &Symbol, keeps_callers: bool, define: impl DefinePath) -> u64 {
    let is_library =
        |frame: &Frame| frame.is_ours() || matches!(frame.owner(), CodeOwner::Communication | CodeOwner::Binding);
    let own = frames.iter().skip_while(|it| is_library(it) || is_in_tool(it, symbol)).filter(|it| !is_library(it));
    let own = Vec::from_iter(own.copied());
    let frames = if own.iter().any(|frame| frame.owner() == CodeOwner::Program) { &own } else { frames };
    let frames = if keeps_callers { frames } else { &frames[..1] };
    let addresses = Vec::from_iter(frames.iter().map(|frame| frame.address));
    // An address in the executable means the same for ever, so it can stand for itself.
    let is_lasting = matches!(frames, [only] if only.code.is_none_or(|code| code.is_in_executable));
    (!is_lasting).then(|| define(&addresses)).flatten().unwrap_or(addresses[0] as u64)
}

/// Whether the frame's library has a function of its own under the name that was called, or under one that most tools wrap.
fn is_in_tool(frame: &Frame, symbol: &Symbol) -> bool {
    let plain = &symbol.name()[symbol.is_profiling_name().into()..];
    let names = [plain, &format!("{}_", plain.to_lowercase()), "MPI_Init", "MPI_Finalize"].map(CString::new);
    let has_one = |object: crate::sys::objects::Object| {
        !object.path().is_empty() && names.iter().flatten().any(|name| object.function(name).is_some())
    };
    object_at(frame.address, has_one) == Some(true)
}

/// The calling thread's stack, which remembers what was asked of it.
struct LiveStack<'a> {
    entry: &'a Entry,
    /// The part that is known to be mapped.
    own: Range<usize>,
    checked: CheckedMemory,
    words: Vec<StackWord>,
    frame_pointer: (usize, usize),
}

impl Stack for LiveStack<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        let is_readable = address.is_multiple_of(8) && self.words.len() < MAX_WORDS_OF_PATH;
        let value = match is_readable.then(|| self.own.contains(&address))? {
            // Safety: the word is aligned, and lies in the live part of the thread's own stack.
            true => unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() },
            // From the thread's own stack only wrong unwind information leads elsewhere, to memory that may be freed.
            false if self.own.contains(&self.entry.stack_pointer) => return None,
            false => self.checked.word(address)?,
        };
        self.words.push(StackWord { address, value });
        Some(value)
    }

    fn frame_pointer(&mut self) -> Option<usize> {
        self.frame_pointer = (usize::MAX, self.entry.frame_pointer);
        Some(self.entry.frame_pointer)
    }
}
