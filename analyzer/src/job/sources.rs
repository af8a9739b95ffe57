//! Call sites as source lines. What is resolved is stored with the trace, so that it can be read on another machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use commtrace_format::{BlockKind, Module, ProcessId, write_block};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::symbols::{Binary, Unusable};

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
type Table = BTreeMap<BinaryKey, BTreeMap<u64, Source>>;

#[derive(Default)]
struct State {
    stored: Table,
    resolved: Table,
    binaries: BTreeMap<BinaryKey, Result<Binary, Unusable>>,
    /// Files for which some site has no line, by the reason.
    lacking: BTreeMap<Option<Unusable>, BTreeSet<String>>,
    has_news: bool,
}

pub(crate) struct Sources {
    directory: Option<PathBuf>,
    state: Mutex<State>,
}

impl Sources {
    pub(crate) fn new(directory: Option<PathBuf>, stored: &[Vec<u8>]) -> Self {
        let mut state = State::default();
        for (binary, sites) in stored.iter().filter_map(|json| serde_json::from_slice::<Table>(json).ok()).flatten() {
            state.stored.entry(binary).or_default().extend(sites);
        }
        Self { directory, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn resolve(&self, module: Option<&Module>, offset: u64) -> Source {
        let Some(module) = module else { return Source::Address(format!("{offset:#x}")) };
        let path = String::from_utf8_lossy(&module.path);
        let key = match &module.build_id[..] {
            [] => format!("{path} {:?}", module.stamp),
            id => id.iter().map(|byte| format!("{byte:02x}")).collect(),
        };
        let state = &mut *self.state();
        if let Some(source) = state.resolved.get(&key).and_then(|sites| sites.get(&offset)) {
            return source.clone();
        }
        let stored = state.stored.get(&key).and_then(|sites| sites.get(&offset)).cloned();
        let source = match stored {
            Some(line @ Source::Line { .. }) => line,
            // Debug information may have been installed since.
            _ => {
                let binary =
                    state.binaries.entry(key.clone()).or_insert_with(|| Binary::open(Path::new(&*path), module));
                let fresh = binary.as_ref().ok().map(|binary| binary.locate(offset, file_name(&path)));
                if !matches!(fresh, Some(Source::Line { .. })) {
                    let reason = binary.as_ref().err().copied().filter(|_| stored.is_none());
                    state.lacking.entry(reason).or_default().insert(file_name(&path).into());
                }
                if let Some(fresh) = fresh.as_ref().filter(|&fresh| Some(fresh) != stored.as_ref()) {
                    state.stored.entry(key.clone()).or_default().insert(offset, fresh.clone());
                    state.has_news = true;
                }
                fresh.or(stored).unwrap_or_else(|| Source::Address(format!("{offset:#x} ({})", file_name(&path))))
            }
        };
        state.resolved.entry(key).or_default().insert(offset, source.clone());
        source
    }

    /// Why some sites have no line, and what to do about it.
    pub(crate) fn notes(&self) -> Vec<String> {
        let note = |(reason, names): (&Option<Unusable>, &BTreeSet<String>)| {
            let mut list = names.iter().take(3).join(", ");
            if names.len() > 3 {
                list += &format!(" and {} more", names.len() - 3);
            }
            match reason {
                None => format!("No source lines for {list}: build with -g, or install the debug symbols."),
                Some(Unusable::Rebuilt) => format!("No source lines for {list}: rebuilt since the job ran."),
                Some(Unusable::Missing) => {
                    format!("No source lines for {list}: not on this machine. Run a report once where the job ran.")
                }
            }
        };
        self.state().lacking.iter().map(note).collect()
    }

    /// Everything known, as a block of the trace format.
    pub(crate) fn block(&self) -> Vec<u8> {
        let mut block = Vec::new();
        let json = serde_json::to_vec(&self.state().stored).unwrap_or_default();
        write_block(&mut block, BlockKind::Sources, ProcessId(0), &[], &json);
        block
    }

    /// A trace that cannot be written to is simply resolved again next time.
    pub(crate) fn store(&self) {
        let has_news = std::mem::take(&mut self.state().has_news);
        if let Some(directory) = self.directory.as_ref().filter(|_| has_news) {
            let _ = crate::files::write_whole(&directory.join(FILE_NAME), |file| file.write_all(&self.block()));
        }
    }
}
