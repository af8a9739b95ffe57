//! Where each CPython keeps a thread's frames. The end-to-end tests run each of these versions.

use std::{
    borrow::Cow,
    ffi::{CStr, c_char, c_int},
};

use once_cell::race::{OnceBool, OnceBox};

use super::lines::{self, LineDecoder};
use crate::{
    link::{find_global, table::read},
    sys::{config::config, memory::CheckedMemory},
};

/// Offsets into `PyThreadState`, a frame, `PyCodeObject` and `str`.
struct Offsets {
    version: &'static str,
    /// The pointers to follow from the thread's state to its innermost frame.
    innermost: &'static [usize],
    previous: usize,
    code: usize,
    instruction: usize,
    /// From 3 on, it marks a frame that only stands for a C function.
    owner: Option<usize>,
    /// `None` where a frame has the number of its instruction, not the address.
    instructions: Option<usize>,
    /// The function's name follows it.
    file: usize,
    first_line: usize,
    line_table: usize,
    line_of: LineDecoder,
    /// Of a string in ASCII. Others have two more words before theirs, or three before 3.12.
    characters: [usize; 2],
}

const V3_11: Offsets = Offsets {
    version: "3.11.",
    innermost: &[56, 8],
    previous: 48,
    code: 32,
    instruction: 56,
    owner: None,
    instructions: Some(184),
    file: 112,
    first_line: 72,
    line_table: 136,
    line_of: lines::in_locations,
    characters: [48, 72],
};
const V3_10: Offsets = Offsets {
    version: "3.10.",
    innermost: &[24],
    previous: 24,
    instruction: 96,
    instructions: None,
    file: 104,
    first_line: 40,
    line_table: 120,
    line_of: lines::in_pairs,
    ..V3_11
};
const V3_12: Offsets = Offsets {
    version: "3.12.",
    innermost: &[56, 0],
    previous: 8,
    code: 0,
    owner: Some(70),
    instructions: Some(192),
    first_line: 68,
    characters: [40, 56],
    ..V3_11
};
const V3_13: Offsets = Offsets { version: "3.13.", innermost: &[72], instructions: Some(200), ..V3_12 };
const V3_14: Offsets = Offsets { version: "3.14.", owner: Some(74), instructions: Some(208), ..V3_13 };

const TYPE: usize = 8;
/// Of a string or of bytes.
const LENGTH: usize = 16;
const STRING_STATE: usize = 32;
const BYTES_CONTENT: usize = 32;
/// From 3.14 on, a frame's reference to its code has flags in these bits.
const REFERENCE_FLAGS: usize = 3;

const MAX_READ_FRAMES: usize = 256;
/// No name and no table of lines is longer, so such a length is one of memory that has been freed.
const MAX_BYTES: usize = 1 << 20;

/// Where frames are read from.
pub trait Memory: Copy {
    fn read<const N: usize>(self, address: usize) -> Option<[u8; N]>;
    fn bytes(&self, address: usize, length: usize) -> Option<Cow<'_, [u8]>>;

    #[inline(always)]
    fn word(self, address: usize) -> Option<usize> {
        self.read(address).map(usize::from_ne_bytes)
    }

    #[inline(always)]
    fn pointer(self, address: usize) -> Option<usize> {
        self.word(address).filter(|&to| to != 0)
    }
}

/// For the calling thread's frames, which it cannot leave meanwhile. Only [`Interpreter::own_frames`] makes one.
#[derive(Clone, Copy)]
pub struct OwnFrames(());

impl Memory for OwnFrames {
    #[inline(always)]
    fn read<const N: usize>(self, address: usize) -> Option<[u8; N]> {
        // Safety: this module reads only fields of the thread's state, of its frames, and of what those keep alive.
        Some(unsafe { read(address) })
    }

    #[inline(always)]
    fn bytes(&self, address: usize, length: usize) -> Option<Cow<'_, [u8]>> {
        // Safety: as above, and the length is the object's own.
        Some(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), length) }.into())
    }
}

/// For another thread's frames, which it may change and free at any moment.
impl Memory for &CheckedMemory {
    fn read<const N: usize>(self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    fn bytes(&self, address: usize, length: usize) -> Option<Cow<'_, [u8]>> {
        let mut bytes = (length <= MAX_BYTES).then(|| vec![0; length])?;
        self.read_into(address, &mut bytes).map(|()| bytes.into())
    }
}

/// None of its functions needs the GIL.
pub struct Interpreter {
    offsets: Offsets,
    code_type: usize,
    string_type: usize,
    bytes_type: usize,
    /// Whether the offsets have been seen to fit a thread's frames, or not to.
    fits: OnceBool,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
}

impl Interpreter {
    pub fn running() -> Option<&'static Self> {
        static RUNNING: OnceBox<Option<Interpreter>> = OnceBox::new();
        RUNNING.get_or_init(|| Box::new(config().python_sites.then(Self::detect).flatten())).as_ref()
    }

    #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    fn detect() -> Option<Self> {
        let get_version = find_global(c"Py_GetVersion")?;
        // The first is there without the GIL and the second in a build for debugging, where objects are laid out
        // otherwise.
        if [c"_Py_DecRefShared", c"_Py_RefTotal"].into_iter().any(|name| find_global(name).is_some()) {
            return None;
        }
        // Safety: these are CPython's functions, which have had these signatures in every version.
        unsafe {
            let version = CStr::from_ptr(std::mem::transmute::<usize, extern "C" fn() -> *const c_char>(get_version)());
            let mut known = [V3_10, V3_11, V3_12, V3_13, V3_14].into_iter();
            Some(Self {
                offsets: known.find(|offsets| version.to_bytes().starts_with(offsets.version.as_bytes()))?,
                code_type: find_global(c"PyCode_Type")?,
                string_type: find_global(c"PyUnicode_Type")?,
                bytes_type: find_global(c"PyBytes_Type")?,
                fits: OnceBool::new(),
                is_initialized: std::mem::transmute(find_global(c"Py_IsInitialized")?),
                thread_state: std::mem::transmute(find_global(c"PyGILState_GetThisThreadState")?),
            })
        }
    }

    #[inline(always)]
    pub fn is_initialized(&self) -> bool {
        // Safety: it has no preconditions.
        unsafe { (self.is_initialized)() != 0 }
    }

    /// The calling thread's.
    #[inline(always)]
    pub fn thread_state(&self) -> Option<usize> {
        // Safety: it has no preconditions. Once Python shuts down, it frees the states of daemon threads.
        self.is_initialized().then(|| unsafe { (self.thread_state)() }).filter(|&state| state != 0)
    }

    /// The calling thread's state and its frames, which are valid until it returns to Python.
    #[inline(always)]
    pub fn own_frames(&self) -> Option<(usize, impl Iterator<Item = Frame<'_, OwnFrames>>)> {
        let state = self.thread_state()?;
        self.fits.get().or_else(|| self.check_offsets(state))?.then(|| (state, self.frames(state, OwnFrames(()))))
    }

    /// A build may have a known version and another layout. So the first frames are read through the kernel, and each offset
    /// must lead to an object of the right type. `None` while the thread has no frame to tell by.
    #[cold]
    fn check_offsets(&self, state: usize) -> Option<bool> {
        let check = || {
            let (memory, offsets) = (&CheckedMemory::default(), &self.offsets);
            let field = |object: usize, offset: usize| memory.word(object.wrapping_add(offset));
            let Some(innermost) = offsets.innermost.iter().try_fold(state, |object, &at| field(object, at)) else {
                return Some(false);
            };
            let chain = || {
                std::iter::successors(Some(Some(innermost)), |&frame| {
                    frame.filter(|&it| it != 0).map(|it| field(it, offsets.previous))
                })
            };
            let is_chain_readable = chain().take(MAX_READ_FRAMES).all(|frame| frame.is_some());
            let has_type = |code, at, wanted| field(code, at).and_then(|object| field(object, TYPE)) == Some(wanted);
            let fits = |frame: Frame<_>| {
                let code_length = offsets.instructions.and_then(|_| field(frame.code, LENGTH));
                has_type(frame.code, offsets.file, self.string_type)
                    && has_type(frame.code, offsets.file + 8, self.string_type)
                    && has_type(frame.code, offsets.line_table, self.bytes_type)
                    && code_length.is_none_or(|units| (-2..2 * units as i64).contains(&frame.offset.into()))
                    && frame
                        .file_and_function()
                        .is_some_and(|(file, _)| !file.contains(['\0', char::REPLACEMENT_CHARACTER]))
                    && frame.line().is_some()
            };
            let mut frames = self.frames(state, memory).peekable();
            match is_chain_readable {
                true => frames.peek().is_some().then(|| frames.all(fits)),
                false => Some(false),
            }
        };
        let fits = crate::sys::guard::guarded(check)??;
        Some(self.fits.get_or_init(|| fits))
    }

    /// From the innermost.
    #[inline(always)]
    pub fn frames<M: Memory>(&self, state: usize, memory: M) -> impl Iterator<Item = Frame<'_, M>> {
        let offsets = &self.offsets;
        let field = move |object: usize, offset: usize| memory.pointer(object.wrapping_add(offset));
        let innermost = offsets.innermost.iter().try_fold(state, |object, &at| field(object, at));
        let frames = std::iter::successors(innermost, move |&frame| field(frame, offsets.previous));
        frames.take(MAX_READ_FRAMES).filter_map(move |frame| {
            let at = |offset| frame.wrapping_add(offset);
            offsets.owner.is_none_or(|offset| memory.read(at(offset)).is_some_and(|[owner]| owner < 3)).then_some(())?;
            let code = Some(field(frame, offsets.code)? & !REFERENCE_FLAGS).filter(|&code| code != 0)?;
            let offset = match offsets.instructions {
                Some(start) => memory.word(at(offsets.instruction))?.wrapping_sub(code).wrapping_sub(start) as c_int,
                None => c_int::from_ne_bytes(memory.read(at(offsets.instruction))?).wrapping_mul(2),
            };
            (field(code, TYPE)? == self.code_type).then_some(Frame { offsets, memory, code, offset })
        })
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a, M> {
    offsets: &'a Offsets,
    memory: M,
    code: usize,
    /// Of the running instruction, in bytes.
    offset: c_int,
}

impl<M: Memory> Frame<'_, M> {
    /// Code that is freed leaves its address to other code, so more than that has to agree.
    #[inline(always)]
    pub fn identity(self) -> Option<impl std::hash::Hash> {
        let place = (self.first_line()? as usize) << 32 | self.offset as u32 as usize;
        let [file, lines] = [self.offsets.file, self.offsets.line_table].map(|at| {
            let object = self.memory.word(self.code + at)?;
            Some(object ^ self.memory.word(object.wrapping_add(LENGTH))? << 48)
        });
        Some((self.code, place, file?, lines?))
    }

    /// As it lies in memory.
    #[inline(always)]
    pub fn raw_file(&self) -> Cow<'_, [u8]> {
        self.characters(self.offsets.file).unwrap_or_default().0
    }

    #[inline(always)]
    fn first_line(self) -> Option<u32> {
        self.memory.read(self.code + self.offsets.first_line).map(u32::from_ne_bytes)
    }

    /// 0 for an instruction that has none.
    pub fn line(self) -> Option<u32> {
        let (table, first) = (self.memory.word(self.code + self.offsets.line_table)?, self.first_line()?);
        let table =
            self.memory.bytes(table.wrapping_add(BYTES_CONTENT), self.memory.word(table.wrapping_add(LENGTH))?)?;
        let from_first = if self.offset < 0 { Some(0) } else { (self.offsets.line_of)(&table, self.offset.into()) };
        Some(from_first.and_then(|lines| (i64::from(first) + lines).try_into().ok()).unwrap_or(0))
    }

    pub fn file_and_function(self) -> Option<(String, String)> {
        Some((self.string(self.offsets.file)?, self.string(self.offsets.file + 8)?))
    }

    fn string(self, at: usize) -> Option<String> {
        let (bytes, width) = self.characters(at)?;
        let code_point = |bytes: &[u8]| bytes.iter().rfold(0, |number: u32, &byte| number << 8 | u32::from(byte));
        let character = |bytes| char::from_u32(code_point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width.max(1)).map(character).collect())
    }

    /// With the width of each. `None` for an instance of a subclass, whose characters are elsewhere.
    #[inline(always)]
    fn characters(&self, at: usize) -> Option<(Cow<'_, [u8]>, usize)> {
        let string = self.memory.word(self.code + at)?;
        let [state] = self.memory.read(string.wrapping_add(STRING_STATE))?;
        let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
        let length = is_compact.then_some(self.memory.word(string + LENGTH)?.checked_mul(width)?)?;
        Some((self.memory.bytes(string + self.offsets.characters[usize::from(!is_ascii)], length)?, width))
    }
}
