//! Call paths and sampled stacks as functions and lines, which mean the same on every rank.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex, PoisonError},
};

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{CodeOwner, ScriptOwner, ScriptTask, Site};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Job, Member, Source};
use crate::units::short_name;

/// A tool that is linked into the program has at most so many frames between the program and MPI.
const MAX_TOOL_FRAMES: usize = 3;
/// Code from these directories is a compiler's or a system library's.
const SYSTEM_HEADERS: [&str; 3] = ["/usr/include/", "/include/c++/", "/lib/gcc/"];

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
pub struct Frame {
    /// Empty if the binary has no name for it.
    pub function: String,
    pub site: String,
}

/// Innermost first.
pub type CallPath = Arc<[Frame]>;

/// A frame of a sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StackFrame {
    pub frame: Frame,
    /// The file name of its binary or its script.
    pub module: String,
    /// Into the frame after it.
    pub is_inlined: bool,
    /// It is in a language's runtime, a communication library, or a package that the user's script runs on.
    pub is_system: bool,
    pub task: Option<ScriptTask>,
}

/// By the identity of their sites. Ranks mostly have the same paths.
#[derive(Default)]
pub(crate) struct KnownPaths(Mutex<FxHashMap<u64, CallPath>>);

impl From<&Source> for Frame {
    fn from(source: &Source) -> Self {
        Self { function: source.function().into(), site: source.to_string() }
    }
}

/// `react (layered.c:34)`, for a sentence.
impl std::fmt::Display for Frame {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.site.strip_prefix(&self.function), short_name(&self.function)) {
            _ if self.function.is_empty() => out.write_str(&self.site),
            // Without a line, the site is the function, an offset and the binary.
            (Some(rest), name) if rest.starts_with("+0x") => {
                write!(out, "{name} {}", rest.split_once(' ').unwrap_or_default().1)
            }
            (_, name) => write!(out, "{name} ({})", self.site),
        }
    }
}

/// Frames with their full names, for a column of text.
pub(crate) fn path_text(frames: &[Frame]) -> String {
    let text = |Frame { function, site }: &Frame| match function.is_empty() || site.contains("+0x") {
        true => site.clone(),
        false => format!("{function} ({site})"),
    };
    Vec::from_iter(frames.iter().map(text)).join(" < ")
}

impl Member {
    /// The same on ranks whose frames are at the same places in the same files.
    pub(crate) fn identity_of(&self, sites: impl Iterator<Item = Site>) -> u64 {
        let mut hasher = DefaultHasher::new();
        for Site { module, offset } in sites {
            let binary = self.trace.modules.get(&module).map(|it| (&it.path, &it.build_id, it.stamp));
            (binary, self.trace.scripts.get(&module).map(|it| (&it.file, &it.function)), offset).hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl Job {
    /// The frames at one address: those that were inlined there, and last the function that holds them.
    fn sources_at(&self, member: &Member, site: Site) -> Vec<Source> {
        match member.trace.scripts.get(&site.module) {
            Some(script) => {
                vec![Source::Line {
                    file: script.file.clone(),
                    line: site.offset as u32,
                    function: script.function.clone(),
                }]
            }
            None => self.sources.resolve(member.trace.modules.get(&site.module), site.offset),
        }
    }

    /// Each frame of a call's path, from the program's own innermost.
    fn sources_of(&self, member: &Member, site: Site) -> impl Iterator<Item = (Site, Source)> {
        let sites = move || member.trace.frames(site);
        let with_sources = move |site| self.sources_at(member, site).into_iter().map(move |source| (site, source));
        let is_wrapper = |(_, source): (Site, Source)| {
            let name = source.function().trim_end_matches('_');
            member.trace.functions.iter().any(|it| it.name.contains('_') && it.name.eq_ignore_ascii_case(name))
        };
        let (innermost, count) = (sites().next().map(|it| it.module), sites().count());
        let near = sites().take((count - 1).min(MAX_TOOL_FRAMES)).take_while(|it| Some(it.module) == innermost);
        let last_wrapper = near.flat_map(with_sources).map(is_wrapper).zip(1..).filter(|it| it.0).last();
        sites().flat_map(with_sources).skip(last_wrapper.map_or(0, |(_, length)| length))
    }

    /// Where the program made a call.
    pub(crate) fn source(&self, member: &Member, site: Site) -> Source {
        let (site, source) = self.sources_of(member, site).next().expect("a site has a frame that is no tool's");
        if let (Source::Address(_), Some(module)) = (&source, member.trace.modules.get(&site.module)) {
            self.sources.note_lack_of_lines(module);
        }
        source
    }

    /// Without its function, since one line may be compiled into several.
    pub(crate) fn line(&self, member: &Member, site: Site) -> Source {
        match self.source(member, site) {
            Source::Line { file, line, .. } => Source::Line { file, line, function: String::new() },
            address => address,
        }
    }

    pub(crate) fn path(&self, member: &Member, site: Site) -> CallPath {
        let known = || self.paths.0.lock().unwrap_or_else(PoisonError::into_inner);
        let identity = member.identity_of(member.trace.frames(site));
        let path = known().get(&identity).cloned();
        path.unwrap_or_else(|| {
            let path = self.sources_of(member, site).map(|(_, source)| Frame::from(&source)).collect();
            known().entry(identity).or_insert(path).clone()
        })
    }

    /// The path of a call without its site, as text, if there is more to it.
    pub(crate) fn callers(&self, member: &Member, site: Site) -> Option<String> {
        Some(path_text(&self.path(member, site)[1..])).filter(|text| !text.is_empty())
    }

    /// A sample's frames, innermost first.
    pub(crate) fn stack(&self, member: &Member, sites: impl Iterator<Item = Site>) -> Vec<StackFrame> {
        let sites = Vec::from_iter(sites);
        let file = |site: &Site| member.trace.scripts.get(&site.module).map(|it| it.file.as_str());
        let has_users_script = sites.iter().filter_map(file).any(|it| ScriptOwner::of(it) == ScriptOwner::User);
        let frames_at = |&site: &Site| {
            let (sources, binary) = (self.sources_at(member, site), member.trace.modules.get(&site.module));
            let (script, task) = (file(&site).map(Into::into), file(&site).and_then(ScriptTask::of));
            let is_system = binary.is_some_and(|it| CodeOwner::of(&it.path) != CodeOwner::Program)
                || task.is_some()
                || has_users_script && file(&site).is_some_and(|it| ScriptOwner::of(it) != ScriptOwner::User);
            let path = binary.map(|it| String::from_utf8_lossy(&it.path)).or(script).unwrap_or_default();
            let frame = |(source, index): (&Source, usize)| {
                let is_inlined = index < sources.len();
                let is_in_header =
                    matches!(source, Source::Line { file, .. } if SYSTEM_HEADERS.iter().any(|it| file.contains(it)));
                let module = super::sources::file_name(&path).into();
                StackFrame { frame: source.into(), module, is_inlined, is_system: is_system || is_in_header, task }
            };
            Vec::from_iter(sources.iter().zip(1..).map(frame))
        };
        sites.iter().flat_map(frames_at).collect()
    }
}
