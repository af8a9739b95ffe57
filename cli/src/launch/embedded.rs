//! The copy of libcommtrace.so inside this binary, and a place on disk from which the loader can preload it.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use nix::{
    sys::{
        resource::{Resource, getrlimit},
        statvfs::{FsFlags, statvfs},
    },
    unistd::geteuid,
};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcommtrace.so"));

/// Named after its content, so that an upgrade never replaces the file under a running job.
const FILE_NAME: &str = concat!("libcommtrace-", env!("LIBRARY_HASH"), ".so");

/// Where a package has it, under the prefix whose `bin` has this binary.
pub const INSTALLED: &str = "lib/libcommtrace.so";

pub struct Library {
    pub path: PathBuf,
    /// Why the cache directory was not used. The library is then in a temporary one, which other nodes seldom see.
    pub cache_refused: Option<String>,
}

/// Finds the installed library. Without one, puts it in the user's cache directory, or else in a temporary one.
pub fn unpack() -> Result<Library> {
    if let Some(path) = installed() {
        return Ok(Library { path, cache_refused: None });
    }
    let caches = [env::var_os("XDG_CACHE_HOME").map(PathBuf::from), env::home_dir().map(|home| home.join(".cache"))];
    let mut refusals = Vec::new();
    for dir in caches.into_iter().flatten().filter(|dir| dir.is_absolute()).map(|dir| dir.join("commtrace")) {
        match unpack_into(&dir, Parent::Private) {
            Ok(path) => return Ok(Library { path, cache_refused: None }),
            Err(error) => refusals.push(format!("{}: {error}", dir.display())),
        }
    }
    let cache_refused = refusals.first().cloned().unwrap_or_else(|| "there is no home directory".into());

    let mut temporaries = vec![env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    temporaries.dedup();
    for parent in temporaries.into_iter().filter(|dir| dir.is_absolute()) {
        let dir = parent.join(format!("commtrace-lib-{}", geteuid()));
        match unpack_into(&dir, Parent::SharedWithOtherUsers) {
            Ok(path) => return Ok(Library { path, cache_refused: Some(cache_refused) }),
            Err(error) => refusals.push(format!("{}: {error}", dir.display())),
        }
    }
    bail!("no directory can hold the library ({}); set XDG_CACHE_HOME to one that can", refusals.join("; "))
}

#[derive(PartialEq)]
enum Parent {
    Private,
    SharedWithOtherUsers,
}

fn installed() -> Option<PathBuf> {
    let path = env::current_exe().ok()?.parent()?.parent()?.join(INSTALLED);
    // Anyone can put a file in /tmp/lib, beside a binary that was copied to /tmp/mine.
    let is_guarded = |path: &Path| {
        let owners = [0, geteuid().as_raw(), fs::metadata(env::current_exe()?)?.uid()];
        fs::symlink_metadata(path).map(|found| owners.contains(&found.uid()) && found.mode() & 0o002 == 0)
    };
    let is_usable = ensure_preloadable_name(&path).is_ok()
        && path.ancestors().take(2).all(|it| is_guarded(it).unwrap_or(false))
        && ensure_executable(&path).is_ok();
    (is_usable && is_whole(&path)).then_some(path)
}

fn is_whole(path: &Path) -> bool {
    fs::read(path).is_ok_and(|found| found == LIBRARY)
}

fn ensure_preloadable_name(path: &Path) -> Result<()> {
    match commtrace_settings::forward::preload::unsafe_character(path) {
        Some(character) => bail!("a path with {character:?} cannot be preloaded"),
        None => Ok(()),
    }
}

fn ensure_executable(path: &Path) -> Result<()> {
    ensure!(!statvfs(path)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    Ok(())
}

fn unpack_into(dir: &Path, parent: Parent) -> Result<PathBuf> {
    ensure_preloadable_name(dir)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    if parent == Parent::SharedWithOtherUsers {
        // Whoever can write here chooses the code that the job runs.
        let found = fs::symlink_metadata(dir)?;
        let private = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
        ensure!(private, "another user could change it");
    }
    ensure_executable(dir)?;

    let path = dir.join(FILE_NAME);
    if is_whole(&path) {
        return Ok(path);
    }
    ensure!(getrlimit(Resource::RLIMIT_FSIZE)?.0 >= LIBRARY.len() as u64, "the file size limit is too low");
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempfile_in(dir)?;
    file.write_all(LIBRARY)?;
    file.as_file().sync_all()?;
    // Ranks race to get here. On NFS, replacing the winner's file would take it from under the nodes that mapped it.
    if let Err(lost) = file.persist_noclobber(&path)
        && !is_whole(&path)
    {
        lost.file.persist(&path)?;
    }
    Ok(path)
}
