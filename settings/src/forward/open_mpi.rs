//! Open MPI's launcher, which forwards only `OMPI_*` and what it is told to.
//!
//! `-x` would replace a node's own `LD_PRELOAD`, and cannot be used beside `mca_base_env_list`. So the daemons start with
//! the library, and their ranks inherit it.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use super::{Invocation, preload, split};
use crate::command_line::{CommandLine, option};

const LIST: &str = "mca_base_env_list";
const LIST_DELIMITER: &str = "mca_base_env_list_delimiter";

/// For versions 4 and 5: the prefix of its variable, the parameter that starts a daemon, and its default.
const AGENTS: [(&str, &str, &str); 2] =
    [("OMPI_MCA_", "orte_launch_agent", "orted"), ("PRTE_MCA_", "prte_launch_agent", "prted")];

/// What comes before a daemon's command, to add the library to the `LD_PRELOAD` of its node.
///
/// Over ssh a shell reads it, sh or csh, and makes it `env -uX LD_PRELOAD=THEIRS:OURS`. Under a batch system no shell
/// does, and it only unsets a variable that does not exist; there the environment is forwarded. Open MPI splits it at
/// spaces and version 5 cuts it off at `=`, hence the tabs and the octal codes.
fn agent_prefix(library: &Path) -> String {
    let theirs = "`printf\t'\\040LD_PRELOAD\\075';printenv\tLD_PRELOAD|tr\t'\\040\\012'\t::`";
    format!("/usr/bin/env -uX{theirs}{} ", library.display())
}

fn extend_agent(agent: &mut OsString, library: &Path) {
    if !agent.to_string_lossy().contains(&*library.to_string_lossy()) {
        *agent = [agent_prefix(library).as_ref(), &**agent].join(OsStr::new(""));
    }
}

fn extend_list(list: &mut OsString, delimiter: u8, library: &Path) {
    let mut entries = Vec::from_iter(split(list, delimiter).map(OsString::from));
    entries.iter_mut().for_each(|entry| preload::extend_assignment(entry, library));
    *list = entries.join(OsStr::new(&char::from(delimiter).to_string()));
}

fn list_delimiter(invocation: &Invocation) -> u8 {
    let typed = invocation.words.windows(2).find(|pair| pair[0] == LIST_DELIMITER).map(|pair| &*pair[1]);
    let given = typed.or(invocation.get(&format!("OMPI_MCA_{LIST_DELIMITER}")));
    given.and_then(|it| it.as_encoded_bytes().first().copied()).filter(u8::is_ascii).unwrap_or(b';')
}

pub(super) fn amend_options(invocation: &mut Invocation, library: &Path) {
    let (delimiter, words) = (list_delimiter(invocation), &mut invocation.words);
    for at in CommandLine::of_launcher(words, 0).options {
        let word = words[at].clone();
        let Some((name, None)) = option(&word) else { continue };
        match (name, &mut words[at + 1..]) {
            ("x", [assignment, ..]) => preload::extend_assignment(assignment, library),
            ("launch-agent", [agent, ..]) => extend_agent(agent, library),
            (_, [parameter, value, ..]) if name.ends_with("mca") => {
                if *parameter == LIST {
                    extend_list(value, delimiter, library);
                } else if AGENTS.iter().any(|(_, agent, _)| parameter == agent) {
                    extend_agent(value, library);
                }
            }
            _ => {}
        }
    }
}

/// `prefix` is where Open MPI is installed, if that is known.
pub fn set_variables(invocation: &mut Invocation, prefix: Option<&Path>, library: &Path) {
    // The library reads `OMPI_COMMTRACE_X` where `COMMTRACE_X` is unset.
    for (name, value) in invocation.settings() {
        invocation.set(&format!("OMPI_{name}"), value);
    }
    // A variable wins over the parameter files, so ours must carry on what they say.
    let home = invocation.get("HOME").map(PathBuf::from);
    let in_files = |parameter: &str| {
        let project = if parameter.starts_with("prte_") { "prte" } else { "openmpi" };
        let files = parameter_files(project, home.as_deref(), prefix);
        let pairs = files.iter().flat_map(|text| text.lines().rev()).filter_map(|line| line.split_once('='));
        let mut values = pairs.filter(|(name, _)| name.trim() == parameter).map(|(_, value)| value.trim());
        values.next().filter(|value| !value.is_empty()).map(OsString::from)
    };
    for (start, parameter, default) in AGENTS {
        let (variable, ours) = (format!("{start}{parameter}"), agent_prefix(library) + default);
        let users = invocation.get(&variable).filter(|agent| !agent.is_empty() && **agent != *ours);
        let mut agent = users.map(OsString::from).or_else(|| in_files(parameter)).unwrap_or(default.into());
        extend_agent(&mut agent, library);
        invocation.set(&variable, agent);
    }
    let variable = format!("OMPI_MCA_{LIST}");
    if let Some(users) = invocation.get(&variable).map(OsString::from).or_else(|| prefix.and(in_files(LIST))) {
        let mut list = users.clone();
        extend_list(&mut list, list_delimiter(invocation), library);
        if list != users {
            invocation.set(&variable, list);
        }
    }
}

/// Their texts, those that win first.
fn parameter_files(project: &str, home: Option<&Path>, prefix: Option<&Path>) -> Vec<String> {
    let own = home.map(|home| home.join(format!(".{project}/mca-params.conf")));
    let site = prefix.map(|prefix| if prefix == "/usr" { "/etc/openmpi".into() } else { prefix.join("etc") });
    let files = own.into_iter().chain(site.map(|dir| dir.join(format!("{project}-mca-params.conf"))));
    files.filter_map(|file| fs::read(file).ok()).map(|text| String::from_utf8_lossy(&text).into()).collect()
}
