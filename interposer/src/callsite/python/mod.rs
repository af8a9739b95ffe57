//! Python call paths, which start at the first frame that lies outside installed packages.
//!
//! Only a thread itself changes its frames, and they keep their code alive, so it reads them without the GIL.

pub mod api;
pub mod garbage;
mod interpreter;
mod lines;

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    sync::{Arc, Mutex},
};

use commtrace_format::{GARBAGE_COLLECTOR, MAX_FRAMES, ScriptOwner, ScriptTask};
use interpreter::{Frame, Interpreter, Memory};
use rustc_hash::FxBuildHasher;

use crate::sys::{HandleCache, config::config, guard::lock, hash, memory::CheckedMemory};

/// Set in a site that is a function's number above a line. No address has it.
const IS_SCRIPT: usize = 1 << 63;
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
    /// Its file tells what the thread is at.
    has_task: bool,
    site: usize,
}

/// One thread's view of its frames.
pub struct Frames {
    interpreter: &'static Interpreter,
    places: HandleCache<Place>,
    cached: usize,
    path: Vec<usize>,
}

impl Frames {
    pub fn new() -> Option<Self> {
        Some(Self {
            interpreter: Interpreter::running()?,
            places: HandleCache::default(),
            cached: 0,
            path: Vec::with_capacity(MAX_FRAMES),
        })
    }

    pub fn is_initialized(&self) -> bool {
        self.interpreter.is_initialized()
    }

    /// The calling thread's state and its path, unless it runs no script.
    #[inline(never)]
    pub fn of_this_thread(&mut self) -> Option<(usize, &[usize])> {
        let (state, frames) = self.interpreter.own_frames()?;
        let path = self.path(frames, if config().call_paths { MAX_FRAMES } else { 1 }).1;
        (!path.is_empty()).then_some((state, path))
    }

    /// A sample starts with the frame that tells what a package or the interpreter does for the script, if there is one.
    pub fn of_other_thread(&mut self, state: usize, memory: &CheckedMemory) -> Vec<usize> {
        let is_collecting = garbage::is_collected_by(state);
        let (task, path) = self.path(self.interpreter.frames(state, memory), MAX_FRAMES - 1);
        let collector = is_collecting.then(|| site_in(GARBAGE_COLLECTOR.into(), "collect".into(), 0)).flatten();
        collector.or(task).filter(|_| !path.is_empty()).into_iter().chain(path.iter().copied()).collect()
    }

    /// Where the whole program is installed, it starts at the first frame outside the innermost package. Also gives the
    /// outermost frame with a task among those that it leaves out.
    #[inline(always)]
    fn path<'a>(
        &mut self,
        frames: impl Iterator<Item = Frame<'a, impl Memory>>,
        most: usize,
    ) -> (Option<usize>, &[usize]) {
        if self.cached >= MAX_CACHED {
            self.places.clear();
            self.cached = 0;
        }
        self.path.clear();
        let (mut innermost, mut is_users, mut task) = (None, false, None);
        for frame in frames {
            let Some(identity) = frame.identity().map(|it| FxBuildHasher.hash_one(it)) else { break };
            let Place { owner, has_task, site } = self.place(identity, frame);
            task = if has_task && !is_users { Some(site) } else { task };
            match owner {
                Owner::Interpreter => {}
                Owner::User if !is_users => {
                    // It is the user's code that is compiled over and over, under names that differ in a letter.
                    let site = self.place(FxBuildHasher.hash_one((identity, frame.raw_file())), frame).site;
                    self.path.clear();
                    self.path.push(site);
                    is_users = true;
                }
                Owner::Package(name) if self.path.is_empty() && *innermost.get_or_insert(name) == name => {}
                _ if self.path.len() < most => self.path.push(site),
                _ if is_users => break,
                _ => {}
            }
        }
        (task, &self.path)
    }

    #[inline(always)]
    fn place(&mut self, key: u64, frame: Frame<impl Memory>) -> Place {
        // Without its top bit it cannot be the key of an empty entry.
        *self.places.get(key as usize >> 1, || {
            self.cached += 1;
            Some(place_of(frame).unwrap_or_default())
        })
    }
}

fn place_of(frame: Frame<impl Memory>) -> Option<Place> {
    let (file, name) = frame.file_and_function()?;
    let owner = match ScriptOwner::of(&file) {
        ScriptOwner::Interpreter | ScriptOwner::Generated => return None,
        ScriptOwner::Package(name) => Owner::Package(hash(name) as u32),
        ScriptOwner::User => Owner::User,
    };
    Some(Place { owner, has_task: ScriptTask::of(&file).is_some(), site: site_in(file, name, frame.line()?)? })
}

fn site_in(file: String, function: String, line: u32) -> Option<usize> {
    let ((by_number, numbers), function) = (&mut *lock(&FUNCTIONS), Arc::new((file, function)));
    if by_number.len() < MAX_FUNCTIONS && !numbers.contains_key(&function) {
        numbers.insert(function.clone(), by_number.len() as u32);
        by_number.push(function.clone());
    }
    Some(IS_SCRIPT | (*numbers.get(&function)? as usize) << 32 | line as usize)
}
