//! Exports `dlsym`, with the names that the layers answer for.

use super::gpu::nccl;
use crate::link::{
    SavedArguments, detour,
    dlsym::{self, Names},
};

const NAMES: Names = Names {
    prefixes: &["MPI_", "PMPI_", "MPIX_", "PMPIX_", "shmem_", "ucc_", "ucp_", "nccl", "Hccl"],
    plugin_prefix: nccl::PLUGIN_PREFIX,
    offer_plugin: nccl::offer_plugin,
};

detour!("dlsym", choose);

extern "C" fn choose(saved: &mut SavedArguments) -> usize {
    dlsym::choose(saved, &NAMES)
}
