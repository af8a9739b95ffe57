//! A function of the C library that one of ours stands in front of.

use std::{
    ffi::CStr,
    ops::ControlFlow,
    sync::atomic::{AtomicUsize, Ordering},
};

use crate::sys::objects::visit_objects;

/// It is found without the dynamic linker's look-up, which would clear the job's `dlerror`.
pub struct NextFunction {
    name: &'static CStr,
    address: AtomicUsize,
}

impl NextFunction {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name must end in a NUL") };
        Self { name, address: AtomicUsize::new(0) }
    }

    pub fn address(&self) -> Option<usize> {
        if self.address.load(Ordering::Relaxed) == 0 {
            let mut is_after_ours = false;
            let found = visit_objects(|object| {
                let found = is_after_ours.then(|| object.function(self.name)).flatten();
                is_after_ours |= object.contains(Self::address as *const () as usize);
                found.map_or(ControlFlow::Continue(()), ControlFlow::Break)
            });
            self.address.store(found?, Ordering::Relaxed);
        }
        Some(self.address.load(Ordering::Relaxed))
    }
}
