//! What a trace may hold of its job's environment. The library keeps no more, and readers take the rest out of older traces.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};

use crate::Definition;

/// Each library's prefix, and the names that may follow it. A word that ends in `_` is a further prefix.
///
/// The names are those in the configuration tables of UCX 1.12 to 1.22 and of UCC, and the parameters of NCCL since 2.18. Of
/// MPI's and OpenMP's variables there are only those that choose a transport, a threshold, an algorithm or the threads.
const SETTINGS: [(&str, &str); 9] = [
    ("OMPI_MCA_", include_str!("open_mpi.txt")),
    ("MPIR_CVAR_", include_str!("mpich.txt")),
    ("OMP_", "NUM_THREADS PLACES PROC_BIND SCHEDULE WAIT_POLICY"),
    ("UCX_", include_str!("ucx.txt")),
    ("UCC_", include_str!("ucc.txt")),
    ("NCCL_", include_str!("nccl.txt")),
    ("HCCL_", include_str!("hccl.txt")),
    ("TORCH_", "DISTRIBUTED_DEBUG NCCL_ASYNC_ERROR_HANDLING NCCL_BLOCKING_WAIT NCCL_HIGH_PRIORITY GLOO_LAZY_INIT"),
    ("GLOO_", "DEVICE_TRANSPORT SOCKET_IFNAME"),
];

/// Whether a library is known to read this variable. Any other may hold a password, whatever its name starts with.
pub fn is_setting(variable: &str) -> bool {
    static WORDS: LazyLock<[FxHashSet<&str>; SETTINGS.len()]> =
        LazyLock::new(|| SETTINGS.map(|(_, words)| words.split_whitespace().collect()));
    fn is_made_of(words: &FxHashSet<&str>, name: &str, prefixes_left: u32) -> bool {
        let mut splits = name.match_indices('_').map(|(at, _)| name.split_at(at + 1));
        words.contains(name) && !name.ends_with('_')
            || prefixes_left > 0
                && splits.any(|(prefix, rest)| words.contains(prefix) && is_made_of(words, rest, prefixes_left - 1))
    }
    let mut libraries = SETTINGS.iter().zip(&*WORDS);
    libraries.any(|((prefix, _), words)| variable.strip_prefix(prefix).is_some_and(|name| is_made_of(words, name, 3)))
}

/// A launcher's id may hold a transport key or a control port, and is only ever compared. A hash stays as it is.
pub fn hashed_launch_id(id: &str) -> String {
    const MARK: &str = "sha256:";
    if id.is_empty() || id.starts_with(MARK) {
        return id.into();
    }
    Sha256::digest(id)[..16].iter().fold(MARK.into(), |text, byte| format!("{text}{byte:02x}"))
}

impl Definition {
    pub fn withhold_secrets(&mut self) {
        match self {
            Self::Process(process) => process.launch_id = hashed_launch_id(&process.launch_id),
            Self::Library(library) => library.settings.retain(|(name, _)| is_setting(name)),
            _ => {}
        }
    }
}
