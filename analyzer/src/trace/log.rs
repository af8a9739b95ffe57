//! The warnings in the log that NCCL wrote beside a process's trace.
//!
//! One reads `[time] host:pid:tid [device] file:line (function) NCCL WARN message`, where the function may be missing.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
};

use commtrace_format::{LogLine, log_name};

use super::ProcessTrace;

/// Of one process. The first are the causes, and the file keeps the rest.
pub(crate) const MAX_WARNINGS: usize = 1000;
const MAX_LINE_LENGTH: u64 = 64 << 10;

/// A line names no subsystem outright. These words in the start of its message, or else in its source file's name, do.
const SUBSYSTEMS: [(&str, &[&str]); 17] = [
    ("VERBS", &["ibv", "mlx5"]),
    ("RAS", &["ras"]),
    ("NVLS", &["nvls"]),
    ("BOOTSTRAP", &["bootstrap"]),
    ("PROFILE", &["profile"]),
    ("TUNING", &["tuning", "tuner"]),
    ("PROXY", &["proxy"]),
    ("NET", &["net", "socket"]),
    ("SHM", &["shm"]),
    ("P2P", &["p2p"]),
    ("REG", &["reg"]),
    ("GRAPH", &["graph", "topo", "paths", "search", "rings", "xml"]),
    ("ALLOC", &["alloc"]),
    ("ENV", &["env", "param"]),
    ("CALL", &["argcheck"]),
    ("COLL", &["enqueue", "collectives", "group"]),
    ("INIT", &["init", "cudawrap"]),
];

/// Empty unless its log is in one of `directories`.
pub(crate) fn warnings(process: &ProcessTrace, directories: &[PathBuf]) -> Vec<LogLine> {
    let (host, pid) = (&process.description.host, process.description.pid);
    let Some(name) = process.libraries.iter().find_map(|library| log_name(library, host, pid)) else {
        return Vec::new();
    };
    let file = directories.iter().map(|directory| directory.join(&name)).find(|path| path.is_file());
    let lines = file.and_then(|path| File::open(path).ok()).into_iter().flat_map(lines);
    lines.filter_map(|line| parse(&String::from_utf8_lossy(&line))).take(MAX_WARNINGS).collect()
}

/// Without the hole that is left where the log was cut, and the two lines that it cuts through.
fn lines(file: File) -> impl Iterator<Item = Vec<u8>> {
    let mut reader = BufReader::new(file);
    let pieces = std::iter::from_fn(move || {
        let mut line = Vec::new();
        (&mut reader).take(MAX_LINE_LENGTH).read_until(b'\n', &mut line).ok().filter(|&length| length > 0).map(|_| line)
    });
    pieces.filter(|line| !line.contains(&0))
}

fn parse(line: &str) -> Option<LogLine> {
    let (head, rest) = line.split_once(" NCCL ")?;
    let (level, message) =
        rest.trim_end().split_once(' ').filter(|(level, _)| ["WARN", "ERROR", "ABORT"].contains(level))?;
    let time = || {
        let (seconds, micros) =
            head.strip_prefix('[')?.split_once(']')?.0.split_once('.').filter(|(_, it)| it.len() == 6)?;
        seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(micros.parse::<u64>().ok()? * 1000)
    };
    let source = head.rsplit(' ').find(|word| word.contains(':') && !word.starts_with('(')).unwrap_or_default();
    // As in `NET/IB : ...` and `[Proxy Service] ...`.
    let label = message.split(' ').next().filter(|word| word.contains(['/', '[']) || *word == word.to_uppercase());
    let subsystem = label.and_then(subsystem_in).or_else(|| subsystem_in(source));
    Some(LogLine { unix_ns: time(), level: level.into(), subsystem, message: message.into() })
}

fn subsystem_in(text: &str) -> Option<String> {
    let text = text.to_lowercase();
    let has = |start: &&str| text.split(|c: char| !c.is_alphanumeric()).any(|word| word.starts_with(start));
    SUBSYSTEMS.iter().find(|(_, starts)| starts.iter().any(has)).map(|&(name, _)| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_has_the_subsystem_that_its_line_gives() {
        for (rest, subsystem) in [
            ("transport/net_ib.cc:2451 NCCL WARN NET/IB: Got completion with status 12", Some("NET")),
            ("misc/ibvwrap.cc:252 (wrap_ibv_modify_qp) NCCL WARN Call failed", Some("VERBS")),
            ("transport/net.cc:9 NCCL WARN [Proxy Progress] Device 0 failed", Some("PROXY")),
            ("init.cc:720 NCCL WARN Duplicate GPU detected", Some("INIT")),
            ("graph/tuning.cc:1 NCCL WARN Unrecognized element", Some("TUNING")),
            ("misc/utils.cc:1 NCCL WARN Region is full", None),
        ] {
            let line = parse(&format!("[1790000000.000250] node1:7:9 [0] {rest}\r")).unwrap();
            assert_eq!(
                (line.subsystem.as_deref(), line.unix_ns),
                (subsystem, Some(1_790_000_000_000_250_000)),
                "{rest}"
            );
            assert!(rest.ends_with(&format!("{} {}", line.level, line.message)));
        }
        assert_eq!(parse("[2026-01-02 03:04:05] node1:7:9 [0] init.cc:1 NCCL WARN Late").unwrap().unix_ns, None);
        assert_eq!(parse("node1:7:9 [0] NCCL INFO NCCL WARN is only quoted"), None);
    }
}
