//! Switches on NCCL's profiler plugin and its log, just before NCCL reads its settings.
//!
//! Only now is it known what the job itself has set, in its scripts, its code or NCCL's files.

use std::{
    env,
    ffi::{CStr, CString, c_char},
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::Once,
};

use commtrace_format::{LOG_SUFFIX, Layer};
use commtrace_settings::GpuDetail;

use super::library::library;
use crate::sys::{config::config, guard::guarded, hash, stop::is_off};

const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";
/// NCCL 2.27.3 takes no path, and 2.32 splits one at its commas.
const SONAME: &str = "libcommtrace.so";
const LOG_FILE: &str = "NCCL_DEBUG_FILE";

/// A setting as NCCL will see it.
fn setting(name: &str) -> Option<String> {
    let in_file = |path: PathBuf| {
        let text =
            String::from_utf8_lossy(&crate::sys::threads::with_own_descriptors(|| fs::read(path)).ok()?).into_owned();
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    let in_home = |file| Some(PathBuf::from(env::var_os("HOME")?).join(format!(".{file}")));
    let file = format!("{}.conf", library().layer.name());
    let own =
        env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(|| in_home(&file));
    let files = own.into_iter().chain([PathBuf::from("/etc").join(&file)]);
    let value = env::var_os(name).map(|value| value.display().to_string());
    value.or_else(|| files.into_iter().find_map(in_file)).filter(|value| !value.is_empty())
}

#[inline(always)]
pub fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = guarded(change_settings));
}

fn change_settings() {
    let mut changes: Vec<(&str, Vec<u8>)> = Vec::new();
    // With any plugin, ROCm 7.1.0's RCCL 2.27 crashes in an all-to-all, and some later builds as they shut down.
    let may_crash = library().layer == Layer::Rccl
        && (config().gpu_detail == GpuDetail::Auto || matches!(library().version(), Some([2, 27, _])));
    if config().gpu_detail > GpuDetail::Calls && !is_off() && !may_crash && setting(PLUGIN).is_none() {
        changes.push((PLUGIN, SONAME.into()));
    }
    // A name of ours is a parent process's.
    if config().keeps_runtime_log && !is_off() && setting(LOG_FILE).is_none_or(|file| file.ends_with(LOG_SUFFIX)) {
        changes.push((LOG_FILE, log_file()));
        if setting("NCCL_DEBUG").is_none_or(|level| level.eq_ignore_ascii_case("VERSION")) {
            changes.push(("NCCL_DEBUG", "WARN".into()));
        }
        let format = "NCCL_DEBUG_TIMESTAMP_FORMAT";
        changes.extend(setting(format).is_none().then(|| (format, "[%s.%6f] ".into())));
    }
    set_variables(&changes);
}

/// NCCL puts the pid in place of `%p`, so that a child which only inherits the name does not overwrite the file.
fn log_file() -> Vec<u8> {
    if config().dir.create().is_err() {
        return b"/dev/null".into();
    }
    let directory =
        config().dir.path().as_os_str().as_bytes().split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
    let unique = hash((std::process::id(), std::time::SystemTime::now())) as u32;
    [directory, format!("/%h-%p-{unique:08x}{LOG_SUFFIX}").into_bytes()].concat()
}

/// `setenv` would free a list that another thread may be reading. This makes a new one, and leaves the old alone.
fn set_variables(changes: &[(&str, Vec<u8>)]) {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    if changes.is_empty() {
        return;
    }
    let is_changed = |entry: &CStr| {
        changes
            .iter()
            .any(|(name, _)| entry.to_bytes().strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
    };
    let new = changes.iter().filter_map(|(name, value)| CString::new([name.as_bytes(), b"=", value].concat()).ok());
    // Safety: the list is null or ends in a null pointer, and holds C strings. The new list and strings are never
    // freed.
    unsafe {
        let old = environ;
        let old = (0..).map_while(|index| (!old.is_null()).then(|| *old.add(index)).filter(|entry| !entry.is_null()));
        let kept = old.filter(|&entry| !is_changed(CStr::from_ptr(entry)));
        let list: Vec<_> =
            kept.chain(new.map(|entry| entry.into_raw().cast_const())).chain([std::ptr::null()]).collect();
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        environ = list.leak().as_ptr();
    }
}
