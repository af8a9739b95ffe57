//! Our `dlerror`. Each look-up of ours clears the C library's error and frees its text, and the job must see neither.

use std::ffi::{CStr, CString, c_char};

use super::{NextFunction, lookup::look_up};
use crate::sys::thread_key::ThreadKey;

/// Comes before a message that [`PendingError`] has put back.
const MARK: &[u8] = b"undefined symbol: (none; the earlier error is) ";

/// The text lasts until the thread's next call, which is as long as POSIX promises.
#[unsafe(no_mangle)]
extern "C" fn dlerror() -> *const c_char {
    static COPY: ThreadKey = ThreadKey::new(libc::free);
    // Safety: the text is copied or handed on before the next look-up.
    let Some(text) = (unsafe { take_error() }) else { return std::ptr::null() };
    // Safety: the key's value is null or this thread's last copy, which came from `strdup`.
    let copy = unsafe {
        let (last, copy) = (COPY.get(), libc::strdup(text.as_ptr()));
        let is_kept = COPY.set(copy.cast());
        libc::free(if is_kept { last } else { copy.cast() });
        (is_kept && !copy.is_null()).then_some(copy.cast_const())
    };
    copy.unwrap_or(text.as_ptr())
}

/// # Safety
/// The text is not used after the thread's next look-up.
unsafe fn take_error<'a>() -> Option<&'a CStr> {
    static REAL: NextFunction = NextFunction::new("dlerror\0");
    // Safety: the address is that of `dlerror`, which gives null or a C string.
    let text = unsafe {
        CStr::from_ptr(std::mem::transmute::<usize, extern "C" fn() -> *const c_char>(REAL.address()?)().as_ref()?)
    };
    let mark = text.to_bytes().windows(MARK.len()).position(|it| it == MARK);
    Some(&text[mark.map_or(0, |at| at + MARK.len())..])
}

/// Ours must not be taken for the program's.
pub(super) fn forget_failures() {
    // Safety: the text is not used.
    unsafe { take_error() };
}

/// What the program has yet to read from `dlerror`. Dropping it puts that in place of our own errors.
pub(super) struct PendingError(Option<CString>);

impl PendingError {
    pub fn save() -> Self {
        let name = &MARK[b"undefined symbol: ".len()..];
        // Safety: the text is copied at once.
        Self(unsafe { take_error() }.and_then(|text| CString::new([name, text.to_bytes()].concat()).ok()))
    }
}

impl Drop for PendingError {
    /// The only way to set the error is to fail, here with a name that holds the message.
    fn drop(&mut self) {
        match &self.0 {
            // Safety: `RTLD_NEXT` is always a valid handle.
            Some(name) => _ = unsafe { look_up(libc::RTLD_NEXT, name) },
            None => forget_failures(),
        }
    }
}
