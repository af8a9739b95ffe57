//! The library behind a layer, as the trace describes it.

use std::ops::{
    ControlFlow::{Break, Continue},
    Range,
};

use commtrace_format::{Definition, Layer, Library, Unrecorded, is_setting};

use super::define_once;
use crate::sys::objects::{Object, object_at, visit_objects};

pub struct Runtime {
    /// Zeros if the library does not tell.
    pub version: [u32; 3],
    pub code: Range<usize>,
    path: Vec<u8>,
}

impl Runtime {
    /// The library that has a function at `address`.
    pub fn at(address: usize, version: [u32; 3]) -> Option<Self> {
        object_at(address, |object| {
            let (code, _) = object.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))?;
            Some(Self { version, code, path: object.path().to_bytes().into() })
        })?
    }

    pub fn file_name(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
    }

    /// Its settings are the environment variables that start with `prefix`, and that it is known to read.
    pub fn define(&self, layer: Layer, is_known: bool, prefix: &str) {
        define_once(layer, || {
            Definition::Library(Library {
                layer,
                version: if self.version == [0; 3] {
                    String::new()
                } else {
                    self.version.map(|it| it.to_string()).join(".")
                },
                path: self.path.clone(),
                is_known,
                settings: settings(&[prefix]),
            })
        });
    }
}

/// Tells the trace of the communication libraries that are loaded now, and that no layer records.
pub fn note_unrecorded_libraries() {
    let is_nvshmem = |object: Object| {
        let name = object.path().to_bytes().rsplit(|&byte| byte == b'/').next();
        name.is_some_and(|name| name.starts_with(b"libnvshmem"))
    };
    if visit_objects(|object| if is_nvshmem(object) { Break(()) } else { Continue(()) }).is_some() {
        define_once("nvshmem", || Definition::Unrecorded(Unrecorded::Nvshmem));
    }
}

/// The environment variables that have one of these prefixes, and that a library is known to read.
pub fn settings(prefixes: &[&str]) -> Vec<(String, String)> {
    let variables = std::env::vars_os().map(|pair| <[_; 2]>::from(pair).map(|text| text.display().to_string()));
    let is_chosen = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix)) && is_setting(name);
    variables.filter(|[name, _]| is_chosen(name)).map(Into::into).collect()
}
