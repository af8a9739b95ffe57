//! The program's own marks: the C API of `include/commtrace.h`.

mod declarations;
pub mod regions;
