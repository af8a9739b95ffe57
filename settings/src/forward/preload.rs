//! Values of `LD_PRELOAD`.
//!
//! Our library alone stands for no value at all. Where the job has an empty one, a colon comes first: launchers tell the
//! two apart.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// The loader splits at spaces and colons and expands `$`; launchers pass the path through a remote shell.
pub fn unsafe_character(library: &Path) -> Option<char> {
    library.to_string_lossy().chars().find(|&c| !c.is_alphanumeric() && !"/._-+@".contains(c))
}

fn entries(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty()).map(OsStr::from_bytes)
}

/// Of any build.
fn is_ours(entry: &OsStr) -> bool {
    let name = Path::new(entry).file_name().unwrap_or_default().to_string_lossy();
    let hash = name.strip_prefix("libcommtrace-").and_then(|rest| rest.strip_suffix(".so"));
    name == "libcommtrace.so" || hash.is_some_and(|hash| hash.len() == 16)
}

pub(super) fn has(list: &OsStr, library: &Path) -> bool {
    entries(list).any(|entry| entry == library)
}

pub(super) fn has_others(list: &OsStr) -> bool {
    !entries(list).all(is_ours)
}

/// The user's `LD_PRELOAD` with `library` last, and no other copy of it.
///
/// Last, because AddressSanitizer insists on being first, and another PMPI tool reaches us through `PMPI_*`.
pub fn ending_in(library: &Path, users: Option<&OsStr>) -> OsString {
    let Some(users) = users.filter(|users| !is_ours(users) || has_others(users)) else { return library.into() };
    let others = Vec::from_iter(entries(users).filter(|entry| !is_ours(entry))).join(OsStr::new(":"));
    [&*others, library.as_ref()].join(OsStr::new(":"))
}

/// Adds `library` to a list that has no copy of it yet.
pub(super) fn extend(list: &mut OsString, library: &Path) {
    if !entries(list).any(is_ours) {
        *list = ending_in(library, Some(list));
    }
}

/// The value, if `word` reads `LD_PRELOAD=...`.
pub(super) fn assigned(word: &OsStr) -> Option<&OsStr> {
    word.as_bytes().strip_prefix(b"LD_PRELOAD=").map(OsStr::from_bytes)
}

pub(super) fn assignment(list: impl AsRef<OsStr>) -> OsString {
    [super::PRELOAD.as_ref(), list.as_ref()].join(OsStr::new("="))
}

/// Adds `library` to `word` if it reads `LD_PRELOAD=...`.
pub(super) fn extend_assignment(word: &mut OsString, library: &Path) {
    if let Some(mut list) = assigned(word).map(OsString::from) {
        extend(&mut list, library);
        *word = assignment(list);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_comes_after_the_users_own_and_replaces_other_copies() {
        let with = |users: Option<&str>| ending_in("/ours.so".as_ref(), users.map(OsStr::new));
        let users = "/old/libcommtrace-0123456789abcdef.so liba.so::/opt/libcommtrace.so:/b/libb.so";
        assert_eq!(with(Some(users)), "liba.so:/b/libb.so:/ours.so");
        assert_eq!([None, Some("/opt/libcommtrace.so"), Some("")].map(with), ["/ours.so", "/ours.so", ":/ours.so"]);
    }
}
