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
        let commands = match is_set("BROWSER") {
            Some(browser) => browser_commands(&browser.to_string_lossy(), &url),
            // Other users can read a command line, but not this file.
            None if is_set("DISPLAY").or(is_set("WAYLAND_DISPLAY")).is_some() => {
                let _ = write!(forwarding, "<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={url}\">");
                vec![vec!["xdg-open".into(), forwarding.path().display().to_string()]]
            }
            None => return,
        };
        let mut failures = Vec::new();
        for (program, arguments) in commands.iter().filter_map(|words| words.split_first()) {
            match Command::new(program).args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).spawn() {
                Ok(_) => return,
                Err(error) => failures.push(format!("{program}: {error}")),
            }
        }
        say(format_args!("cannot start {}; open the address yourself", failures.join(", nor ")));
    })
}

/// `BROWSER` is a program's path, or by convention a list of commands between colons, in which `%s` stands for the address.
fn browser_commands(browser: &str, url: &str) -> Vec<Vec<String>> {
    if Path::new(browser).is_file() {
        return vec![vec![browser.into(), url.into()]];
    }
    let command = |text: &str| {
        let words = shlex::split(text).unwrap_or_else(|| vec![text.into()]);
        words.iter().map(|word| word.replace("%s", url)).chain((!text.contains("%s")).then(|| url.into())).collect()
    };
    browser.split(':').filter(|text| !text.trim().is_empty()).map(command).collect()
}
