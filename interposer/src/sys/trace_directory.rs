//! Where the process writes: where the user says, or else where the site's pattern does.

use std::{
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use commtrace_settings::SitePattern;

use super::sleeper;

pub enum TraceDirectory {
    Given(PathBuf),
    /// It is worked out only by a process that records.
    Site(SitePattern, OnceLock<PathBuf>),
}

impl TraceDirectory {
    pub fn path(&self) -> &Path {
        match self {
            Self::Given(path) => path,
            Self::Site(pattern, path) => path.get_or_init(|| {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                pattern.directory(now, |other| {
                    // A file server may not answer.
                    let other = other.to_owned();
                    sleeper::ask(move || other.exists(), Duration::from_secs(2)).unwrap_or(false)
                })
            }),
        }
    }

    pub fn create(&self) -> io::Result<()> {
        match self {
            Self::Given(path) => std::fs::create_dir_all(path),
            Self::Site(pattern, _) => pattern.create(self.path()),
        }
    }
}
