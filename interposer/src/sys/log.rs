//! What the library says on stderr: warnings, and what `COMMTRACE_DEBUG` asks for.

use std::{
    fmt::Arguments,
    sync::atomic::{AtomicBool, Ordering},
};

use commtrace_settings::{DebugLevel, Subsystem};

use super::{config::config, guard::without_write_signals, identity};

macro_rules! debug {
    ($level:ident, $subsystem:ident, $($text:tt)*) => {
        $crate::sys::log::debug_line(
            commtrace_settings::DebugLevel::$level,
            commtrace_settings::Subsystem::$subsystem,
            format_args!($($text)*),
        )
    };
}

pub fn debug_line(level: DebugLevel, subsystem: Subsystem, text: Arguments) {
    let config = config();
    if config.debug >= Some(level) && (level <= DebugLevel::Warn || config.subsystems.contains(&subsystem)) {
        let rank = identity::world_rank().map_or("?".into(), |rank| rank.to_string());
        let (host, pid, thread) = (identity::host_name(), std::process::id(), identity::thread_id());
        let (level, subsystem): (&str, &str) = (level.into(), subsystem.into());
        write_line(format!("{host}:{pid}:{thread} [{rank}] commtrace {level} {subsystem} {text}\n"));
    }
}

pub fn warn(text: Arguments) {
    write_line(format!("commtrace: warning: {text}\n"));
}

/// Reports the process's first failure to write its trace. Later ones show only under `COMMTRACE_DEBUG`.
pub fn warn_of_storage(text: Arguments) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if WARNED.swap(true, Ordering::Relaxed) {
        debug!(Warn, File, "{text}");
    } else {
        warn(format_args!("{text} (process {} on {}; the job goes on)", std::process::id(), identity::host_name()));
    }
}

/// One system call, so that the lines of many ranks do not mix, and no lock, which a fork could leave held.
pub fn write_line(line: String) {
    let Some(line) = crate::sys::threads::unless_deferred(line) else { return };
    let _ = without_write_signals(|| {
        // Safety: the pointer and length describe `line`.
        let written = unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        if written < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    });
}
