//! How a job ended. `check` draws the conclusion, and the job keeps it so that all outputs of one command agree.

use std::collections::BTreeSet;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Attempt;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Finished,
    Running,
    Hung,
    /// From outside, with no sign of a hang.
    Killed,
    Failed,
}

impl Outcome {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

#[derive(Clone, Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Conclusion {
    pub outcome: Outcome,
    pub verdict: String,
    pub attempt: usize,
    pub attempts: Vec<Attempt>,
    /// How long ranks have waited with no progress by any that could release them.
    pub stalled_ns: u64,
    /// It has finished, or is running and getting somewhere.
    #[serde(skip)]
    pub is_in_order: bool,
    /// Of a job that hung or failed.
    #[serde(skip)]
    pub cause: Option<Blame>,
}

/// From the finding that explains the job's end.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Blame {
    pub message: String,
    pub culprits: BTreeSet<u32>,
    pub site: Option<String>,
}
