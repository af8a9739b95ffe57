//! End-to-end tests: the built `commtrace` command, real MPI runtimes and Perfetto's own trace processor.

mod check;
mod control;
mod distributed;
mod doctor;
mod endings;
mod gpu;
mod graph;
mod harness;
mod install;
mod launch;
mod mpi;
mod perfetto_schema;
mod reading;
mod survival;
mod tables;
mod tutorial;
mod ucx;
mod view;
mod waiting;
