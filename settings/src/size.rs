//! The caps on one process's trace and spool.

use crate::trim;

pub const MIN_MAX_SIZE: u64 = 1 << 20;

/// The most that a job keeps by default, however much is free. Not every quota can be read.
pub const TRACE_CEILING: u64 = 64 << 30;
/// The most that a job has waiting in one node's spool, however much is free.
pub const SPOOL_CEILING: u64 = 1 << 30;

/// For one of a job's `processes`.
pub fn trace_ceiling(processes: u32) -> u64 {
    (TRACE_CEILING / u64::from(processes.max(1))).min(16 << 30)
}

/// For one of a node's `processes`.
pub fn spool_ceiling(processes: u32) -> u64 {
    (SPOOL_CEILING / u64::from(processes.max(1))).min(256 << 20)
}

/// Reads a size in bytes. As in Slurm and UCX, `64m`, `64MB` and `64 MiB` all mean 64 × 2^20.
pub fn parse_max_size(text: &str) -> Result<u64, String> {
    let text = trim(text);
    let not_a_size = || format!("'{text}' is not a size such as 64m or 1.5 GiB");
    let lower = text.to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(not_a_size()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| not_a_size())? * (1u64 << shift) as f64;
    if bytes < MIN_MAX_SIZE as f64 {
        return Err(format!("'{text}' is below the smallest cap, 1 MiB"));
    }
    Ok(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_size() {
        for text in ["64m", "64M", "64MB", "64 MiB", "64Mi", "65536k", "67108864", "0.0625g", "\u{feff} 64m\r\n"] {
            assert_eq!(parse_max_size(text), Ok(64 << 20), "{text}");
        }
    }

    #[test]
    fn tiny_negative_and_ambiguous_sizes_are_refused() {
        for text in ["", "64", "-5m", "1,5g", "lots", "inf", "64 mbit"] {
            assert!(parse_max_size(text).is_err(), "{text}");
        }
    }
}
