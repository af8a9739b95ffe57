//! Reads lines and symbols from the very binary that the job ran.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use addr2line::{Loader, gimli};
use commtrace_format::{CodeOwner, Module};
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

pub(super) fn build_id(file: &Path) -> Option<Vec<u8>> {
    with_elf(file, |elf| Some(elf.build_id().ok()??.to_vec()))?
}

/// The binary itself, and where its debug information may be.
pub(super) fn files_with_symbols(module: &Module) -> impl Iterator<Item = PathBuf> + use<> {
    let path = PathBuf::from(&*String::from_utf8_lossy(&module.path));
    let debug_files = debug_files(&path, module);
    [path].into_iter().chain(debug_files)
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
        let usable = Vec::from_iter(files_with_symbols(module).filter(|file| is_the_one(file) == Some(true)));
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
        // A system library's lines take long to load, and say nothing about the program.
        let wants_lines = !matches!(CodeOwner::of(&module.path), CodeOwner::CLibrary | CodeOwner::System);
        let lines = (wants_lines && has_lines(best)).then(|| Loader::new_with_sup(best, shared_debug_file(best)).ok());
        Ok(Self { lines: lines.flatten(), symbols })
    }

    /// The functions that were inlined at the call, and last the one that holds them.
    pub(crate) fn locate(&self, return_address: u64, module_name: &str) -> Vec<Source> {
        // The return address itself may belong to the next line.
        let call = return_address.saturating_sub(1);
        let before = &self.symbols[..self.symbols.partition_point(|(range, _)| range.start <= call)];
        let symbol =
            before.last().filter(|(range, _)| range.contains(&call)).map(|(range, name)| (range.start, demangle(name)));
        let mut lines = self.lines(call).unwrap_or_default();
        match (lines.last_mut(), symbol) {
            (Some(Source::Line { function, .. }), Some((_, name))) if function.is_empty() => *function = name,
            (Some(_), _) => {}
            (None, Some((start, name))) => {
                lines.push(Source::Address(format!("{name}+{:#x} ({module_name})", return_address - start)))
            }
            (None, None) => lines.push(Source::Address(format!("{return_address:#x} ({module_name})"))),
        }
        lines
    }

    fn lines(&self, address: u64) -> Option<Vec<Source>> {
        let (mut frames, mut lines) = (self.lines.as_ref()?.find_frames(address).ok()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let place = frame.location.and_then(|it| it.file.zip(it.line.filter(|&line| line > 0)));
            let Some((file, line)) = place else { continue };
            if !FORWARDING_HEADERS.iter().any(|header| file_name(file).ends_with(header)) {
                let function = frame.function.as_ref().and_then(function_name).unwrap_or_default();
                lines.push(Source::Line { file: file.into(), line, function });
            }
        }
        Some(lines)
    }
}

fn function_name(name: &addr2line::FunctionName<impl gimli::Reader>) -> Option<String> {
    let is_fortran = name.language.and_then(|it| it.static_string()).is_some_and(|it| it.contains("Fortran"));
    let name = demangle(&name.raw_name().ok()?);
    Some(if is_fortran { name.trim_end_matches('_').into() } else { name })
}

/// Without the parameter list, which makes C++ names too long for a table.
fn demangle(name: &str) -> String {
    if let Some((module, procedure)) = name.strip_prefix("__").and_then(|it| it.split_once("_MOD_")) {
        return format!("{module}::{procedure}");
    }
    let full = addr2line::demangle_auto(name.into(), None);
    let mut depth = 0;
    let opening = full.char_indices().rev().find(|&(_, c)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        c == '(' && depth == 0
    });
    full[..opening.map(|(at, _)| at).filter(|&at| at > 0).unwrap_or(full.len())].into()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where a package, or a client of debuginfod, puts the debug information that has this build id.
fn files_by_build_id(id: &[u8]) -> Vec<PathBuf> {
    let [first, rest @ ..] = id else { return Vec::new() };
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let user_cache = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let fetched = variable("DEBUGINFOD_CACHE_PATH").or(user_cache.map(|it| it.join("debuginfod_client")));
    let installed = PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex(rest)));
    [installed].into_iter().chain(fetched.map(|it| it.join(hex(id)).join("debuginfo"))).collect()
}

/// The file into which `dwz` has moved what several debug files share, such as the names of functions.
fn shared_debug_file(debug_file: &Path) -> Option<PathBuf> {
    let link = |elf: &object::File| {
        elf.gnu_debugaltlink().ok()?.map(|(name, id)| (String::from_utf8_lossy(name).into_owned(), id.to_vec()))
    };
    let (name, id) = with_elf(debug_file, link)??;
    let mut candidates = debug_file.parent().map(|it| it.join(name)).into_iter().chain(files_by_build_id(&id));
    candidates.find(|file| with_elf(file, |elf| elf.build_id().ok().flatten() == Some(&id)) == Some(true))
}

/// Where debug information that was split off may be.
fn debug_files(path: &Path, module: &Module) -> Vec<PathBuf> {
    if module.build_id.is_empty() {
        return Vec::new();
    }
    let mut files = files_by_build_id(&module.build_id);
    let link = with_elf(path, |elf| Some(String::from_utf8_lossy(elf.gnu_debuglink().ok()??.0).into_owned())).flatten();
    if let Some((link, directory)) = link.zip(path.parent()) {
        files.extend([directory.join(&link), directory.join(".debug").join(&link)]);
    }
    files
}
