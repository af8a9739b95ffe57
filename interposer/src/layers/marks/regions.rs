//! The C API by which a program names a region of its code.

use std::ffi::{CStr, c_char};

use commtrace_format::{Action, Layer, pack_text};

use crate::{
    layers::Recording,
    link::{Entry, Registers, Spec, export},
    sys::clock,
};

const MAX_NAME_LENGTH: usize = 255;

pub static BEGIN: Spec = Spec::new(Layer::Program, Action::RegionBegin, "* text", "");
pub static END: Spec = Spec::new(Layer::Program, Action::RegionEnd, "* text", "");

export!("commtrace_region_begin", BEGIN, mark);
export!("commtrace_region_end", END, mark);

unsafe extern "C" fn mark(a: Registers, b: Registers, c: Registers, d: Registers, name: *const c_char) {
    crate::sys::panics::caught(|| {
        let Some(mut recording) = Recording::begin(Entry::new([a, b, c, d])).filter(|_| !name.is_null()) else {
            return;
        };
        // Safety: the header asks for a C string.
        let name = Name::new(unsafe { CStr::from_ptr(name) }.to_bytes());
        recording.mark(name.words(), clock::now());
    });
}

/// A region's name as the words of a mark, cut to the length that is kept.
pub struct Name([u64; MAX_NAME_LENGTH.div_ceil(8)], usize);

impl Name {
    pub fn new(name: &[u8]) -> Self {
        let mut words = [0; _];
        let packed = pack_text(&name[..name.len().min(MAX_NAME_LENGTH)]);
        let length = words.iter_mut().zip(packed).map(|(to, word)| *to = word).count();
        Self(words, length)
    }

    pub fn words(&self) -> &[u64] {
        &self.0[..self.1]
    }
}
