//! The C API by which a program declares a collective of its own, and says what it does to memory meanwhile.

use std::ffi::c_int;

use commtrace_format::{Action, Layer};

use crate::{
    layers::Recording,
    link::{Entry, Registers, Spec, export},
    sys::{clock, guard::guarded},
};

/// More is taken for a field that was never set.
const MAX_RANKS: usize = 1 << 20;

static DECLARE: Spec = Spec::new(
    Layer::Program,
    Action::Declare,
    "collective key size root buffer recv_buffer bytes * bytes displacement recv_bytes recv_displacement",
    "",
);
static VERIFY: Spec = Spec::new(Layer::Program, Action::Verify, "", "");
static COPY: Spec = Spec::new(Layer::Program, Action::Copy, "recv_buffer buffer bytes", "");
static COMBINE: Spec = COPY.with(Action::Combine, "");

export!("commtrace_collective_begin", DECLARE, declare);
export!("commtrace_collective_end", VERIFY, mark_move);
export!("commtrace_copied", COPY, mark_move);
export!("commtrace_reduced", COMBINE, mark_move);

/// As in `include/commtrace.h`.
#[repr(C)]
struct Collective {
    numbers: [c_int; 4],
    buffers_and_bytes: [u64; 3],
    /// For the input and the output: the blocks' lengths, and their offsets.
    blocks: [[*const u64; 2]; 2],
}

unsafe extern "C" fn declare(a: Registers, b: Registers, c: Registers, d: Registers, it: Option<&Collective>) {
    crate::sys::panics::caught(|| {
        let Some((mut recording, it)) = Recording::begin(Entry::new([a, b, c, d])).zip(it) else { return };
        let words = guarded(|| {
            let mut words = [&it.numbers.map(|number| number as u64)[..], &it.buffers_and_bytes].concat();
            let (size, mut ends) = (it.numbers[2] as usize, [0u64; 2]);
            let is_irregular = it.blocks.as_flattened().iter().any(|list| !list.is_null());
            for peer in (0..size).take_while(|_| is_irregular && size <= MAX_RANKS) {
                for ([lengths, offsets], end) in it.blocks.into_iter().zip(&mut ends) {
                    // Safety: the header asks for lists that are null or have an entry for each rank.
                    let entry = |list: *const u64| (!list.is_null()).then(|| unsafe { *list.add(peer) });
                    let length = entry(lengths).unwrap_or(it.buffers_and_bytes[2]);
                    words.extend([length, entry(offsets).unwrap_or(*end)]);
                    *end = end.wrapping_add(length);
                }
            }
            words
        });
        words.inspect(|words| recording.mark(words, clock::now()));
    });
}

unsafe extern "C" fn mark_move(a: Registers, b: Registers, c: Registers, d: Registers, words: Option<&[u64; 3]>) {
    crate::sys::panics::caught(|| {
        if let Some(mut recording) = Recording::begin(Entry::new([a, b, c, d])) {
            recording.mark(words.map_or(&[], |words| words), clock::now());
        }
    });
}
