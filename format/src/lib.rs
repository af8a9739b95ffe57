//! The on-disk trace.
