//! Call sites as source lines. What is resolved is stored with the trace, so that it can be read on another machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{BlockKind, Module, ProcessId, write_block};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::symbols::{Binary, Unusable, hex};

/// Not the extension of a process's file, so that it is never taken for a sign that a job has recorded.
const FILE_NAME: &str = "sources.clines";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Source {
    Line {
        file: String,
        line: u32,
        function: String,
    },
    /// `symbol+0x1c (module)`, or as much of that as is known.
    Address(String),
}

impl Source {
    /// Empty if it is not known.
    pub(crate) fn function(&self) -> &str {
        match self {
            Self::Line { function, .. } => function,
            Self::Address(address) => address.rsplit_once("+0x").map_or("", |(symbol, _)| symbol),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Line { file, line, .. } => write!(out, "{}:{line}", file_name(file)),
            Self::Address(address) => out.write_str(address),
        }
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A build id in hex, or for a file without one its path, size and time.
type BinaryKey = String;
/// An address has the functions that were inlined there, and last the one that holds them.
type Table = BTreeMap<BinaryKey, BTreeMap<u64, Vec<Source>>>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Frames(Vec<Source>),
    /// In format version 1.
    Innermost(Source),
}

/// The addresses that an answer has resolved, and a hash of what was stored for them before and after.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct LinesUsed {
    addresses: Vec<(BinaryKey, Vec<u64>)>,
    hashes: [u64; 2],
}

fn hash_of_stored(table: &Table, addresses: &[(BinaryKey, Vec<u64>)]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (binary, offsets) in addresses {
        offsets.iter().for_each(|offset| table.get(binary).map(|sites| sites.get(offset)).hash(&mut hasher));
    }
    hasher.finish()
}

#[derive(Default)]
struct State {
    /// What was stored when the trace was opened.
    found: Table,
    stored: Table,
    resolved: Table,
    binaries: BTreeMap<BinaryKey, Result<Binary, Unusable>>,
    /// Files for which some site has no line, by the reason.
    lacking: BTreeMap<Option<Unusable>, BTreeSet<String>>,
    has_news: bool,
}

fn key_of(module: &Module) -> BinaryKey {
    match &module.build_id[..] {
        [] => format!("{} {:?}", String::from_utf8_lossy(&module.path), module.stamp),
        id => hex(id),
    }
}

pub(crate) struct Sources {
    directory: Option<PathBuf>,
    state: Mutex<State>,
}

impl Sources {
    pub(crate) fn new(directory: Option<PathBuf>, stored: &[Vec<u8>]) -> Self {
        let mut state = State::default();
        let parse = |json: &Vec<u8>| serde_json::from_slice::<BTreeMap<BinaryKey, BTreeMap<u64, Stored>>>(json).ok();
        for (binary, sites) in stored.iter().filter_map(parse).flatten() {
            let sites = sites.into_iter().map(|(offset, stored)| match stored {
                Stored::Frames(frames) => (offset, frames),
                Stored::Innermost(source) => (offset, vec![source]),
            });
            state.stored.entry(binary).or_default().extend(sites.filter(|(_, frames)| !frames.is_empty()));
        }
        state.found = state.stored.clone();
        Self { directory, state: Mutex::new(state) }
    }

    pub(super) fn used(&self) -> LinesUsed {
        let State { found, stored, resolved, .. } = &*self.state();
        let addresses =
            Vec::from_iter(resolved.iter().map(|(key, sites)| (key.clone(), sites.keys().copied().collect())));
        LinesUsed { hashes: [found, stored].map(|table| hash_of_stored(table, &addresses)), addresses }
    }

    /// Whether the same binaries would give the same lines again.
    pub(super) fn would_give(&self, used: &LinesUsed) -> bool {
        let State { found, stored, .. } = &*self.state();
        [found, stored].iter().any(|table| used.hashes.contains(&hash_of_stored(table, &used.addresses)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least one frame.
    pub(crate) fn resolve(&self, module: Option<&Module>, offset: u64) -> Vec<Source> {
        let Some(module) = module else { return vec![Source::Address(format!("{offset:#x}"))] };
        let (path, key, state) = (String::from_utf8_lossy(&module.path), key_of(module), &mut *self.state());
        if let Some(frames) = state.resolved.get(&key).and_then(|sites| sites.get(&offset)) {
            return frames.clone();
        }
        let frames = match state.stored.get(&key).and_then(|sites| sites.get(&offset)).cloned() {
            Some(frames) if matches!(frames[0], Source::Line { .. }) => frames,
            // Debug information may have been installed since.
            stored => {
                let binary =
                    state.binaries.entry(key.clone()).or_insert_with(|| Binary::open(Path::new(&*path), module));
                let fresh = binary.as_ref().ok().map(|binary| binary.locate(offset, file_name(&path)));
                if let Some(fresh) = fresh.as_ref().filter(|&fresh| Some(fresh) != stored.as_ref()) {
                    state.stored.entry(key.clone()).or_default().insert(offset, fresh.clone());
                    state.has_news = true;
                }
                fresh.or(stored).unwrap_or_else(|| vec![Source::Address(format!("{offset:#x} ({})", file_name(&path)))])
            }
        };
        state.resolved.entry(key).or_default().insert(offset, frames.clone());
        frames
    }

    /// For a module in which a call's site has no line.
    pub(crate) fn note_lack_of_lines(&self, module: &Module) {
        let (key, state) = (key_of(module), &mut *self.state());
        let reason = state.binaries.get(&key).and_then(|it| it.as_ref().err().copied());
        // What is stored came from the right binary.
        let reason = reason.filter(|_| !state.stored.contains_key(&key));
        state.lacking.entry(reason).or_default().insert(file_name(&String::from_utf8_lossy(&module.path)).into());
    }

    /// Why some sites have no line, and what to do about it.
    pub(crate) fn notes(&self) -> Vec<String> {
        let note = |(reason, names): (&Option<Unusable>, &BTreeSet<String>)| {
            let mut list = names.iter().take(3).join(", ");
            if names.len() > 3 {
                list += &format!(" and {} more", names.len() - 3);
            }
            match reason {
                None => format!(
                    "No source lines for {list}: build with -g, or install the debug symbols. A distribution has them in a \
                     package that ends in -dbgsym or -debuginfo, and `debuginfod-find debuginfo FILE` fetches them."
                ),
                Some(Unusable::Rebuilt) => format!("No source lines for {list}: rebuilt since the job ran."),
                Some(Unusable::Missing) => {
                    format!("No source lines for {list}: not on this machine. Run a report once where the job ran.")
                }
            }
        };
        self.state().lacking.iter().map(note).collect()
    }

    /// Everything known.
    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&self.state().stored).unwrap_or_default()
    }

    /// A trace that cannot be written to is simply resolved again next time.
    pub(crate) fn store(&self) {
        let has_news = std::mem::take(&mut self.state().has_news);
        if let Some(directory) = self.directory.as_ref().filter(|_| has_news) {
            let mut block = Vec::new();
            write_block(&mut block, BlockKind::Sources, ProcessId(0), &[], &self.to_json());
            let _ = crate::files::write_whole(&directory.join(FILE_NAME), |file| file.write_all(&block));
        }
    }
}
