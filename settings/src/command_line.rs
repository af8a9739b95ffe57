//! Finding the launcher, its options and the user's program in the command that starts a job.
//!
//! Launchers have hundreds of options and no common grammar. So a word is taken for the program when it names an
//! executable and is not the value of an option that is known to take one.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// Names without a suffix such as `.openmpi`.
pub const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "oshrun", "srun"];

/// Commands that run the command that follows them.
const WRAPPERS: [&str; 10] =
    ["env", "timeout", "time", "nice", "nohup", "stdbuf", "taskset", "numactl", "unshare", "valgrind"];

/// Options, without their dashes, that take a name and a value.
const TAKE_TWO_VALUES: [&str; 8] = ["mca", "gmca", "omca", "gomca", "prtemca", "pmixmca", "env", "genv"];

/// Options whose value can be the name of an executable: `--map-by node`, `-launcher ssh`, `-J test`.
const TAKE_ONE_VALUE: [&str; 23] = [
    "wdir",
    "envlist",
    "genvlist",
    "map-by",
    "rank-by",
    "bind-to",
    "launcher",
    "launcher-exec",
    "bootstrap",
    "bootstrap-exec",
    "launch-agent",
    "H",
    "host",
    "hosts",
    "hostfile",
    "machinefile",
    "x",
    "J",
    "job-name",
    "p",
    "partition",
    "A",
    "account",
];

/// More of those, which only Slurm has or which are flags elsewhere: `-q test`, `-w node`.
const SLURM_TAKES_ONE_VALUE: &str = "C constraint comment D chdir e error epilog i input L licenses M clusters o output \
    prolog q qos reservation task-epilog task-prolog w nodelist exclude wckey";

#[derive(Debug, Default, PartialEq)]
pub struct CommandLine {
    /// The launcher's own options, without their values.
    pub options: Vec<usize>,
    /// One per part of an MPMD command.
    pub programs: Vec<usize>,
}

impl CommandLine {
    /// Each field holds positions in `words`.
    pub fn read(words: &[OsString]) -> Self {
        match words.iter().position(|word| LAUNCHERS.contains(&&*name_without_suffix(word))) {
            Some(launcher) => Self::of_launcher(words, launcher),
            None => Self { programs: Vec::from_iter(skip_wrappers(words, 0, words.len())), ..Self::default() },
        }
    }

    pub(crate) fn of_launcher(words: &[OsString], launcher: usize) -> Self {
        let mut line = Self::default();
        let is_slurm = ["srun", "sbatch"].contains(&&*name_without_suffix(&words[launcher]));
        let mut start = launcher + 1;
        for part in words[start..].split(|word| word == ":") {
            let end = start + part.len();
            let command = line.skip_options(words, start, end, is_slurm);
            line.programs.extend(skip_wrappers(words, command, end));
            start = end + 1;
        }
        line
    }

    fn skip_options(&mut self, words: &[OsString], mut at: usize, end: usize, is_slurm: bool) -> usize {
        let mut may_be_value = false;
        while at < end {
            if let Some((name, inline_value)) = option(&words[at]) {
                self.options.push(at);
                let values = match name {
                    _ if inline_value.is_some() => 0,
                    // Hydra also takes `-env NAME=value`.
                    _ if TAKE_TWO_VALUES.contains(&name) => 2 - usize::from(words.get(at + 1).is_some_and(assigns)),
                    _ if is_slurm && SLURM_TAKES_ONE_VALUE.split(' ').any(|known| known == name) => 1,
                    _ => usize::from(TAKE_ONE_VALUE.contains(&name)),
                };
                may_be_value = values == 0 && inline_value.is_none();
                at += values;
            } else if may_be_value && find_executable(&words[at]).is_none() {
                may_be_value = false;
            } else {
                break;
            }
            at += 1;
        }
        at
    }
}

fn skip_wrappers(words: &[OsString], start: usize, end: usize) -> Option<usize> {
    let is_wrapper = |at: usize| WRAPPERS.contains(&&*file_name(&words[at]));
    (start..end).find(|&at| !is_wrapper(at) && (at == start || find_executable(&words[at]).is_some()))
}

/// An option's name without its dashes, and what follows its `=`.
pub fn option(word: &OsStr) -> Option<(&str, Option<&str>)> {
    let option = word.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    Some(option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value))))
}

fn assigns(word: &OsString) -> bool {
    word.as_bytes().contains(&b'=')
}

pub(crate) fn name_without_suffix(word: &OsStr) -> String {
    file_name(word).split('.').next().unwrap_or_default().into()
}

pub fn file_name(word: &OsStr) -> String {
    Path::new(word).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Looks where a shell does.
pub fn find_command(word: &OsStr) -> Option<PathBuf> {
    let search_path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let dirs = if word.as_bytes().contains(&b'/') { OsStr::new("") } else { &search_path };
    env::split_paths(dirs).map(|dir| dir.join(word)).find(|file| is_executable(file))
}

/// Looks where launchers do: as a shell, then in the current directory.
pub fn find_executable(word: &OsStr) -> Option<PathBuf> {
    find_command(word).or_else(|| is_executable(word.as_ref()).then(|| word.into()))
}

pub fn is_executable(file: &Path) -> bool {
    // Safety: the path is NUL-terminated.
    let may_run = |path: CString| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0;
    file.is_file() && CString::new(file.as_os_str().as_bytes()).is_ok_and(may_run)
}

#[cfg(test)]
pub fn words(command: &str) -> Vec<OsString> {
    command.split(' ').map(OsString::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(command: &str) -> Vec<OsString> {
        let words = words(command);
        CommandLine::read(&words).programs.into_iter().map(|at| words[at].clone()).collect()
    }

    #[test]
    fn the_program_is_found_behind_options_and_wrappers() {
        for command in [
            "cat ls",
            "env A=1 timeout -k 5 60 cat ls",
            "timeout 60 /opt/bin/mpirun.openmpi -np 4 --mca plm_rsh_agent sh --tag-output cat ls",
            "mpiexec -launcher sh -genv A sh -env B=1 -n 2 env C=1 cat ls",
            "srun -J test -q test --ntasks=4 -N2 cat ls",
        ] {
            assert_eq!(programs(command), ["cat"], "{command}");
        }
    }

    #[test]
    fn each_part_of_an_mpmd_command_has_a_program_even_one_that_only_other_nodes_have() {
        assert_eq!(programs("mpirun -n 1 cat -n 7 : -n 2 /nowhere/app sh"), ["cat", "/nowhere/app"]);
    }

    #[test]
    fn a_command_that_stops_short_has_no_program() {
        for command in ["mpirun", "mpirun --mca a", "mpirun -n 2 :", "env"] {
            assert_eq!(programs(command), [""; 0], "{command}");
        }
    }
}
