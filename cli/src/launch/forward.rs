//! Getting the library and its settings to ranks on other nodes.
//!
//! The launcher may be hidden in a script, so variables do the work. The command is changed only where one of its
//! own options would drop or replace ours.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    process::Command,
};

use super::{
    command_line::{CommandLine, file_name, find_command, option},
    embedded::Library,
    recording::{Environment, PRELOAD, from_environment},
};

const OPEN_MPI_4_AGENT: &str = "OMPI_MCA_orte_launch_agent";
const OPEN_MPI_5_FORWARDED: &str = "PMIX_MCA_pmdl_ompi_include_envars";
const OPEN_MPI_LIST: &str = "OMPI_MCA_mca_base_env_list";
const SRUN_EXPORT_LISTS: [&str; 2] = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"];

pub struct Forwarding<'a> {
    pub library: &'a Library,
    pub environment: &'a Environment,
    /// Reads the user's environment.
    pub inherited: fn(&str) -> Option<OsString>,
}

impl<'a> Forwarding<'a> {
    pub fn new(library: &'a Library, environment: &'a Environment) -> Self {
        Self { library, environment, inherited: from_environment }
    }

    pub fn command(&self, words: &[OsString]) -> Command {
        let words = self.words(words);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.environment).envs(self.launcher_variables(&words));
        command
    }

    fn settings(&self) -> impl Iterator<Item = (&'static str, &OsString)> {
        self.environment.iter().map(|(&name, value)| (name, value)).filter(|&(name, _)| name != PRELOAD)
    }

    /// Hydra and srun forward everything unless told not to. Open MPI forwards only `OMPI_*`.
    fn launcher_variables(&self, words: &[OsString]) -> BTreeMap<String, OsString> {
        // The library reads `OMPI_COMMTRACE_X` where `COMMTRACE_X` is unset.
        let mut variables: BTreeMap<_, _> =
            self.settings().map(|(name, value)| (format!("OMPI_{name}"), value.clone())).collect();

        // Open MPI 4 refuses to start when both `-x` and `mca_base_env_list` are used, and a script may use either.
        // So its daemons start with the library, and their ranks inherit it.
        let agent = (self.inherited)(OPEN_MPI_4_AGENT).unwrap_or("orted".into());
        variables.insert(OPEN_MPI_4_AGENT.into(), self.preloading_agent(&agent));

        let users_list =
            (self.inherited)(OPEN_MPI_LIST).map(|list| self.extend_list(&list.to_string_lossy(), ";").into());
        variables.extend(users_list.clone().map(|list| (OPEN_MPI_LIST.into(), list)));

        // Open MPI 5 cuts a launch agent off at its first `=`, but has patterns for what to forward.
        // These win over `mca_base_env_list`, so an `LD_PRELOAD` in that list is left to the list.
        let typed_list = words.windows(2).find(|pair| pair[0] == "mca_base_env_list").map(|pair| &pair[1]);
        let list = typed_list.or(users_list.as_ref()).map(|list| list.to_string_lossy()).unwrap_or_default();
        let mut forwarded = (self.inherited)(OPEN_MPI_5_FORWARDED).unwrap_or("OMPI_*,OPAL_*".into());
        if !list.split(';').any(|entry| sets(entry, PRELOAD)) {
            forwarded.push(",LD_PRELOAD");
        }
        variables.insert(OPEN_MPI_5_FORWARDED.into(), forwarded);

        // `sbatch --export=NONE` leaves its list here for each srun in the script.
        for name in SRUN_EXPORT_LISTS {
            if let Some(list) = (self.inherited)(name) {
                variables.insert(name.into(), self.export_list(&list.to_string_lossy()).into());
            }
        }
        variables
    }

    fn preloading_agent(&self, agent: &OsStr) -> OsString {
        let mut command = OsString::from(format!("/usr/bin/env {PRELOAD}={} ", self.library.path.display()));
        command.push(agent);
        command
    }

    fn words(&self, original: &[OsString]) -> Vec<OsString> {
        let line = CommandLine::read(original);
        let mut words = original.to_vec();
        for &at in &line.assignments {
            self.extend_assignment(&mut words[at]);
        }
        let Some(launcher) = line.launcher else { return words };
        let is_srun = file_name(&original[launcher]) == "srun";

        let mut hydra_filters =
            (self.inherited)("HYDRA_ENV").is_some_and(|mode| mode == "none") && self.is_hydra(&words[launcher]);
        let mut hydra_preload = Some(self.library.path.as_os_str());
        for &at in &line.options {
            let Some((name, inline_value)) = option(&original[at]) else { continue };
            match (name, inline_value, &mut words[at..]) {
                ("export", Some(list), [word, ..]) if is_srun => {
                    *word = format!("--export={}", self.export_list(list)).into()
                }
                ("export", None, [_, list, ..]) if is_srun => *list = self.export_list(&list.to_string_lossy()).into(),
                ("env" | "genv", None, [_, variable, value, ..]) if *variable == PRELOAD => {
                    *value = self.library.added_to(value)
                }
                ("x" | "env" | "genv", None, [_, assignment, ..]) => self.extend_assignment(assignment),
                ("mca" | "gmca", None, [_, parameter, list, ..]) if *parameter == "mca_base_env_list" => {
                    *list = self.extend_list(&list.to_string_lossy(), ";").into();
                }
                ("envnone" | "genvnone", ..) => hydra_filters = true,
                ("envlist" | "genvlist", None, [_, list, ..]) => {
                    hydra_filters = true;
                    if list.to_string_lossy().split(',').any(|listed| listed == PRELOAD) {
                        hydra_preload = hydra_preload.and(Some(&self.environment[PRELOAD]));
                    }
                }
                _ => {}
            }
            if name == "genv" && original.get(at + 1).is_some_and(|next| sets(&next.to_string_lossy(), PRELOAD)) {
                hydra_preload = None;
            }
        }
        if hydra_filters {
            let variables = self.settings().map(|(name, value)| (name, &**value));
            let variables = variables.chain(hydra_preload.map(|value| (PRELOAD, value)));
            let options = variables.flat_map(|(name, value)| ["-genv".into(), name.into(), value.to_owned()]);
            words.splice(launcher + 1..launcher + 1, options);
        }
        words
    }

    fn is_hydra(&self, launcher: &OsStr) -> bool {
        let file = find_command(launcher).and_then(|file| file.canonicalize().ok());
        file.is_some_and(|file| file.ends_with("mpiexec.hydra"))
    }

    /// Adds the library to `word` if it reads `LD_PRELOAD=...`.
    fn extend_assignment(&self, word: &mut OsString) {
        if let Some(users) = word.as_bytes().strip_prefix(b"LD_PRELOAD=") {
            *word = [PRELOAD.into(), self.library.added_to(OsStr::from_bytes(users))].join(OsStr::new("="));
        }
    }

    fn extend_list(&self, list: &str, separator: &str) -> String {
        let mut entries: Vec<OsString> = list.split(separator).map(OsString::from).collect();
        entries.iter_mut().for_each(|entry| self.extend_assignment(entry));
        entries.join(OsStr::new(separator)).to_string_lossy().into_owned()
    }

    /// A value of srun's `--export` that also exports our variables, and no others.
    fn export_list(&self, users: &str) -> String {
        let users = self.extend_list(users, ",");
        let is_nothing = |entry: &&str| ["NONE", "NIL", ""].iter().any(|word| entry.eq_ignore_ascii_case(word));
        let entries: Vec<_> = users.split(',').filter(|entry| !is_nothing(entry)).collect();
        if entries.iter().any(|entry| entry.eq_ignore_ascii_case("ALL")) {
            return users;
        }
        let ours = self.settings().map(|(name, _)| (name, name.to_owned()));
        let ours = ours.chain([(PRELOAD, format!("{PRELOAD}={}", self.library.path.display()))]);
        let missing = ours.filter(|(name, _)| !entries.iter().any(|entry| sets(entry, name))).map(|(_, entry)| entry);
        entries.iter().map(|&entry| entry.to_owned()).chain(missing).collect::<Vec<_>>().join(",")
    }
}

/// Whether `entry` is `name` or `name=value`.
fn sets(entry: &str, name: &str) -> bool {
    entry.split('=').next() == Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::command_line::words;

    fn with_forwarding<T>(inherited: fn(&str) -> Option<OsString>, check: impl Fn(Forwarding) -> T) -> T {
        let library = Library { path: "/ours.so".into(), cache_refused: None };
        let environment = [("COMMTRACE_DIR", "/a,b".into()), (PRELOAD, "users.so:/ours.so".into())].into();
        check(Forwarding { library: &library, environment: &environment, inherited })
    }

    fn rewritten(command: &str) -> OsString {
        with_forwarding(|_| None, |forwarding| forwarding.words(&words(command)).join(OsStr::new(" ")))
    }

    #[test]
    fn commands_that_drop_nothing_and_the_programs_own_arguments_stay_as_typed() {
        for command in [
            "mpirun -x LD_PRELOAD -n 2 cat -x LD_PRELOAD=a.so -genvnone",
            "srun --export=ALL,A=1 cat --export=NONE",
            "cat LD_PRELOAD=a.so",
        ] {
            assert_eq!(rewritten(command), command);
        }
    }

    #[test]
    fn srun_exports_our_variables_and_no_more_of_the_users() {
        assert_eq!(rewritten("srun --export=NONE cat"), "srun --export=COMMTRACE_DIR,LD_PRELOAD=/ours.so cat");
        assert_eq!(rewritten("srun --export A,LD_PRELOAD cat"), "srun --export A,LD_PRELOAD,COMMTRACE_DIR cat");
        assert_eq!(
            rewritten("timeout 9 srun --export=LD_PRELOAD=a.so cat"),
            "timeout 9 srun --export=LD_PRELOAD=a.so:/ours.so,COMMTRACE_DIR cat"
        );
    }

    #[test]
    fn the_export_list_that_sbatch_left_is_extended() {
        let inherited = |name: &str| (name == "SLURM_EXPORT_ENV").then(|| "NONE".into());
        let variables = with_forwarding(inherited, |forwarding| forwarding.launcher_variables(&[]));
        assert_eq!(variables["SLURM_EXPORT_ENV"], "COMMTRACE_DIR,LD_PRELOAD=/ours.so");
        assert!(!variables.contains_key("SRUN_EXPORT_ENV"));
    }

    #[test]
    fn the_users_own_launch_agent_still_runs() {
        let inherited = |name: &str| (name == OPEN_MPI_4_AGENT).then(|| "nice orted".into());
        let variables = with_forwarding(inherited, |forwarding| forwarding.launcher_variables(&[]));
        assert_eq!(variables[OPEN_MPI_4_AGENT], "/usr/bin/env LD_PRELOAD=/ours.so nice orted");
    }
}
