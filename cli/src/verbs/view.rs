//! `commtrace view`, and the page that `run --open` leads to.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::Result;
use commtrace_analyzer::Trace;

use crate::{
    launch::job::say,
    text,
    view::{DEFAULT_HOST, Server},
};

/// Serve a web page with the task graphs and summaries of traces and Insight datasets
#[derive(clap::Args)]
pub struct Args {
    /// Traces, datasets, or directories that have some under them
    #[arg(value_name = "DIR", default_value = ".")]
    paths: Vec<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value = DEFAULT_HOST)]
    host: String,
    /// The port to listen on; 0 for any [default: 8080, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    Server::bind(args.paths, &args.host, args.port)?.serve(|server| {
        let _ = text::print(&format!("{}\n", server.url()));
        say(server.advice());
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Serves one trace, and shows its newest attempt in the user's browser if there is one.
pub fn open(dir: &Path) -> Result<()> {
    let attempts = Trace::open(&[dir.into()]).map_or(1, |trace| trace.attempt_count());
    let place = if attempts > 1 { format!("#attempt={attempts}") } else { String::new() };
    let mut forwarding = tempfile::Builder::new().suffix(".html").tempfile()?;
    Server::bind(vec![dir.into()], DEFAULT_HOST, None)?.serve(|server| {
        let url = format!("{}{place}", server.url());
        say(format_args!("the viewer is at {url}"));
        say(server.advice());
        let is_set = |name| env::var_os(name).filter(|value| !value.is_empty());
        let (program, address) = match is_set("BROWSER") {
            Some(browser) => (browser, url.into()),
            // Other users can read a command line, but not this file.
            None if is_set("DISPLAY").or(is_set("WAYLAND_DISPLAY")).is_some() => {
                let _ = write!(forwarding, "<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={url}\">");
                ("xdg-open".into(), forwarding.path().as_os_str().to_owned())
            }
            None => return,
        };
        if let Err(error) = Command::new(&program).arg(address).stdin(Stdio::null()).stdout(Stdio::null()).spawn() {
            say(format_args!("cannot start {}: {error}; open the address yourself", program.display()));
        }
    })
}
