//! The library behind a layer, as the trace describes it.

use std::ops::Range;

use commtrace_format::{Definition, Layer, Library};

use super::define_once;
use crate::link::object_at;

pub struct Runtime {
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

    /// Its settings are the environment variables that start with `prefix`.
    pub fn define(&self, layer: Layer, is_known: bool, prefix: &str) {
        define_once(layer, || {
            let variables = std::env::vars_os().map(|pair| <[_; 2]>::from(pair).map(|text| text.display().to_string()));
            Definition::Library(Library {
                layer,
                version: self.version.map(|number| number.to_string()).join("."),
                path: self.path.clone(),
                is_known,
                settings: variables.filter(|[name, _]| name.starts_with(prefix)).map(Into::into).collect(),
            })
        });
    }
}
