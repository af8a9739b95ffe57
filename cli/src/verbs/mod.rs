//! One module per verb.

pub mod report;
