//! Where each CPython keeps a thread's frames. The end-to-end tests run each of these versions.

use std::ffi::{CStr, c_char, c_int};

use once_cell::race::OnceBox;

use crate::{
    link::{find_global, table::read},
    sys::config::config,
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
/// From 3.14 on, a frame's reference to its code has flags in these bits.
const REFERENCE_FLAGS: usize = 3;

/// None of its functions needs the GIL.
pub struct Interpreter {
    offsets: Offsets,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    line_of: unsafe extern "C" fn(usize, c_int) -> c_int,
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
                is_initialized: std::mem::transmute(find_global(c"Py_IsInitialized")?),
                thread_state: std::mem::transmute(find_global(c"PyGILState_GetThisThreadState")?),
                line_of: std::mem::transmute(find_global(c"PyCode_Addr2Line")?),
            })
        }
    }

    #[inline(always)]
    pub fn is_initialized(&self) -> bool {
        // Safety: it has no preconditions.
        unsafe { (self.is_initialized)() != 0 }
    }

    /// The calling thread's frames, from the innermost. They are valid until it returns to Python.
    #[inline(always)]
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let offsets = &self.offsets;
        // Safety: it is called only with the thread's state or one of its frames, and the offset of a pointer in it.
        let pointer_at =
            |object: usize, offset: usize| Some(unsafe { read::<usize>(object + offset) }).filter(|&to| to != 0);
        // Safety: it has no preconditions. Once Python shuts down, it frees the states of daemon threads.
        let state = self.is_initialized().then(|| unsafe { (self.thread_state)() }).filter(|&state| state != 0);
        let innermost =
            state.and_then(|state| offsets.innermost.iter().try_fold(state, |object, &at| pointer_at(object, at)));
        std::iter::successors(innermost, move |&frame| pointer_at(frame, offsets.previous)).filter_map(move |frame| {
            // Safety: the frame is live, and one that runs Python code refers to an object.
            unsafe {
                offsets.owner.is_none_or(|at| read::<u8>(frame + at) < 3).then_some(())?;
                let code = pointer_at(frame, offsets.code)? & !REFERENCE_FLAGS;
                let offset = match offsets.instructions {
                    Some(start) => read::<usize>(frame + offsets.instruction).wrapping_sub(code + start) as c_int,
                    None => read::<c_int>(frame + offsets.instruction).wrapping_mul(2),
                };
                (code != 0 && read::<usize>(code + TYPE) == self.code_type).then_some(Frame {
                    python: self,
                    code,
                    offset,
                })
            }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    python: &'a Interpreter,
    code: usize,
    /// Of the running instruction, in bytes.
    offset: c_int,
}

impl Frame<'_> {
    /// Code that is freed leaves its address to other code, so more than that has to agree.
    #[inline(always)]
    pub fn identity(self) -> impl std::hash::Hash {
        let offsets = &self.python.offsets;
        // Safety: the code is alive, and so are its name and its table of lines.
        unsafe {
            let [file, lines] = [offsets.file, offsets.line_table].map(|at| read::<usize>(self.code + at));
            let place = (read::<u32>(self.code + offsets.first_line) as usize) << 32 | self.offset as u32 as usize;
            let [file, lines] = [file, lines].map(|object| object ^ read::<usize>(object + LENGTH) << 48);
            (self.code, place, file, lines)
        }
    }

    /// As it lies in memory.
    #[inline(always)]
    pub fn raw_file(&self) -> &[u8] {
        self.characters(self.python.offsets.file).unwrap_or_default().0
    }

    pub fn line(self) -> u32 {
        // Safety: the code is alive, and the offset is its frame's.
        unsafe { (self.python.line_of)(self.code, self.offset) }.max(0) as u32
    }

    pub fn file_and_function(self) -> Option<(String, String)> {
        Some((self.string(self.python.offsets.file)?, self.string(self.python.offsets.file + 8)?))
    }

    fn string(self, at: usize) -> Option<String> {
        let (bytes, width) = self.characters(at)?;
        let code_point = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
        Some(
            bytes
                .chunks(width.max(1))
                .map(|it| char::from_u32(code_point(it)).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        )
    }

    /// With the width of each. `None` for an instance of a subclass, whose characters are elsewhere.
    #[inline(always)]
    fn characters(&self, at: usize) -> Option<(&[u8], usize)> {
        // Safety: the field is a string, which the code keeps alive. Its state says how wide its characters are and
        // where.
        unsafe {
            let string = read::<usize>(self.code + at);
            let state = read::<u8>(string + STRING_STATE);
            let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
            let start =
                std::ptr::with_exposed_provenance(string + self.python.offsets.characters[usize::from(!is_ascii)]);
            is_compact.then(|| (std::slice::from_raw_parts(start, width * read::<usize>(string + LENGTH)), width))
        }
    }
}
