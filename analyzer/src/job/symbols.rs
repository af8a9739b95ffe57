//! Reads lines and symbols from the very binary that the job ran.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use addr2line::Loader;
use commtrace_format::Module;
use object::{Object, ObjectSymbol, SymbolKind};

use super::{Source, sources::file_name};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// Headers whose inline functions make the call on the user's behalf.
const FORWARDING_HEADERS: [&str; 3] = ["commtrace.h", "mpicxx.h", "_inln.h"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unusable {
    Missing,
    Rebuilt,
}

pub(crate) struct Binary {
    lines: Option<Loader>,
    /// Each function's addresses and name, in order.
    symbols: Vec<(std::ops::Range<u64>, String)>,
}

/// Applies `read` to the ELF file at `path`.
fn with_elf<T>(path: &Path, read: impl FnOnce(&object::File) -> T) -> Option<T> {
    // Opening a pipe or a device that a trace names could block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    // Safety: the file is only read. A linker replaces a binary, it does not change it in place.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    Some(read(&object::File::parse(&*bytes).ok()?))
}

impl Binary {
    pub(crate) fn open(path: &Path, module: &Module) -> Result<Self, Unusable> {
        let is_the_one = |candidate: &Path| match &module.build_id[..] {
            [] => {
                let metadata = candidate.metadata().ok()?;
                let modified = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs();
                Some((metadata.len(), modified as i64) == module.stamp)
            }
            id => with_elf(candidate, |elf| elf.build_id().ok().flatten() == Some(id)),
        };
        let has_lines = |file: &PathBuf| with_elf(file, |elf| elf.has_debug_symbols()) == Some(true);
        let candidates = std::iter::once(path.into()).chain(debug_files(path, module));
        let usable: Vec<PathBuf> = candidates.filter(|file: &PathBuf| is_the_one(file) == Some(true)).collect();
        let Some(best) = usable.iter().find(|file| has_lines(file)).or(usable.first()) else {
            return Err(if is_the_one(path).is_some() { Unusable::Rebuilt } else { Unusable::Missing });
        };
        let functions = |elf: &object::File| {
            let symbols = elf.symbols().chain(elf.dynamic_symbols());
            let functions = symbols.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
            let addresses = |it: &object::Symbol| it.address()..it.address().saturating_add(it.size());
            functions.filter_map(|it| Some((addresses(&it), it.name().ok()?.to_owned()))).collect()
        };
        let mut symbols: Vec<_> = with_elf(best, functions).unwrap_or_default();
        symbols.sort_by_key(|(range, _)| range.start);
        Ok(Self { lines: has_lines(best).then(|| Loader::new(best).ok()).flatten(), symbols })
    }

    pub(crate) fn locate(&self, return_address: u64, module_name: &str) -> Source {
        // The return address itself may belong to the next line.
        let call = return_address.saturating_sub(1);
        self.line(call).unwrap_or_else(|| {
            let before = &self.symbols[..self.symbols.partition_point(|(range, _)| range.start <= call)];
            Source::Address(match before.last().filter(|(range, _)| range.contains(&call)) {
                Some((range, name)) => {
                    format!("{}+{:#x} ({module_name})", demangle(name), return_address - range.start)
                }
                None => format!("{return_address:#x} ({module_name})"),
            })
        })
    }

    fn line(&self, address: u64) -> Option<Source> {
        let mut frames = self.lines.as_ref()?.find_frames(address).ok()?;
        loop {
            let frame = frames.next().ok()??;
            let location = frame.location?;
            let (file, line) = (location.file?, location.line.filter(|&line| line > 0)?);
            if !FORWARDING_HEADERS.iter().any(|header| file_name(file).ends_with(header)) {
                let function = frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?)));
                return Some(Source::Line { file: file.into(), line, function: function.unwrap_or_default() });
            }
        }
    }
}

/// Without the parameter list, which makes C++ names too long for a table.
fn demangle(name: &str) -> String {
    let full = addr2line::demangle_auto(name.into(), None);
    let mut depth = 0;
    let opening = full.char_indices().rev().find(|&(_, c)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        c == '(' && depth == 0
    });
    full[..opening.map(|(at, _)| at).filter(|&at| at > 0).unwrap_or(full.len())].into()
}

/// Where debug information that was split off may be.
fn debug_files(path: &Path, module: &Module) -> Vec<PathBuf> {
    let [first, rest @ ..] = &module.build_id[..] else { return Vec::new() };
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut files = vec![PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug"))];
    let link = with_elf(path, |elf| Some(String::from_utf8_lossy(elf.gnu_debuglink().ok()??.0).into_owned())).flatten();
    if let Some((link, directory)) = link.zip(path.parent()) {
        files.extend([directory.join(&link), directory.join(".debug").join(&link)]);
    }
    files
}
