//! Getting the library and its settings through a launcher, so that each rank has the libraries that it would have
//! had untraced, and ours.
//!
//! A command is changed only where it would drop one of them. A second amendment changes nothing more.

pub mod env;
mod hydra;
pub mod open_mpi;
pub mod preload;
mod slurm;

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, process::parent_id},
    path::Path,
};

use crate::{
    command_line::{LAUNCHERS, file_name, name_without_suffix},
    variable,
};

pub const PRELOAD: &str = "LD_PRELOAD";

/// Their ranks start from the daemon's own environment, to which the launcher adds what it forwards.
const DAEMONS: [&str; 4] = ["hydra_pmi_proxy", "pmi_proxy", "orted", "prted"];

/// A command with its environment.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Invocation {
    /// With this process's environment.
    pub fn here(words: Vec<OsString>) -> Self {
        Self { words, variables: std::env::vars_os().collect() }
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn set(&mut self, name: &str, value: OsString) {
        match self.variables.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => self.variables.push((name.into(), value)),
        }
    }

    fn settings(&self) -> Vec<(&'static str, OsString)> {
        variable::ALL
            .into_iter()
            .chain(variable::WITHOUT_FLAG)
            .filter_map(|name| Some((name, self.get(name)?.into())))
            .collect()
    }

    /// Whether it would have had an `LD_PRELOAD` untraced.
    fn has_own_preload(&self, library: &Path) -> bool {
        self.get(PRELOAD).is_some_and(|list| list != library)
    }
}

/// A process whose command or environment may need amending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Env,
    Srun,
    Sbatch,
    /// Open MPI's or Hydra's, which go by the same names.
    Mpirun,
    /// It may have got our library in place of those that its node preloads.
    Rank,
}

impl Role {
    /// Of this process, which was started from `file`. Every process asks, so no system call is made.
    pub fn of(file: &Path) -> Option<Self> {
        let is_rank = || ["HYDI_CONTROL_FD", "PMI_RANK", "PMIX_RANK"].iter().any(|it| std::env::var_os(it).is_some());
        match &*name_without_suffix(file.as_ref()) {
            _ if file.ends_with("env") => Some(Self::Env),
            "srun" => Some(Self::Srun),
            "sbatch" => Some(Self::Sbatch),
            name if LAUNCHERS.contains(&name) => Some(Self::Mpirun),
            _ => is_rank().then_some(Self::Rank),
        }
    }

    /// `None` if it is right as it is, or if `library` was not preloaded into it.
    pub fn amend(self, original: Invocation, file: &Path, library: &Path) -> Option<Invocation> {
        let once = |mut invocation: Invocation| {
            if !invocation.words.is_empty() && invocation.get(PRELOAD).is_some_and(|it| preload::has(it, library)) {
                self.apply(&mut invocation, file, library);
            }
            invocation
        };
        preload::unsafe_character(library).is_none().then_some(())?;
        let amended = once(original.clone());
        // The amended command comes here in its turn, and must then get through.
        (amended != original && once(amended.clone()) == amended).then_some(amended)
    }

    fn apply(self, invocation: &mut Invocation, file: &Path, library: &Path) {
        if !invocation.has_own_preload(library)
            && let Some(list) = preload_of_daemon().filter(|list| preload::has_others(list))
        {
            invocation.set(PRELOAD, preload::ending_in(library, Some(&list)));
        }
        match self {
            Self::Env => env::amend(invocation, library),
            Self::Srun => slurm::amend_srun(invocation, library),
            Self::Sbatch => slurm::amend_sbatch(invocation, library),
            Self::Mpirun => {
                let file = file.canonicalize().unwrap_or_default();
                let is_hydra = file.ends_with("mpiexec.hydra");
                hydra::amend(invocation, is_hydra, library);
                if !is_hydra {
                    open_mpi::amend_options(invocation, library);
                    open_mpi::set_variables(invocation, file.ancestors().nth(2), library);
                }
            }
            Self::Rank => {}
        }
    }
}

/// Whether the job that this `sbatch` submits gets the caller's variables.
pub fn sbatch_forwards(words: &[OsString]) -> bool {
    slurm::sbatch_forwards(Invocation::here(words.into()))
}

/// What this process would have inherited, had its launcher forwarded no `LD_PRELOAD`.
fn preload_of_daemon() -> Option<OsString> {
    let parent = Path::new("/proc").join(parent_id().to_string());
    DAEMONS.contains(&&*file_name(fs::read_link(parent.join("exe")).ok()?.as_ref())).then_some(())?;
    let variables = fs::read(parent.join("environ")).ok()?;
    variables.split(|&byte| byte == 0).find_map(|it| preload::assigned(OsStr::from_bytes(it))).map(OsString::from)
}

fn split(list: &OsStr, separator: u8) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(move |&byte| byte == separator).map(OsStr::from_bytes)
}

/// Whether `entry` is `name` or `name=value`.
fn sets(entry: &OsStr, name: &str) -> bool {
    split(entry, b'=').next().is_some_and(|found| found == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command_line::words;

    /// The command that runs in place of `command`, whose first word is its `LD_PRELOAD`.
    fn amended(command: &str) -> OsString {
        let mut words = words(command);
        let variables = vec![("COMMTRACE_DIR".into(), "/a,b".into()), (PRELOAD.into(), words.remove(0))];
        let (original, file) = (Invocation { words: words.clone(), variables }, Path::new(&words[0]));
        let new = Role::of(file).unwrap().amend(original.clone(), file, "/libcommtrace.so".as_ref());
        let new = new.unwrap_or(original);
        [&[new.get(PRELOAD).unwrap_or("-".as_ref()).into()], &new.words[..]].concat().join(OsStr::new(" "))
    }

    #[test]
    fn commands_that_drop_nothing_and_the_programs_own_arguments_are_unchanged() {
        for command in [
            "/libcommtrace.so mpirun -x LD_PRELOAD -n 2 cat -x LD_PRELOAD=a.so -genvnone",
            "/libcommtrace.so srun --export=ALL,A=1 cat --export=NONE",
            "/libcommtrace.so sbatch --export=NONE cat",
            "/libcommtrace.so env A=1 cat LD_PRELOAD=a.so",
            "/libcommtrace.so env LD_PRELOAD=/libcommtrace.so:a.so cat",
            "/libcommtrace.so env -i LD_PRELOAD=a.so cat",
            "/libcommtrace.so srun --export",
            "/libcommtrace.so mpirun -genv",
            "linked-to-us.so srun --export=NONE cat",
        ] {
            assert_eq!(amended(command), command);
        }
    }

    #[test]
    fn srun_exports_our_variables_and_no_more_of_the_users() {
        for (typed, expected) in [
            ("--export=NONE,A", "--export=COMMTRACE_DIR,LD_PRELOAD=/libcommtrace.so"),
            ("--export A,LD_PRELOAD", "--export A,LD_PRELOAD,COMMTRACE_DIR"),
            ("--exp=A='1,ALL,2'", "--exp=A='1,ALL,2',COMMTRACE_DIR,LD_PRELOAD=/libcommtrace.so"),
            ("--export='LD_PRELOAD=a.so'", "--export='LD_PRELOAD=a.so:/libcommtrace.so',COMMTRACE_DIR"),
        ] {
            let command = |options| format!("own.so:/libcommtrace.so srun {options} cat");
            assert_eq!(amended(&command(typed)), *command(expected));
        }
    }
}
