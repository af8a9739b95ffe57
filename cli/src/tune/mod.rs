//! Measures UCX's protocols against each other, with a ping-pong between two processes.

pub mod advice;
mod experiment;
mod ucp;
pub mod worker;

pub use experiment::Bench;
