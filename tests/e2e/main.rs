//! End-to-end tests: the built `commtrace` command, real MPI runtimes and Perfetto's own trace processor.

mod check;
mod cluster;
mod control;
mod distributed;
mod doctor;
mod endings;
mod gpu;
mod graph;
mod harness;
mod index;
mod install;
mod launch;
mod long;
mod mpi;
mod otf2;
mod paths;
mod perfetto_schema;
mod reading;
mod survival;
mod tables;
mod torch;
mod tutorial;
mod ucx;
mod view;
mod waiting;
