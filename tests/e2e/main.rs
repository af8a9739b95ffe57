//! End-to-end tests: the built `commtrace` command, real MPI runtimes and Perfetto's own trace processor.

mod harness;
