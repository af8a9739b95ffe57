//! The settings that UCX ran with. Its variables are only a part of them.

use commtrace_format::Layer;

use super::ProcessTrace;
use crate::Job;

/// Makes the library's settings those of its first context, where the trace has them.
pub(super) fn complete(process: &mut ProcessTrace) {
    let library = process.libraries.iter_mut().find(|library| library.layer == Layer::Ucx);
    if let Some((library, first)) = library.zip(process.ucx_settings.first()) {
        library.settings.clone_from(first);
    }
}

impl Job {
    /// Of UCX's contexts for tagged messages, by rank, with none twice. A trace of format version 1 has none.
    pub fn ucx_settings(&self) -> Vec<&[(String, String)]> {
        let mut seen = rustc_hash::FxHashSet::default();
        let all = self.members.iter().flat_map(|member| &member.trace.ucx_settings);
        all.map(Vec::as_slice).filter(|settings| seen.insert(*settings)).collect()
    }
}
