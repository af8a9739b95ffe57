//! The settings that a context was given, whether by variables, by `ucx.conf` or by the program.
//!
//! UCX prints the values of UCP's own settings, but not which were given. Those of its transports it tells only through
//! calls that may print errors of their own, so its files are read here too.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use commtrace_format::{Definition, is_setting};

use super::{
    abi::{PRINT_CONFIG, Status},
    tables::printed_by,
};
use crate::{
    link::{ask::call, find_function},
    record::define_once,
    sys::{objects::object_at, stop::is_off},
};

type Settings = BTreeMap<String, String>;

/// Another value of one of these was given, even if by a file or a section that is not read here.
const DEFAULTS: [(&str, &str); 5] = [
    ("UCX_TLS", "all"),
    ("UCX_NET_DEVICES", "all"),
    ("UCX_RNDV_THRESH", "auto"),
    ("UCX_RNDV_SEND_NBR_THRESH", "256K"),
    ("UCX_ZCOPY_THRESH", "auto"),
];
/// UCX cuts off a longer value when it prints it.
const LONGEST_PRINTED: usize = 120;
const MAX_FILE_SIZE: u64 = 256 << 10;

/// # Safety
/// `config` is null, or the configuration that a context has just started with.
pub unsafe fn define(config: usize) {
    if is_off() {
        return;
    }
    let Some(unmodified) = unmodified() else { return };
    // Safety: the caller vouches for it.
    let Some(effective) = (if config == 0 { Some(unmodified.clone()) } else { unsafe { print(config) } }) else {
        return;
    };
    let variables = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let variables: Settings = variables.filter(|(name, _)| name.starts_with("UCX_")).collect();
    let mut given: Settings = files().flat_map(|file| read_file(&file)).chain(variables.clone()).collect();
    for (name, value) in effective {
        let default = DEFAULTS.iter().find(|(known, _)| *known == name).map(|&(_, default)| default);
        let is_news = match given.get(&name) {
            _ if unmodified.get(&name) != Some(&value) => true,
            // A file may have changed since UCX read it, and so may the working directory.
            Some(typed) => !variables.contains_key(&name) && !agrees(typed, &value),
            None => default.is_some_and(|default| default != value),
        };
        if is_news {
            given.insert(name, value);
        }
    }
    given.retain(|name, _| is_setting(name) || is_setting(&format!("UCX_{name}")));
    define_once(&given, || Definition::UcxSettings(given.clone().into_iter().collect()));
}

/// What the variables and the files alone give.
fn unmodified() -> Option<Settings> {
    let mut config = 0usize;
    // Safety: the call takes two strings that may be null, and stores a configuration that is ours to release.
    unsafe {
        (Status::of(call!("ucp_config_read", 0, 0, &raw mut config)?) == Status::OK).then_some(())?;
        let settings = print(config);
        call!("ucp_config_release", config);
        settings
    }
}

/// # Safety
/// `config` is a configuration.
unsafe fn print(config: usize) -> Option<Settings> {
    // Safety: the caller vouches for it, and the stream is open.
    let text = printed_by(|stream| unsafe { call!("ucp_config_print", config, stream, c"".as_ptr(), PRINT_CONFIG) })?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Some(pairs.map(|(name, value)| (name.into(), for_all_peers(value).unwrap_or(value).into())).collect())
}

/// Later versions print one threshold as two.
fn for_all_peers(value: &str) -> Option<&str> {
    let (near, far) = value.strip_prefix("intra:")?.split_once(",inter:")?;
    (near == far).then_some(near)
}

fn agrees(typed: &str, printed: &str) -> bool {
    let bytes = |text: &str| {
        let text = text.to_uppercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let power = ["", "K", "M", "G"].iter().position(|known| *known == unit.trim_end_matches('B'))?;
        digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
    };
    typed == printed || printed.len() >= LONGEST_PRINTED || bytes(typed).is_some_and(|it| Some(it) == bytes(printed))
}

/// In the order in which UCX reads them. A later one wins.
fn files() -> impl Iterator<Item = PathBuf> {
    let library = find_function(c"ucs_status_string")
        .and_then(|address| object_at(address, |it| PathBuf::from(OsStr::from_bytes(it.path().to_bytes()))));
    let library_dir = library.as_deref().and_then(Path::parent).unwrap_or(Path::new("/lib"));
    let is_systems = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|dir| library_dir.starts_with(dir));
    let sites =
        [if is_systems { "/etc/ucx".into() } else { library_dir.join("../etc/ucx") }, library_dir.join("../etc")];
    let users = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    sites.into_iter().chain(users).chain([".".into()]).map(|dir| dir.join("ucx.conf")).filter(|file| file.is_file())
}

/// It is an INI file. A line about the processor or the machine makes the rest of its section conditional.
fn read_file(file: &Path) -> Vec<(String, String)> {
    let mut bytes = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    let (mut settings, mut is_conditional) = (Vec::new(), false);
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(str::trim) {
        is_conditional &= !line.starts_with('[');
        let line = [" ;", "\t;"].iter().fold(line, |line, comment| line.split(comment).next().unwrap_or_default());
        let Some((name, value)) = line.split_once(['=', ':']) else { continue };
        is_conditional |= ["CPU vendor", "CPU model", "Product name"].contains(&name.trim());
        if name.starts_with("UCX_") && !is_conditional {
            settings.push((name.trim().into(), value.trim().into()));
        }
    }
    settings
}
