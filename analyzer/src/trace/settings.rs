//! The settings that UCX ran with. Its variables are only a part of them.

use commtrace_format::Layer;

use super::process::ProcessTrace;

/// Makes the library's settings those of its first context, where the trace has them.
pub(super) fn complete(process: &mut ProcessTrace) {
    let library = process.libraries.iter_mut().find(|library| library.layer == Layer::Ucx);
    if let Some((library, first)) = library.zip(process.ucx_settings.first()) {
        library.settings.clone_from(first);
    }
}
