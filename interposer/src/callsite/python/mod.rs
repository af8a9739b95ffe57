//! Python call sites: the first frame of the calling thread that lies outside installed packages.
//!
//! Only that thread changes its frames, and they keep their code alive, so they are read without the GIL.

mod interpreter;

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    sync::{Arc, Mutex},
};

use interpreter::{Frame, Interpreter};
use rustc_hash::FxBuildHasher;

use crate::sys::{HandleCache, guard::lock, hash};

/// Set in a site that is a function's number above a line. No address has it.
const IS_SCRIPT: usize = 1 << 63;
const MAX_FRAMES: usize = 256;
/// A program that compiles code without end must not fill the memory.
const MAX_CACHED: usize = 1 << 16;
const MAX_FUNCTIONS: usize = 1 << 16;

/// A file, and a function in it.
type Function = Arc<(String, String)>;

static FUNCTIONS: Mutex<(Vec<Function>, BTreeMap<Function, u32>)> = Mutex::new((Vec::new(), BTreeMap::new()));

/// The function's number and the line, if the site is a script's.
pub(super) fn unpack_site(site: usize) -> Option<(u32, u32)> {
    (site & IS_SCRIPT != 0).then_some((((site & !IS_SCRIPT) >> 32) as u32, site as u32))
}

pub(super) fn function(number: u32) -> Option<(String, String)> {
    lock(&FUNCTIONS).0.get(number as usize).map(|function| (**function).clone())
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Owner {
    #[default]
    Interpreter,
    /// By a hash of its name.
    Package(u32),
    User,
}

#[derive(Clone, Copy, Default)]
struct Place {
    owner: Owner,
    site: usize,
}

/// One thread's view of its frames.
pub struct Frames {
    interpreter: &'static Interpreter,
    places: HandleCache<Place>,
    cached: usize,
}

impl Frames {
    pub fn new() -> Option<Self> {
        Some(Self { interpreter: Interpreter::running()?, places: HandleCache::default(), cached: 0 })
    }

    pub fn is_initialized(&self) -> bool {
        self.interpreter.is_initialized()
    }

    /// Where the whole program is installed, it is the first frame outside the package that made the call.
    #[inline(never)]
    pub fn site(&mut self) -> Option<usize> {
        if self.cached >= MAX_CACHED {
            self.places.clear();
            self.cached = 0;
        }
        let (mut innermost, mut in_another_package) = (None, None);
        for frame in self.interpreter.frames().take(MAX_FRAMES) {
            let identity = FxBuildHasher.hash_one(frame.identity());
            let Place { owner, site } = self.place(identity, frame);
            match owner {
                // It is the user's code that is compiled over and over, under names that differ in a letter.
                Owner::User => {
                    return Some(self.place(FxBuildHasher.hash_one((identity, frame.raw_file())), frame).site);
                }
                Owner::Package(name) if *innermost.get_or_insert(name) != name => {
                    in_another_package.get_or_insert(site);
                }
                _ => {}
            }
        }
        in_another_package
    }

    #[inline(always)]
    fn place(&mut self, key: u64, frame: Frame) -> Place {
        // Without its top bit it cannot be the key of an empty entry.
        *self.places.get(key as usize >> 1, || {
            self.cached += 1;
            Some(place_of(frame).unwrap_or_default())
        })
    }
}

fn place_of(frame: Frame) -> Option<Place> {
    let (file, name) = frame.file_and_function()?;
    let owner = Some(owner_of(&file)).filter(|&owner| owner != Owner::Interpreter)?;
    let ((by_number, numbers), function) = (&mut *lock(&FUNCTIONS), Arc::new((file, name)));
    if by_number.len() < MAX_FUNCTIONS && !numbers.contains_key(&function) {
        numbers.insert(function.clone(), by_number.len() as u32);
        by_number.push(function.clone());
    }
    Some(Place { owner, site: IS_SCRIPT | (*numbers.get(&function)? as usize) << 32 | frame.line() as usize })
}

/// Whether the file is neither the interpreter's nor an installed package's.
pub fn is_users_file(file: &str) -> bool {
    owner_of(file) == Owner::User
}

fn owner_of(file: &str) -> Owner {
    let is_standard = |pair: &[&str]| {
        let minor = pair[1].strip_prefix("python3.");
        ["lib", "lib64"].contains(&pair[0]) && minor.is_some_and(|minor| minor.parse::<u8>().is_ok())
    };
    let parts: Vec<_> = file.split('/').collect();
    match parts.windows(2).rfind(|pair| ["site-packages", "dist-packages"].contains(&pair[0])) {
        Some(pair) => Owner::Package(hash(pair[1]) as u32),
        None if file.starts_with("<frozen ") || parts.windows(2).any(is_standard) => Owner::Interpreter,
        None => Owner::User,
    }
}
