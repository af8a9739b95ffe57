//! Asks Python through its documented C interface, which needs the GIL and holds in every version and build.

use std::{
    ffi::{CStr, c_char, c_int},
    iter::successors,
};

/// Calls a function of Python's, which may be in the executable. `None` if it is missing.
macro_rules! call {
    ($name:literal, $($argument:expr),*) => {{
        static REAL: once_cell::race::OnceNonZeroUsize = once_cell::race::OnceNonZeroUsize::new();
        let real = REAL.get_or_try_init(|| $crate::link::find_global($name).and_then(std::num::NonZero::new).ok_or(()));
        real.ok().map(|real| $crate::link::ask::call_with_words(real.get(), [$($argument as usize),*]))
    }};
}
pub(crate) use call;

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    name: *const c_char,
    function: *const (),
    flags: c_int,
    documentation: usize,
}

// Safety: it points only to a constant and to code.
unsafe impl Sync for Method {}

impl Method {
    pub const TAKES_TUPLE: c_int = 1;
    pub const TAKES_KEYWORDS: c_int = 2;

    pub const fn new(name: &'static CStr, function: *const (), flags: c_int) -> Self {
        Self { name: name.as_ptr(), function, flags, documentation: 0 }
    }
}

/// A reference of ours. It exists only while the GIL is held.
pub struct Object(usize);

/// Shows that the calling thread holds the GIL.
pub struct Gil(());

impl Gil {
    /// Takes the GIL for a thread that has come here from Python, whether or not it has let go of it on the way.
    pub fn with<T>(work: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        struct Release(usize);
        impl Drop for Release {
            fn drop(&mut self) {
                // Safety: it is the state that this thread was given.
                unsafe { call!(c"PyGILState_Release", self.0) };
            }
        }
        // Safety: the first two have no preconditions, and the third needs only that they are true.
        let _release = unsafe {
            call!(c"Py_IsInitialized",).filter(|&is| is as c_int != 0)?;
            call!(c"PyGILState_GetThisThreadState",).filter(|&state| state != 0)?;
            Release(call!(c"PyGILState_Ensure",)?)
        };
        work(&Self(()))
    }

    /// The local variables of the thread's innermost frame that runs one of these functions.
    pub fn locals_of(&self, functions: &[&str]) -> Option<Object> {
        // Safety: the GIL is held.
        let innermost = unsafe { Object::borrowed(call!(c"PyEval_GetFrame",)) };
        let name = |frame: &Object| frame.get(c"f_code")?.get(c"co_name")?.text();
        let mut frames = successors(innermost, |frame| frame.get(c"f_back"));
        frames.find(|frame| name(frame).is_some_and(|name| functions.contains(&&*name)))?.get(c"f_locals")
    }

    /// A module that the program has imported.
    pub fn module(&self, name: &CStr) -> Option<Object> {
        // Safety: the GIL is held.
        unsafe { Object::borrowed(call!(c"PyImport_GetModuleDict",)) }?.item(name)
    }
}

impl Object {
    /// # Safety
    /// It is what a function that gives a new reference has just returned, and the GIL is held.
    pub unsafe fn new(returned: Option<usize>) -> Option<Self> {
        // Safety: the caller holds the GIL. After a failure no other function may be called until the error is cleared.
        unsafe { call!(c"PyErr_Clear",) };
        returned.filter(|&object| object != 0).map(Self)
    }

    /// # Safety
    /// As for `new`, but the reference is borrowed.
    unsafe fn borrowed(returned: Option<usize>) -> Option<Self> {
        // Safety: the first takes null too, and makes the reference a new one.
        unsafe { call!(c"Py_IncRef", returned.unwrap_or(0)).and_then(|_| Self::new(returned)) }
    }

    pub fn address(&self) -> usize {
        self.0
    }

    pub fn attribute(object: usize, name: &CStr) -> Option<Self> {
        // Safety: the object is alive.
        unsafe { Self::new(call!(c"PyObject_GetAttrString", object, name.as_ptr())) }
    }

    pub fn get(&self, name: &CStr) -> Option<Self> {
        Self::attribute(self.0, name)
    }

    pub fn item(&self, key: &CStr) -> Option<Self> {
        // Safety: the object is alive.
        unsafe { Self::new(call!(c"PyMapping_GetItemString", self.0, key.as_ptr())) }
    }

    pub fn text(&self) -> Option<String> {
        // Safety: the result is null, or a C string that lives as long as the object.
        unsafe {
            let text = call!(c"PyUnicode_AsUTF8", self.0).filter(|&text| text != 0);
            call!(c"PyErr_Clear",);
            Some(CStr::from_ptr(std::ptr::with_exposed_provenance(text?)).to_string_lossy().into())
        }
    }

    pub fn number(&self) -> Option<u32> {
        // Safety: the object is alive. A failure gives -1.
        unsafe {
            let number = call!(c"PyLong_AsLong", self.0)?;
            call!(c"PyErr_Clear",);
            u32::try_from(number).ok()
        }
    }

    /// Of a sequence.
    pub fn numbers(&self) -> Option<Vec<u32>> {
        // Safety: the object is alive. A failure gives -1 for the length.
        unsafe {
            let length = isize::try_from(call!(c"PySequence_Size", self.0)?);
            call!(c"PyErr_Clear",);
            (0..length.ok()?).map(|index| Self::new(call!(c"PySequence_GetItem", self.0, index))?.number()).collect()
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // Safety: the reference is ours.
        unsafe { call!(c"Py_DecRef", self.0) };
    }
}
