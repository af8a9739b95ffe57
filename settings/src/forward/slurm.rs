//! Slurm's `--export`. Its manual leaves out what wins, so that follows its source.
//!
//! srun reads a list up to `NONE`, and with `ALL` anywhere in it the caller's environment wins over the list's values.
//! sbatch goes through a list in order, and some versions lay the caller's environment over an `--export-file`.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Write,
    os::{
        fd::{FromRawFd, IntoRawFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::Path,
};

use super::{Invocation, PRELOAD, preload, sets, split};
use crate::command_line::CommandLine;

/// `sbatch --export` leaves its list in the first, for each srun in the script.
const SRUN_VARIABLES: [&str; 2] = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"];

/// The entries as typed. A comma between quotes ends none.
struct List(Vec<OsString>);

fn unquoted(entry: &OsStr) -> &OsStr {
    match entry.as_bytes() {
        [first @ (b'\'' | b'"'), inner @ .., last] if first == last => OsStr::from_bytes(inner),
        _ => entry,
    }
}

impl List {
    fn read(text: &OsStr) -> Self {
        let mut open = [false; 2];
        let entries = text.as_bytes().split(|&byte| {
            open = [open[0] ^ (byte == b'\''), open[1] ^ (byte == b'"')];
            byte == b',' && open == [false; 2]
        });
        let entries = entries.map(OsStr::from_bytes).take_while(|entry| !unquoted(entry).eq_ignore_ascii_case("NONE"));
        Self(entries.filter(|entry| !entry.is_empty()).map(OsString::from).collect())
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.0.iter().map(|entry| unquoted(entry))
    }

    fn has_all(&self) -> bool {
        self.entries().any(|entry| entry.eq_ignore_ascii_case("ALL"))
    }

    fn assigns_preload(&self) -> bool {
        self.entries().any(|entry| preload::assigned(entry).is_some())
    }

    fn extend_assignments(&mut self, library: &Path) {
        for entry in &mut self.0 {
            let mut inner = OsString::from(unquoted(entry));
            let quote = &entry.as_bytes()[..usize::from(inner.len() < entry.len())];
            preload::extend_assignment(&mut inner, library);
            *entry = OsString::from_vec([quote, inner.as_bytes(), quote].concat());
        }
    }

    fn text(&self) -> OsString {
        self.0.join(OsStr::new(","))
    }
}

/// Offers `change` each value that the `variables` or the options give, and returns how many the variables gave.
/// An option's name may be cut down to `shortest`.
fn visit_values(
    invocation: &mut Invocation,
    variables: &[&str],
    (name, shortest): (&str, &str),
    mut change: impl FnMut(&OsStr) -> Option<OsString>,
) -> usize {
    let given = invocation.variables.iter_mut().filter(|(name, _)| variables.iter().any(|known| name == known));
    let count = given.map(|(_, value)| change(value).map(|new| *value = new)).count();
    let words = &mut invocation.words;
    for at in CommandLine::of_launcher(words, 0).options {
        let typed = split(&words[at], b'=').next().unwrap_or_default().to_string_lossy().into_owned();
        let (at, start) = if words[at].len() > typed.len() { (at, typed.len() + 1) } else { (at + 1, 0) };
        if let Some(word) = words.get_mut(at).filter(|_| name.starts_with(&typed) && typed.starts_with(shortest))
            && let Some(new) = change(OsStr::from_bytes(&word.as_bytes()[start..]))
        {
            *word = OsString::from_vec([&word.as_bytes()[..start], new.as_bytes()].concat());
        }
    }
    count
}

fn unset_preload(invocation: &mut Invocation) {
    invocation.variables.retain(|(name, _)| name != PRELOAD);
}

pub(super) fn amend_srun(invocation: &mut Invocation, library: &Path) {
    const OPTION: (&str, &str) = ("--export", "--exp");
    let (settings, has_own_preload) = (invocation.settings(), invocation.has_own_preload(library));
    // Our variable would win over such a list, so srun must do without it, and every list must name the library.
    let mut must_unset = false;
    let from_variables = visit_values(invocation, &SRUN_VARIABLES, OPTION, |text| {
        let list = List::read(text);
        must_unset |= !has_own_preload && list.has_all() && list.assigns_preload();
        None
    });
    visit_values(invocation, &SRUN_VARIABLES, OPTION, |text| {
        let mut list = List::read(text);
        if list.has_all() && !must_unset {
            return None;
        }
        // Untraced, the bare name exports nothing, and so replaces no value before it.
        list.0.retain(|entry| has_own_preload || unquoted(entry) != PRELOAD);
        list.extend_assignments(library);
        let names = settings.iter().filter(|_| !list.has_all()).map(|&(name, _)| (name, name.into()));
        let ours = names.chain([(PRELOAD, preload::assignment(library))]);
        let missing = Vec::from_iter(ours.filter(|(name, _)| !list.entries().any(|entry| sets(entry, name))));
        list.0.extend(missing.into_iter().map(|(_, entry)| entry));
        Some(list.text())
    });
    if must_unset {
        unset_preload(invocation);
        // For the parts of a heterogeneous job that come before the first with a list.
        if from_variables == 0 && invocation.words.iter().any(|word| word == ":") {
            invocation.words.insert(1, format!("--export=ALL,{PRELOAD}={}", library.display()).into());
        }
    }
}

pub(super) fn sbatch_forwards(mut invocation: Invocation) -> bool {
    let mut has_all = true;
    visit_values(&mut invocation, &["SBATCH_EXPORT"], ("--export", "--export"), |text| {
        has_all = List::read(text).has_all();
        None
    });
    has_all
}

/// A job that is submitted with a clean environment is not part of the one that is traced, and stays untraced.
pub(super) fn amend_sbatch(invocation: &mut Invocation, library: &Path) {
    let has_own_preload = invocation.has_own_preload(library);
    let mut has_list = false;
    visit_values(invocation, &["SBATCH_EXPORT"], ("--export", "--export"), |text| {
        let mut list = List::read(text);
        has_list |= !list.has_all() || list.assigns_preload();
        (list.has_all() && list.assigns_preload()).then_some(())?;
        list.extend_assignments(library);
        if !has_own_preload {
            let last = list.0.iter().rfind(|entry| preload::assigned(unquoted(entry)).is_some())?.clone();
            list.0.retain(|entry| !sets(unquoted(entry), PRELOAD));
            list.0.push(last);
        }
        Some(list.text())
    });
    let (settings, mut must_unset) = (invocation.settings(), false);
    visit_values(invocation, &[], ("--export-file", "--export-"), |name| {
        let mut entries = read_file(name).filter(|_| !has_list)?;
        let original = entries.clone();
        entries.iter_mut().for_each(|entry| preload::extend_assignment(entry, library));
        must_unset = !has_own_preload && entries != original;
        for (name, value) in settings.iter().cloned().chain([(PRELOAD, library.into())]) {
            if !entries.iter().any(|entry| sets(entry, name)) {
                entries.push([name.into(), value].join(OsStr::new("=")));
            }
        }
        (entries != original).then(|| file_in_memory(&entries))?
    });
    if must_unset {
        unset_preload(invocation);
    }
}

/// `name` is a path, or the number of an open file.
fn read_file(name: &OsStr) -> Option<Vec<OsString>> {
    let descriptor = name.to_str().and_then(|name| name.parse::<u32>().ok());
    let path = descriptor.map_or(name.into(), |number| OsString::from(format!("/proc/self/fd/{number}")));
    // What we read from a pipe, sbatch could not.
    let text = fs::read(Some(Path::new(&path)).filter(|path| path.is_file())?).ok()?;
    Some(split(OsStr::from_bytes(&text), 0).filter(|entry| !entry.is_empty()).map(OsString::from).collect())
}

/// Returns its path.
fn file_in_memory(entries: &[OsString]) -> Option<OsString> {
    // Safety: the name is NUL-terminated, and a new descriptor has no other owner.
    let mut file = unsafe { File::from_raw_fd(Some(libc::memfd_create(c"export".as_ptr(), 0)).filter(|&it| it >= 0)?) };
    entries.iter().try_for_each(|entry| file.write_all(&[entry.as_bytes(), b"\0"].concat())).ok()?;
    Some(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
}
