//! Notes in a rank's trace that its launcher has told it to end.
//!
//! When one worker dies, torchrun's agent ends the others within a tenth of a second, which their pulses cannot tell from a kill
//! of the whole job. The worker that it has not had to end is the one that died.

use std::time::Duration;

use commtrace_format::{BUFFER_EXTENSION, Definition, FILE_EXTENSION, ProcessId};

use crate::sys::{clock, config::config, guard::without_write_signals, sleeper};

/// A file server may not answer, and the launcher must get on.
const PATIENCE: Duration = Duration::from_secs(1);

/// For a signal that this process is about to send. It does nothing unless the receiver is its child, and records.
pub(super) fn note(pid: u32, signal: u32) -> Option<()> {
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT].contains(&signal.cast_signed()).then_some(())?;
    let unix_ns = clock::sample().unix_ns;
    let write = move || {
        let (name, id) = trace_of(pid)?;
        config().dir.create().ok()?;
        let (path, mut block) = (config().dir.path().join(format!("{name}.signalled.{FILE_EXTENSION}")), Vec::new());
        Definition::Signalled { unix_ns }.write(id, &mut block);
        let file = std::fs::File::create_new(path).ok()?;
        without_write_signals(|| std::io::Write::write_all(&mut &file, &block)).ok()
    };
    sleeper::ask(write, PATIENCE)?
}

/// The start of the names of a child's files, and its id, which that ends in. They are in the name of a buffer that it has mapped.
fn trace_of(pid: u32) -> Option<(String, ProcessId)> {
    (commtrace_settings::parent_of(&pid)? == std::process::id()).then_some(())?;
    let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let buffer = line.rsplit_once('/')?.1.strip_suffix(BUFFER_EXTENSION)?.strip_suffix('.')?;
        let (name, _location) = buffer.rsplit_once('.')?;
        Some((name.into(), ProcessId(u64::from_str_radix(name.rsplit_once('-')?.1, 16).ok()?)))
    })
}
