//! The MPI library that is loaded: which ABI it has, and the local questions that we ask it.

use std::ffi::{CStr, c_int};

use commtrace_format::Layer;
use once_cell::race::{OnceBool, OnceBox};

use super::abi::{Abi, CountLayout, Family};
use crate::{
    link::find_data,
    sys::{config::config, guard::guarded, log::warn},
};

/// Calls the runtime's own `PMPI_$name`, past our wrappers, with each argument as a word. `None` if the function is
/// missing or fails. The caller vouches that the arguments suit it.
macro_rules! ask {
    ($name:ident($($argument:expr),*)) => {
        $crate::link::ask::call!(concat!("PMPI_", stringify!($name)), $($argument),*)
            .and_then(|code| (code as std::ffi::c_int == 0).then_some(()))
    };
}
pub(super) use ask;

/// `None` if MPI is not to be recorded, or its ABI is unknown.
#[inline(always)]
pub fn abi() -> Option<&'static Abi> {
    detected_abi().or_else(|| {
        static IS_KNOWN: OnceBool = OnceBool::new();
        IS_KNOWN.get_or_init(|| guarded(detect).flatten().map(|abi| ABI.get_or_init(|| Box::new(abi))).is_some());
        detected_abi()
    })
}

static ABI: OnceBox<Abi> = OnceBox::new();

#[inline(always)]
pub fn detected_abi() -> Option<&'static Abi> {
    ABI.get()
}

#[cold]
fn detect() -> Option<Abi> {
    if !config().layers.contains(Layer::Mpi) {
        return None;
    }
    // A runtime's native and standard libraries give the same version text, so only this tells them apart.
    let (mut major, mut minor) = (0, 0);
    // Safety: it takes two `int` pointers, and may be called at any time.
    let is_standard = unsafe { ask!(Abi_get_version(&raw mut major, &raw mut minor)) }.is_some() && major >= 1;
    let abi = match is_standard {
        true => Some(Abi { status_count: standard_count_layout(), ..Abi::STANDARD }),
        false => Abi::open_mpi().or_else(|| find_data(c"MPIR_Dup_fn").map(|_| Abi::MPICH)),
    };
    match &abi {
        Some(abi) => debug!(Info, Init, "the MPI library has the {:?} ABI", abi.family),
        None => warn(format_args!("this MPI library has none of the known ABIs, so its calls are not recorded")),
    }
    abi.map(|abi| Abi { verifies_buffers: config().verifies_buffers, ..abi })
}

/// MPICH and the runtimes built on it keep its layout, after the three public fields.
fn standard_count_layout() -> CountLayout {
    let version = library_version();
    if version.contains("MPICH") || version.contains("Intel") {
        return CountLayout::Split(12);
    }
    warn(format_args!("this MPI library's statuses have an unknown layout, so receives are recorded without sizes"));
    CountLayout::Unknown
}

/// The first line of the library's description of itself.
pub fn library_version() -> String {
    let (mut text, mut length) = (vec![0u8; 8192], 0);
    // Safety: no ABI's `MPI_MAX_LIBRARY_VERSION_STRING` is above 8192, and it may be called at any time.
    unsafe { ask!(Get_library_version(text.as_mut_ptr(), &raw mut length)) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    text.split(['\n', ',']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn describe(abi: &Abi) -> String {
    library_version() + if abi.family == Family::Standard { " (standard ABI)" } else { "" }
}

#[cold]
pub fn error_class(code: c_int) -> c_int {
    let mut class = code;
    // Safety: the code is one that the runtime returned.
    guarded(|| unsafe { ask!(Error_class(code, &raw mut class)) });
    class
}
