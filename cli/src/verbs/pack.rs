//! `commtrace pack`.

use std::{path::PathBuf, process::ExitCode};

use commtrace_analyzer::units::bytes;

use crate::{input::Paths, progress::with_bar};

/// Make one compressed file of a trace, source lines included, that every verb reads
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,
    /// The file to write [default: the first directory's name plus .ctpack, in the current directory]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let paths = args.paths.resolve()?;
    let output = args.output.unwrap_or_else(|| {
        let mut name = paths[0].canonicalize().unwrap_or_default().file_name().unwrap_or("trace".as_ref()).to_owned();
        name.push(".ctpack");
        name.into()
    });
    for note in with_bar("packing", |progress| commtrace_analyzer::pack(&paths, &output, progress))? {
        eprintln!("commtrace: {note}");
    }
    eprintln!("commtrace: wrote {} ({})", output.display(), bytes(std::fs::metadata(&output)?.len()));
    Ok(ExitCode::SUCCESS)
}
