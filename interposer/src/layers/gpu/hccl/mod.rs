//! The layer of Huawei's HCCL. It has no profiler interface, so only its calls are seen.

mod lifecycle;
mod operations;

#[cfg(test)]
mod header_test;

use std::sync::Once;

use commtrace_format::{Layer, Reduction};

use super::Api;
use crate::{
    link::{Entry, find_function, table::Route},
    record::Runtime,
    sys::{config::config, guard::guarded},
};

const NOT_SUPPORTED: usize = 5;

const DATATYPES: [(&str, u64); 18] = [
    ("HCCL_DATA_TYPE_INT8", 1),
    ("HCCL_DATA_TYPE_INT16", 2),
    ("HCCL_DATA_TYPE_INT32", 4),
    ("HCCL_DATA_TYPE_FP16", 2),
    ("HCCL_DATA_TYPE_FP32", 4),
    ("HCCL_DATA_TYPE_INT64", 8),
    ("HCCL_DATA_TYPE_UINT64", 8),
    ("HCCL_DATA_TYPE_UINT8", 1),
    ("HCCL_DATA_TYPE_UINT16", 2),
    ("HCCL_DATA_TYPE_UINT32", 4),
    ("HCCL_DATA_TYPE_FP64", 8),
    ("HCCL_DATA_TYPE_BFP16", 2),
    ("HCCL_DATA_TYPE_INT128", 16),
    ("", 0),
    ("HCCL_DATA_TYPE_HIF8", 1),
    ("HCCL_DATA_TYPE_FP8E4M3", 1),
    ("HCCL_DATA_TYPE_FP8E5M2", 1),
    ("HCCL_DATA_TYPE_FP8E8M0", 1),
];

static API: Api = Api {
    layer: Layer::Hccl,
    introduce,
    ask: lifecycle::ask,
    in_progress: 0,
    datatypes: &DATATYPES,
    reductions: &[Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min],
};

fn introduce() -> Layer {
    static ONCE: Once = Once::new();
    let define =
        || Runtime::at(find_function(c"HcclAllReduce")?, [0; 3]).map(|it| it.define(Layer::Hccl, true, "HCCL_"));
    ONCE.call_once(|| _ = guarded(define));
    Layer::Hccl
}

#[inline(always)]
fn route(entry: &Entry) -> Route {
    match entry.symbol.real() {
        None => Route::Fail(NOT_SUPPORTED),
        Some(real) if config().layers.contains(Layer::Hccl) => Route::Record(real),
        Some(real) => Route::Pass(real),
    }
}
