//! Finds the traces under a directory. Root reads and removes each user's as that user.
//!
//! A trace names files, and its directory may hold links. With root's rights, a user could aim those at anything.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs,
    io::{self, Write},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use commtrace_analyzer::{MAX_DEPTH_OF_LISTS, PACK_EXTENSION, units::counted};
use nix::unistd::{self, Gid, Uid, User};
use serde::{Deserialize, Serialize};

use super::summaries::{self, JobRow};
use crate::launch::directory::{self, SUMMARY};

const NO_GROUP: u32 = 65534;

#[derive(Serialize, Deserialize)]
pub struct Removal {
    pub root: PathBuf,
    pub path: PathBuf,
    pub end_unix_ns: u64,
    pub keeps_summary: bool,
}

#[derive(Serialize, Deserialize)]
enum Request {
    List(Vec<PathBuf>),
    Remove(Vec<Removal>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub jobs: Vec<JobRow>,
    pub notes: Vec<String>,
    pub removed: Vec<PathBuf>,
}

#[derive(Default)]
struct Walk {
    found: Found,
    /// What root leaves to each user.
    of_others: BTreeMap<u32, Vec<PathBuf>>,
    names: BTreeMap<u32, String>,
    unreadable: u64,
}

fn name_of(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or(uid.to_string(), |it| it.name)
}

fn is_anothers(about: &fs::Metadata) -> bool {
    about.uid() != 0 && Uid::effective().is_root()
}

impl Walk {
    /// Links are not followed.
    fn visit(&mut self, path: &Path, about: &fs::Metadata, depth: usize) {
        if is_anothers(about) {
            return self.of_others.entry(about.uid()).or_default().push(path.into());
        }
        if about.is_file() {
            return self.add(path, about.uid());
        }
        let Ok(entries) = fs::read_dir(path) else { return self.unreadable += 1 };
        let mut own_files = Vec::new();
        for entry in entries.flatten().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
            let (inner, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            let is_pack = kind.is_file() && inner.extension().is_some_and(|it| it == PACK_EXTENSION);
            if is_pack || kind.is_dir() && depth < MAX_DEPTH_OF_LISTS {
                entry.metadata().iter().for_each(|about| self.visit(&inner, about, depth + 1));
            } else if directory::is_recorded(&inner) || inner.ends_with(SUMMARY) {
                own_files.push(entry);
            }
        }
        let is_planted = |it: &fs::DirEntry| it.metadata().is_ok_and(|it| is_anothers(&it));
        if about.mode() & 0o022 != 0 && own_files.iter().any(is_planted) {
            self.found
                .notes
                .push(format!("{} is left out: it is root's, and has files of other users.", path.display()));
        } else if !own_files.is_empty() {
            self.add(path, about.uid());
        }
    }

    fn add(&mut self, path: &Path, uid: u32) {
        let user = self.names.entry(uid).or_insert_with(|| name_of(uid)).clone();
        match summaries::row(path) {
            Ok(row) => self.found.jobs.push(JobRow { user, ..row }),
            Err(error) => self.found.notes.push(format!("{} is left out: {error:#}.", path.display())),
        }
    }
}

pub fn list(root: &Path) -> Result<Found> {
    let about = fs::metadata(root).with_context(|| format!("cannot read {}", root.display()))?;
    let mut walk = Walk::default();
    walk.visit(root, &about, 0);
    ensure!(walk.unreadable == 0 || fs::read_dir(root).is_ok(), "cannot read {}: permission denied", root.display());
    let Walk { mut found, of_others, unreadable, .. } = walk;
    for (uid, paths) in of_others {
        // The user could have changed the answer, so whatever it names is removed with that user's rights.
        let (user, answer) = (name_of(uid), ask(uid, &Request::List(paths)));
        found.jobs.extend(answer.jobs.into_iter().map(|row| JobRow { user: user.clone(), ..row }));
        found.notes.extend(answer.notes);
    }
    if unreadable > 0 {
        found.notes.push(format!("Left out: {} that you may not read.", counted(unreadable, "folder")));
    }
    Ok(found)
}

/// Gives those that it removed, and a note for each that failed.
pub fn remove(removals: impl Iterator<Item = (String, Removal)>) -> Found {
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    removals.for_each(|(user, removal)| by_user.entry(user).or_default().push(removal));
    let mut all = Found::default();
    for (user, removals) in by_user {
        let uid = User::from_name(&user).ok().flatten().map(|it| it.uid.as_raw()).or(user.parse().ok());
        let request = Request::Remove(removals);
        let Found { notes, removed, .. } = match uid {
            Some(uid) if uid != 0 && Uid::effective().is_root() => ask(uid, &request),
            Some(_) => answer(request),
            None => {
                Found { notes: vec![format!("The traces of {user} stay: that user is not known.")], ..Found::default() }
            }
        };
        all.notes.extend(notes);
        all.removed.extend(removed);
    }
    all
}

fn answer(request: Request) -> Found {
    let mut walk = Walk::default();
    match request {
        Request::List(paths) => {
            for path in paths {
                match fs::metadata(&path) {
                    Ok(about) => walk.visit(&path, &about, 0),
                    Err(error) => walk.found.notes.push(format!("Its user cannot reach {}: {error}.", path.display())),
                }
            }
        }
        Request::Remove(removals) => {
            for Removal { path, end_unix_ns, keeps_summary, root } in removals {
                match summaries::remove(&path, end_unix_ns, keeps_summary) {
                    Ok(()) => walk.found.removed.push(path.clone()),
                    Err(error) => walk.found.notes.push(format!("{} stays: {error:#}.", path.display())),
                }
                // This fails for one that has other files. Those directly under the root are the users' own, and stay.
                let mut below_users =
                    path.ancestors().take_while(|it| it.parent().is_some_and(|it| it != root && it.starts_with(&root)));
                _ = below_users.try_for_each(fs::remove_dir);
            }
        }
    }
    walk.found
}

/// The hidden verb by which this command answers root, as another user.
pub fn serve() -> Result<ExitCode> {
    let found = answer(serde_json::from_reader(io::stdin().lock())?);
    io::stdout().write_all(&serde_json::to_vec(&found)?)?;
    Ok(ExitCode::SUCCESS)
}

fn ask(uid: u32, request: &Request) -> Found {
    let asked = || {
        let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let gid = user.as_ref().map_or(Gid::from_raw(NO_GROUP), |it| it.gid);
        let groups = user.and_then(|it| unistd::getgrouplist(&CString::new(it.name).ok()?, gid).ok());
        let (mut worker, groups) = (Command::new("/proc/self/exe"), groups.unwrap_or_default());
        worker.arg("jobs-worker").env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Safety: these are plain system calls, in a child with one thread. Its own session keeps it from root's terminal.
        unsafe {
            worker.pre_exec(move || {
                unistd::setsid()?;
                unistd::setgroups(&groups)?;
                Ok(unistd::setgid(gid).and_then(|()| unistd::setuid(Uid::from_raw(uid)))?)
            })
        };
        let mut worker = worker.spawn()?;
        worker.stdin.take().context("no input")?.write_all(&serde_json::to_vec(request)?)?;
        let output = worker.wait_with_output()?;
        ensure!(output.status.success(), "its process ended with {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let failed = |error| format!("The traces of {} are left out: {error:#}.", name_of(uid));
    asked().unwrap_or_else(|error| Found { notes: vec![failed(error)], ..Found::default() })
}
