//! The libraries that are traced.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumString, IntoStaticStr, VariantArray};

/// New layers go at the end, since digests store their numbers.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Layer {
    Mpi,
    /// The program's own marks. Readers take a layer that they do not know for this one.
    Program,
    Shmem,
    Ucc,
    Ucx,
    Uct,
    Nccl,
    Rccl,
    Hccl,
    /// PyTorch's c10d, on any backend.
    Torch,
}

/// Layers may share handles: Open MPI's requests lie inside UCX's. So effects put the layer above the handle's bits.
const HANDLE_BITS: u32 = 56;

impl Layer {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether its messages go to a [`UcxWorker`](crate::UcxWorker), where a receive cannot tell who sent them.
    #[inline(always)]
    pub fn addresses_workers(self) -> bool {
        self == Self::Ucx
    }

    /// Whether its calls only enqueue work on a device's stream.
    #[inline(always)]
    pub const fn enqueues(self) -> bool {
        matches!(self, Self::Nccl | Self::Rccl | Self::Hccl)
    }

    #[inline(always)]
    pub(crate) fn qualify(self, handle: u64) -> u64 {
        raw_handle(handle) | (self as u64) << HANDLE_BITS
    }

    /// The layer of a handle in an [`Effect`](crate::Effect).
    #[inline(always)]
    pub fn of_handle(handle: u64) -> Self {
        Self::VARIANTS.get((handle >> HANDLE_BITS & 0x7f) as usize).copied().unwrap_or(Self::Program)
    }
}

/// A handle in an [`Effect`](crate::Effect), as its runtime had it.
#[inline(always)]
pub fn raw_handle(handle: u64) -> u64 {
    handle & ((1 << HANDLE_BITS) - 1)
}

/// One value for each layer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PerLayer<T>(pub [T; Layer::COUNT]);

impl<T> std::ops::Index<Layer> for PerLayer<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, layer: Layer) -> &T {
        &self.0[layer as usize]
    }
}

impl<T> std::ops::IndexMut<Layer> for PerLayer<T> {
    #[inline(always)]
    fn index_mut(&mut self, layer: Layer) -> &mut T {
        &mut self.0[layer as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers(u32);

impl Layers {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn contains(self, layer: Layer) -> bool {
        self.0 >> layer as u32 & 1 == 1
    }

    #[inline(always)]
    pub fn insert_if(&mut self, condition: bool, layer: Layer) {
        self.0 |= u32::from(condition) << layer as u32;
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Layer> {
        Layer::VARIANTS.iter().copied().filter(move |&layer| self.contains(layer))
    }
}

impl FromIterator<Layer> for Layers {
    fn from_iter<I: IntoIterator<Item = Layer>>(layers: I) -> Self {
        Self(layers.into_iter().fold(0, |bits, layer| bits | 1 << layer as u32))
    }
}
