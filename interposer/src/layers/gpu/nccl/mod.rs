//! The layers of NCCL and RCCL, which have the same names, and the profiler plugin that sees their work run.

mod abi;
mod environment;
mod library;
mod lifecycle;
mod operations;
mod plugin;

#[cfg(test)]
mod header_test;

use commtrace_format::Layer;
pub use plugin::{PLUGIN_PREFIX, ThreadState, offer_plugin};

use super::Api;

static API: Api = Api {
    layer: Layer::Nccl,
    introduce: library::introduce,
    ask: lifecycle::ask,
    in_progress: abi::IN_PROGRESS,
    datatypes: &abi::DATATYPES,
    reductions: &abi::REDUCTIONS,
};
