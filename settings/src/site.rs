//! Site mode, in which an administrator's pattern gives each job a directory that only its user can open.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use crate::{batch_job, trim};

const DAY_SECONDS: u64 = 86_400;
/// The ranks of one job start within this of each other.
const LAUNCH_SECONDS: u64 = 600;
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug)]
pub struct SitePattern {
    /// The part without a field, which the administrator has made.
    root: PathBuf,
    /// The first has the user.
    parts: Vec<String>,
}

impl FromStr for SitePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, path) = (trim(text), Path::new(trim(text)));
        if !path.is_absolute() || path.components().any(|it| it == Component::ParentDir) {
            return Err(format!("'{text}' must be an absolute path without '..'"));
        }
        if let Some(field) = text.split('%').skip(1).find(|rest| !rest.starts_with(['u', 'd', 'c', 'j', 's'])) {
            return Err(format!("'%{field:.1}' in '{text}' is none of %u, %d, %c, %j and %s"));
        }
        let all = Vec::from_iter(path.iter().map(|part| part.to_string_lossy().into_owned()));
        let (root, parts) = all.split_at(all.iter().position(|part| part.contains('%')).unwrap_or(all.len()));
        match parts.first().is_some_and(|first| first.contains("%u")) {
            true => Ok(Self { root: root.iter().collect(), parts: parts.into() }),
            false => Err(format!("the first directory of '{text}' that has a field must have the user, %u")),
        }
    }
}

fn own_user() -> u32 {
    // Safety: it cannot fail.
    unsafe { libc::geteuid() }
}

/// As `2026-03-01`, in UTC, on which all nodes agree.
fn date(unix_s: u64) -> String {
    // Safety: a record of zeros is valid, and both pointers are to locals.
    let date = unsafe {
        let mut date: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&(unix_s as libc::time_t), &mut date);
        date
    };
    format!("{}-{:02}-{:02}", 1900 + date.tm_year, date.tm_mon + 1, date.tm_mday)
}

impl SitePattern {
    /// This process's directory. Around midnight, it is that of the other day if `exists` finds the job there.
    pub fn directory(&self, unix_s: u64, exists: impl Fn(&Path) -> bool) -> PathBuf {
        let near = [unix_s.saturating_sub(LAUNCH_SECONDS), unix_s + LAUNCH_SECONDS];
        let other_day = near.into_iter().find(|it| it / DAY_SECONDS != unix_s / DAY_SECONDS);
        other_day.map(|it| self.expand(it)).filter(|it| exists(it)).unwrap_or_else(|| self.expand(unix_s))
    }

    fn expand(&self, unix_s: u64) -> PathBuf {
        let job = batch_job().unwrap_or_default();
        // Asking the name service could block the job.
        let user = ["SLURM_JOB_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let value = |field: &str| {
            let value = match field {
                "u" => user.clone().unwrap_or_else(|| own_user().to_string()),
                "d" => date(unix_s),
                "c" => job.cluster.clone(),
                "j" if job.array_id == job.id && job.scheduler == "lsf" => format!("{}_{}", job.id, job.array_task),
                "j" => job.id.clone(),
                _ => job.step.clone(),
            };
            let value = value.trim_start_matches('.').replace('/', "_");
            if value.is_empty() { "none".into() } else { value }
        };
        let expand = |part: &String| {
            let mut pieces = part.split('%');
            let start = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(start, |all, piece| all + &value(&piece[..1]) + &piece[1..])
        };
        self.root.iter().map(PathBuf::from).chain(self.parts.iter().map(|part| expand(part).into())).collect()
    }

    /// Makes a directory that [`Self::directory`] gave, unless another user could read it or take it away.
    pub fn create(&self, directory: &Path) -> io::Result<()> {
        let refuse = |path: &Path, why| Err(io::Error::other(format!("{} {why}", path.display())));
        let root = fs::metadata(&self.root)?;
        if root.mode() & 0o022 != 0 && root.mode() & STICKY == 0 {
            return refuse(&self.root, "lets users remove each other's directories; it needs the mode 1777");
        }
        let users = directory.ancestors().nth(self.parts.len() - 1).unwrap_or(directory);
        let mut private = DirBuilder::new();
        private.mode(0o700).recursive(true).create(users)?;
        let found = fs::symlink_metadata(users)?;
        if !found.is_dir() || found.uid() != own_user() || found.mode() & 0o022 != 0 {
            return refuse(users, "is not this user's alone");
        }
        private.create(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_starts_at_midnight_has_one_directory() {
        // 2024-03-01 00:00:00 UTC.
        let (pattern, midnight) = ("\u{feff}/site/%u/%d\r\n".parse::<SitePattern>().unwrap(), 1_709_251_200);
        assert!(pattern.directory(midnight + 1, |it| it.ends_with("2024-02-29")).ends_with("2024-02-29"));
        assert!(pattern.directory(midnight - 1, |it| it.ends_with("2024-03-01")).ends_with("2024-03-01"));
        assert!(pattern.directory(midnight + 1, |_| false).ends_with("2024-03-01"));
        assert!(pattern.directory(midnight + 3600, |_| true).ends_with("2024-03-01"));
    }

    #[test]
    fn a_pattern_that_does_not_keep_users_apart_is_refused() {
        for text in ["/site/%d/%u", "/site/%j", "/site", "site/%u", "/site/%u/../%j", "/site/%u/%x", "/site/%u/%"] {
            assert!(text.parse::<SitePattern>().is_err(), "{text}");
        }
    }
}
