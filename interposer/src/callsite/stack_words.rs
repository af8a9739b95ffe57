//! The words of a stack that decide a call path, kept so that they can be compared quickly.

/// A frame takes one word or two, and a signal's a few more.
pub const MAX_WORDS_OF_PATH: usize = 4 * commtrace_format::MAX_FRAMES;
/// Recursion and `alloca` can make ever new paths. Beyond this many words, the thread starts afresh.
pub const MAX_WORDS: usize = 1 << 17;
const GROUP: usize = 4;

#[derive(Clone, Copy)]
pub struct StackWord {
    pub address: usize,
    pub value: usize,
}

/// The last group of a path is filled up with copies of its last word.
#[repr(C, align(16))]
struct Group {
    addresses: [usize; GROUP],
    values: [usize; GROUP],
}

/// Paths point into it, so it never grows beyond its capacity.
#[derive(Default)]
pub struct StackWords(Vec<Group>);

/// One path's words, from the innermost: the addresses at which its groups begin and end.
#[derive(Clone, Copy, Default)]
pub struct PathWords(usize, usize);

impl StackWords {
    pub fn is_full(&self) -> bool {
        self.0.capacity() - self.0.len() < MAX_WORDS_OF_PATH / GROUP
    }

    /// Voids the words of all paths, and makes space for more than there were.
    pub fn clear(&mut self) {
        let wanted = (4 * GROUP * self.0.len()).clamp(4 * MAX_WORDS_OF_PATH, MAX_WORDS);
        self.0.clear();
        self.0.reserve_exact(wanted / GROUP);
    }

    pub fn add(&mut self, words: &[StackWord]) -> PathWords {
        assert!(!self.is_full() && words.len() <= MAX_WORDS_OF_PATH);
        let first = self.0.len();
        self.0.extend(words.chunks(GROUP).map(|words| {
            let words: [_; GROUP] = std::array::from_fn(|index| words[index.min(words.len() - 1)]);
            Group { addresses: words.map(|it| it.address), values: words.map(|it| it.value) }
        }));
        let groups = self.0[first..].as_ptr_range();
        PathWords(groups.start.expose_provenance(), groups.end.addr())
    }
}

/// # Safety
/// The word is mapped.
#[inline(always)]
unsafe fn word_at(address: usize) -> usize {
    // Safety: the caller vouches for it.
    unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

impl PathWords {
    /// A number for the first word that has changed, which no word of another path has, and what that word is now.
    ///
    /// # Safety
    /// The words have not been cleared, and the call has the stack pointer that it had when they were read.
    pub unsafe fn first_change(self) -> Option<(usize, usize)> {
        (self.0..self.1).step_by(size_of::<Group>()).find_map(|at| {
            // Safety: the caller vouches for the group. While all words before one are unchanged, it lies in a live frame.
            unsafe {
                let group = &*std::ptr::with_exposed_provenance::<Group>(at);
                let mut words = group.addresses.iter().map(|&address| word_at(address)).zip(group.values).zip(at..);
                words.find(|((now, before), _)| now != before).map(|((now, _), number)| (number, now))
            }
        })
    }

    /// It takes no branch for each word, and half the time of [`Self::first_change`].
    ///
    /// # Safety
    /// The words have not been cleared, and all of them lie on the calling thread's own stack.
    #[inline(always)]
    pub unsafe fn are_unchanged(self) -> bool {
        let (mut at, mut changes) = (self.0, Changes::none());
        // A plain loop, since an iterator's is not always inlined.
        while at != self.1 {
            // Safety: the caller vouches for the group and its words.
            unsafe { changes.add(&*std::ptr::with_exposed_provenance(at)) };
            at += size_of::<Group>();
        }
        changes.are_none()
    }
}

/// The bits in which words have changed.
#[cfg(target_arch = "x86_64")]
struct Changes(std::arch::x86_64::__m128i);

#[cfg(target_arch = "x86_64")]
impl Changes {
    #[inline(always)]
    fn none() -> Self {
        // Safety: every x86-64 processor has SSE2.
        Self(unsafe { std::arch::x86_64::_mm_setzero_si128() })
    }

    /// # Safety
    /// The group's words are mapped.
    #[inline(always)]
    unsafe fn add(&mut self, group: &Group) {
        // Safety: it only reads the group, which is aligned, and its words.
        unsafe {
            std::arch::asm!(
                "mov {at}, [{group}]; movq {pair}, [{at}]; mov {at}, [{group} + 8]; movhps {pair}, [{at}]",
                "pxor {pair}, [{group} + 32]; por {changes}, {pair}",
                "mov {at}, [{group} + 16]; movq {pair}, [{at}]; mov {at}, [{group} + 24]; movhps {pair}, [{at}]",
                "pxor {pair}, [{group} + 48]; por {changes}, {pair}",
                group = in(reg) group, at = out(reg) _, pair = out(xmm_reg) _, changes = inout(xmm_reg) self.0,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn are_none(self) -> bool {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8};
        // Safety: as in `none`.
        unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(self.0, Self::none().0)) == 0xffff }
    }
}

#[cfg(target_arch = "aarch64")]
struct Changes(usize);

#[cfg(target_arch = "aarch64")]
impl Changes {
    #[inline(always)]
    fn none() -> Self {
        Self(0)
    }

    /// # Safety
    /// The group's words are mapped.
    #[inline(always)]
    unsafe fn add(&mut self, group: &Group) {
        for index in 0..GROUP {
            // Safety: the caller vouches for it.
            self.0 |= unsafe { word_at(group.addresses[index]) } ^ group.values[index];
        }
    }

    #[inline(always)]
    fn are_none(self) -> bool {
        self.0 == 0
    }
}
