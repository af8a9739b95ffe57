//! One module per verb.

pub mod check;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod export;
pub mod jobs;
pub mod library;
pub mod pack;
pub mod predict;
pub mod prune;
pub mod report;
pub mod run;
pub mod status;
pub mod tune;
pub mod unpack;
pub mod view;
