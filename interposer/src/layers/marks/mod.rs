//! The program's own marks: the C API of `include/commtrace.h`.

mod declarations;
mod regions;
