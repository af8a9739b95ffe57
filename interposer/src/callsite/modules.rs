//! Turns an address in memory into a place in a file, which means the same in every process and after the job.

use std::{
    ffi::OsStr,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
};

use commtrace_format::{Definition, Module, ModuleId, Script, Site};
use rustc_hash::FxHashSet;

use super::python;
use crate::sys::{
    objects::{object_at, unload_count},
    threads::with_own_descriptors,
};

/// Keeps the ids of scripts apart from those of binaries.
const FIRST_SCRIPT: u32 = ModuleId::PATH.0 + 1;
/// Set in a word that is the number of a call path. No address has it.
const IS_PATH: usize = 1 << 62;

/// What the encoder takes in place of an address.
pub fn path_word(number: u32) -> u64 {
    IS_PATH as u64 | u64::from(number)
}

#[derive(Default)]
pub struct Modules {
    /// The code that is known to be loaded, with each object's bias.
    loaded: Vec<(std::ops::Range<usize>, usize, ModuleId)>,
    unload_count: u64,
    defined: Vec<Module>,
    scripts: FxHashSet<ModuleId>,
}

impl Modules {
    /// The site, and its module if that was not known before.
    pub fn locate(&mut self, address: usize) -> (Site, Option<Definition>) {
        if let Some((number, line)) = python::unpack_site(address) {
            let id = ModuleId(FIRST_SCRIPT + number);
            let new = self.scripts.insert(id).then(|| python::function(number)).flatten();
            let script = new.map(|(file, function)| Definition::Script(Script { id, file, function }));
            return (Site { module: id, offset: line.into() }, script);
        }
        if address & IS_PATH != 0 {
            return (Site::of_path(address as u32), None);
        }
        let unload_count = unload_count();
        if std::mem::replace(&mut self.unload_count, unload_count) != unload_count {
            self.loaded.clear();
        }
        let site = |bias, module| Site { module, offset: address.wrapping_sub(bias) as u64 };
        if let Some(&(_, bias, module)) = self.loaded.iter().find(|(range, ..)| range.contains(&address)) {
            return (site(bias, module), None);
        }
        let object = object_at(address, |object| {
            let (range, _) = object.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))?;
            Some((
                range,
                object.bias(),
                object.path().to_bytes().to_vec(),
                object.build_id().unwrap_or_default().to_vec(),
            ))
        });
        let Some(Some((range, bias, name, build_id))) = object else { return (site(0, ModuleId::UNKNOWN), None) };

        let path = with_own_descriptors(|| path_of(&name, &range));
        // Without a build id only the file's time can tell a later rebuild.
        let metadata = build_id.is_empty().then(|| std::fs::metadata(OsStr::from_bytes(&path)).ok()).flatten();
        let stamp = metadata.map_or((0, 0), |file| (file.len(), file.mtime()));
        let known = self
            .defined
            .iter()
            .find(|module| (&module.path, &module.build_id, module.stamp) == (&path, &build_id, stamp));
        let id = known.map_or(ModuleId(self.defined.len() as u32 + 1), |module| module.id);
        let new = known.is_none().then_some(Module { id, path, build_id, stamp });
        self.defined.extend(new.clone());
        self.loaded.push((range, bias, id));
        (site(bias, id), new.map(Definition::Module))
    }
}

/// The linker has no name for the program, and a relative one is void once the job changes directory.
fn path_of(name: &[u8], segment: &std::ops::Range<usize>) -> Vec<u8> {
    // The kernel's own library is in no file.
    if name.starts_with(b"/") || name.starts_with(b"linux-vdso") {
        return name.to_vec();
    }
    let mappings = std::fs::read_dir("/proc/self/map_files").into_iter().flatten().flatten();
    let covers_segment = |entry: &std::fs::DirEntry| {
        let name = entry.file_name();
        let (start, end) = name.to_str()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        (start?..end?).contains(&segment.start).then(|| std::fs::read_link(entry.path()).ok())?
    };
    let path = mappings.filter_map(|entry| covers_segment(&entry)).next();
    let path = path.or_else(|| {
        if name.is_empty() { std::env::current_exe() } else { std::path::absolute(OsStr::from_bytes(name)) }.ok()
    });
    path.unwrap_or_default().into_os_string().into_vec()
}
