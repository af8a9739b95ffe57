//! Where OpenSHMEM's symmetric objects lie. A call names a remote object by the address of the caller's own, and address
//! randomisation puts it elsewhere in each process.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Of several, one that knows the heap holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymmetricMemory {
    /// The program's own image, which has its static variables.
    pub program: Range<u64>,
    /// What the first allocation returned. Allocation is collective, so that is one object in every process.
    pub heap: Option<u64>,
}

impl SymmetricMemory {
    /// Where `target` has the object that this process has at `address`.
    pub fn translate(&self, address: u64, target: &Self) -> Option<u64> {
        let length = |it: &Self| it.program.end.wrapping_sub(it.program.start);
        let (from, to) = match self.program.contains(&address) {
            // Two different programs have no static variable in common.
            true => (length(self) == length(target)).then_some((self.program.start, target.program.start))?,
            false => self.heap.zip(target.heap)?,
        };
        Some(address.wrapping_sub(from).wrapping_add(to))
    }
}
