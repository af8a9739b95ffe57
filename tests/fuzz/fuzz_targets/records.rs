//! Any bytes as a chunk's records, through the decoder and the ledger.

#![no_main]

use std::sync::LazyLock;

use commtrace_format::{ChunkHeader, FunctionTable, Ledger};

static FUNCTIONS: LazyLock<FunctionTable> = LazyLock::new(commtrace_synthetic::function_table);

libfuzzer_sys::fuzz_target!(|chunks: Vec<Vec<u8>>| {
    let mut ledger = Ledger::default();
    for (sequence, records) in (0..).zip(chunks) {
        ledger.absorb_chunk(
            &ChunkHeader { sequence, next_sequence: sequence + 1, ..ChunkHeader::default() },
            records,
            &FUNCTIONS,
        );
    }
    ledger.digest();
});
