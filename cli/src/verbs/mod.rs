//! One module per verb.

pub mod doctor;
pub mod exec;
pub mod export;
pub mod library;
pub mod pack;
pub mod report;
pub mod run;
pub mod tune;
