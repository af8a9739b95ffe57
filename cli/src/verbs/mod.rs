//! One module per verb.

pub mod doctor;
pub mod exec;
pub mod library;
pub mod report;
pub mod run;
