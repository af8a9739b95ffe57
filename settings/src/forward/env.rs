//! `env`, wherever it stands between the user and the program.

use std::{
    ffi::{OsStr, OsString},
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::{Invocation, PRELOAD, preload};
use crate::command_line::CommandLine;

const TAKE_A_VALUE: [&str; 8] = ["-u", "--unset", "-C", "--chdir", "-S", "--split-string", "-a", "--argv0"];

struct Arguments {
    clears: bool,
    assignments: Range<usize>,
}

impl Arguments {
    /// Of the `env` at `start`.
    fn read(words: &[OsString], start: usize) -> Self {
        let (mut at, mut clears) = (start + 1, false);
        while let Some(option) = words.get(at).and_then(|word| word.to_str()).filter(|word| word.starts_with('-')) {
            clears |= ["-", "-i", "--ignore-environment"].contains(&option);
            at += 1 + usize::from(TAKE_A_VALUE.contains(&option));
        }
        let at = at.min(words.len());
        let count = words[at..].iter().take_while(|word| word.as_bytes().contains(&b'=')).count();
        Self { clears, assignments: at..at + count }
    }
}

/// A script that clears the environment for one of its commands means it.
pub(super) fn amend(invocation: &mut Invocation, library: &Path) {
    if let Arguments { clears: false, assignments } = Arguments::read(&invocation.words, 0) {
        invocation.words[assignments].iter_mut().for_each(|word| preload::extend_assignment(word, library));
    }
}

/// For the command that the user asked to trace: an `env -i` ahead of its program sets our variables again.
pub fn pass_through_clearing(invocation: &mut Invocation, library: &Path) {
    let program = CommandLine::read(&invocation.words).programs.last().copied().unwrap_or(0);
    for at in (0..program).rev() {
        let Arguments { clears, assignments } = Arguments::read(&invocation.words, at);
        if clears && Path::new(&invocation.words[at]).ends_with("env") {
            let ours = invocation.settings().into_iter().chain([(PRELOAD, library.into())]);
            let ours = ours.map(|(name, value)| [name.into(), value].join(OsStr::new("=")));
            invocation.words[assignments.clone()].iter_mut().for_each(|it| preload::extend_assignment(it, library));
            invocation.words.splice(assignments.start..assignments.start, ours);
        }
    }
}
