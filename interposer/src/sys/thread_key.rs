//! A pointer for each thread, with a function that is called on it when the thread ends.
//!
//! A `thread_local!` with a destructor would be gone before exit handlers, which make calls too.

use std::{ffi::c_void, ptr::null_mut, sync::OnceLock};

type Destructor = unsafe extern "C" fn(*mut c_void);

pub struct ThreadKey {
    /// Made by the first use. `None` if the job has taken all keys.
    key: OnceLock<Option<libc::pthread_key_t>>,
    destructor: Destructor,
}

impl ThreadKey {
    pub const fn new(destructor: Destructor) -> Self {
        Self { key: OnceLock::new(), destructor }
    }

    fn key(&self) -> Option<libc::pthread_key_t> {
        *self.key.get_or_init(|| {
            let mut key = 0;
            // Safety: `key` is valid for writing.
            (unsafe { libc::pthread_key_create(&mut key, Some(self.destructor)) } == 0).then_some(key)
        })
    }

    /// Null until it is set.
    pub fn get(&self) -> *mut c_void {
        // Safety: the key has been created.
        self.key().map_or(null_mut(), |key| unsafe { libc::pthread_getspecific(key) })
    }

    /// False if the value was not kept.
    ///
    /// # Safety
    /// The destructor may be called on `value` when this thread ends.
    pub unsafe fn set(&self, value: *mut c_void) -> bool {
        // Safety: the key has been created.
        self.key().is_some_and(|key| unsafe { libc::pthread_setspecific(key, value) } == 0)
    }
}
