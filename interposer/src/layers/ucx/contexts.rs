//! The start of a context. It is seen also in a version that is not known, so that the trace can say so.

use commtrace_format::{Action, Layer};

use super::{
    abi::{CONTEXT_FEATURES, CONTEXT_TAG_SENDER_MASK, FEATURE_TAG, Status},
    begin, library, peers,
    posting::record,
    settings, spec,
};
use crate::{
    link::{
        Entry, Spec,
        table::{Real, Route, read, word_wrappers},
    },
    record::admit_by_launcher,
    sys::{config::config, guard::guarded},
};

static START: Spec = spec(Action::Lifecycle, "", "error");

word_wrappers! {
    [ucp_init_version] START
        (major: "unsigned", minor: "unsigned", params: "ucp_params_t *", config: "ucp_config_t *", context: "ucp_context_h *")
        -> "ucs_status_t" [] => start(params, config, context);
}

fn route(entry: &Entry) -> Route {
    guarded(library::look_for_copies);
    library::route_to_first_copy(entry)
}

fn start(entry: Entry, real: impl Real<0>, params: usize, given: usize, context: usize) -> usize {
    if guarded(|| [Layer::Ucx, Layer::Uct].iter().any(|&layer| config().layers.contains(layer))) != Some(true) {
        return real([]);
    }
    guarded(admit_by_launcher);
    // The `uct` layer alone also needs the process to have started.
    let status = match begin(entry).filter(|_| config().layers.contains(Layer::Ucx)) {
        Some(mut recording) => record(&mut recording, &real, &[]),
        None => real([]),
    };
    guarded(|| {
        library::define();
        if Status::of(status) == Status::OK && library::is_known(Layer::Ucx) {
            // Safety: they are the call's parameters, and it stored a context.
            let (mask, context) = unsafe { (CONTEXT_TAG_SENDER_MASK.get::<u64>(params), read(context)) };
            peers::add_context(context, mask.is_some_and(|mask| mask != 0));
            // Safety: they are the call's parameters.
            unsafe {
                if CONTEXT_FEATURES.get::<u64>(params).is_some_and(|features| features & FEATURE_TAG != 0) {
                    settings::define(given);
                }
            }
        }
    });
    status
}
