//! `commtrace unpack`, which the CMake build uses to get the files that it installs beside the binary.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap_complete::Shell;
use commtrace_analyzer::write_export;

use crate::launch::embedded;

/// Write the library, the man pages and the shell completions under a prefix
#[derive(clap::Args)]
pub struct Args {
    prefix: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/commtrace"),
    (Shell::Zsh, "share/zsh/site-functions/_commtrace"),
    (Shell::Fish, "share/fish/vendor_completions.d/commtrace.fish"),
];

pub fn run(args: Args, command: clap::Command) -> anyhow::Result<ExitCode> {
    write_files(&args, command).with_context(|| format!("cannot write under {}", args.prefix.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_files(Args { prefix }: &Args, whole: clap::Command) -> io::Result<()> {
    let create = |name: &str| {
        let path = prefix.join(name);
        fs::create_dir_all(path.parent().unwrap_or(prefix)).map(|()| path)
    };
    // A running job may have the old one mapped.
    write_export(&create(embedded::INSTALLED)?, |file| file.write_all(embedded::LIBRARY)).map_err(io::Error::other)?;

    // Completions would offer the hidden verbs too.
    let mut command = clap::Command::new("commtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(whole.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned());
    let manual = prefix.join("share/man/man1");
    fs::create_dir_all(&manual)?;
    clap_mangen::generate_to(command.clone(), manual)?;
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "commtrace", &mut script);
        fs::write(create(name)?, script)?;
    }
    Ok(())
}
