//! MPICH's launcher, which forwards the whole environment unless a filter says otherwise.
//!
//! A part's own filter replaces the global one, and `-env` wins over `-genv`, which wins over what is forwarded.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

use super::{Invocation, PRELOAD, preload, sets, split};
use crate::command_line::{CommandLine, option};

/// What the options say for all of an MPMD command, or for one part.
#[derive(Default)]
struct Scope {
    /// The position of its first word.
    start: usize,
    /// The names that it forwards, or `Some(None)` for all.
    filter: Option<Option<OsString>>,
    assigned: Vec<OsString>,
}

impl Scope {
    fn assigns(&self, name: &str) -> bool {
        self.assigned.iter().any(|entry| sets(entry, name))
    }
}

/// The options exist only in Hydra, so they are amended also where the launcher is a script that hides it.
pub(super) fn amend(invocation: &mut Invocation, is_hydra: bool, library: &Path) {
    let mut global = Scope::default();
    if is_hydra && invocation.get("HYDRA_ENV").is_some_and(|mode| mode != "all") {
        global.filter = Some(Some(OsString::new()));
    }
    let (settings, words) = (invocation.settings(), &mut invocation.words);
    let starts = (0..words.len()).filter(|&at| at == 0 || words[at] == ":");
    let mut parts = Vec::from_iter(starts.map(|at| Scope { start: at + 1, ..Scope::default() }));
    for at in CommandLine::of_launcher(words, 0).options {
        let word = words[at].clone();
        let (Some((name, inline_value)), Some(part)) = (option(&word), parts.iter_mut().rfind(|it| it.start <= at))
        else {
            continue;
        };
        let (scope, name) = name.strip_prefix('g').map_or((part, name), |name| (&mut global, name));
        match (name, inline_value, &mut words[at + 1..]) {
            ("env", None, [variable, rest @ ..]) => {
                match rest.first_mut().filter(|_| *variable == PRELOAD) {
                    Some(list) => preload::extend(list, library),
                    None => preload::extend_assignment(variable, library),
                }
                scope.assigned.push(variable.clone());
            }
            ("envall", ..) => scope.filter = Some(None),
            ("envnone", ..) => scope.filter = Some(Some(OsString::new())),
            ("envlist", Some(list), _) => scope.filter = Some(Some(list.into())),
            ("envlist", None, [list, ..]) => scope.filter = Some(Some(list.clone())),
            _ => {}
        }
    }

    let lacks = |part: &Scope, name| {
        let filter = part.filter.as_ref().or(global.filter.as_ref()).and_then(Option::as_ref);
        filter.is_some_and(|list| !split(list, b',').any(|listed| listed == name))
            && !part.assigns(name)
            && !global.assigns(name)
    };
    let ours = Vec::from_iter(settings.into_iter().chain([(PRELOAD, library.into())]));
    let give = |option: &str, name: &str, value: &OsStr| [option.into(), name.into(), value.to_owned()];
    let (for_all, for_some): (Vec<_>, Vec<_>) =
        ours.iter().partition(|(name, _)| parts.iter().all(|part| lacks(part, name)));
    for part in parts.iter().rev() {
        let missing = for_some.iter().filter(|(name, _)| lacks(part, name));
        words.splice(part.start..part.start, missing.flat_map(|(name, value)| give("-env", name, value)));
    }
    words.splice(1..1, for_all.iter().flat_map(|(name, value)| give("-genv", name, value)));
}
