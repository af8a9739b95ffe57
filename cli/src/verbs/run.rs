//! `commtrace run`.

use std::{
    ffi::{OsStr, OsString},
    fs, io, panic,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use commtrace_settings::variable;

use crate::launch::{
    command_line::{CommandLine, file_name, find_command},
    directory, embedded,
    empty::EmptyJob,
    forward::Forwarding,
    hang::{self, Watchdog},
    heartbeat::Heartbeat,
    job::{self, say},
    recording::{self, Settings},
};
use crate::{
    summary,
    verbs::{export::parse_time, view},
};

/// Trace a whole job, print the summary and write the timeline: commtrace run -- mpirun -np 4 ./app
#[derive(clap::Args)]
pub struct Args {
    /// The command that starts the job
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Print no summary and write no timeline
    #[arg(long)]
    no_export: bool,
    /// Then serve the trace in the viewer, until Ctrl-C
    #[arg(long)]
    open: bool,
    /// Replace the trace in the directory
    #[arg(long, conflicts_with = "append")]
    overwrite: bool,
    /// Add an attempt to the trace in the directory
    #[arg(long)]
    append: bool,
    /// Say why, when no rank has made progress for this long while some wait, such as 60s
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    hang_timeout: Option<Duration>,
    /// Then also end the job, and exit with 124
    #[arg(long, requires = "hang_timeout")]
    kill_on_hang: bool,
    #[command(flatten)]
    recording: recording::Flags,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    parse_time(text).and_then(|time| if time.is_zero() { Err("it must be longer than 0".into()) } else { Ok(time) })
}

pub fn run(args: Args) -> Result<ExitCode> {
    let words = args.command;
    let settings = args.recording.settings()?;
    refuse_recursion(&words[0])?;
    if find_command(&words[0]).is_none() {
        // Checked here so that a mistyped command neither removes a trace nor leaves a directory.
        let kind = if words[0].as_encoded_bytes().contains(&b'/') && Path::new(&words[0]).exists() {
            io::ErrorKind::PermissionDenied
        } else {
            io::ErrorKind::NotFound
        };
        return Ok(job::not_started(&words[0], &kind.into()));
    }
    let library = embedded::unpack()?;
    let dir = match settings.dir() {
        Some(dir) => claim(dir, &settings, args.overwrite, args.append)?,
        None => announce_default_dir(&words)?,
    };
    let earlier_files = directory::recorded_files(&dir);

    let environment = settings.environment(&dir, &library);
    let (heartbeat, mut watchdog) = (Heartbeat::new(&dir), None);
    let ended = job::run_to_end(&mut Forwarding::new(&library, &environment).command(&words), |pid| {
        job::survive_file_size_limit();
        heartbeat.start();
        watchdog = args.hang_timeout.map(|timeout| Watchdog::start(&dir, pid, timeout, args.kill_on_hang));
    });
    let was_hung = watchdog.is_some_and(Watchdog::finish);
    let exit_code = ended.as_ref().map_or(0, |&status| job::exit_code(status));
    heartbeat.stop(if was_hung { hang::EXIT_CODE.into() } else { exit_code }, was_hung);

    let recorded = directory::recorded_files(&dir).iter().any(|file| !earlier_files.contains(file));
    if !recorded && let Ok(&status) = ended.as_ref() {
        let job = EmptyJob { words: &words, settings: &settings, dir: &dir, library: &library, status };
        say(format_args!("the job recorded nothing: {}", job.likely_reason()));
    }
    if recorded {
        read_trace(&dir, args.no_export);
    }
    if recorded
        && args.open
        && let Err(error) = view::open(&dir)
    {
        say(format_args!("the trace is in {}, but the viewer failed: {error:#}", dir.display()));
    }
    if !recorded && settings.dir().is_none() {
        // This fails, as it should, if the job put something there.
        let _ = fs::remove_dir(&dir);
    }
    if was_hung {
        return Ok(ExitCode::from(hang::EXIT_CODE));
    }
    Ok(ended.map_or_else(|error| job::not_started(&words[0], &error), job::end_like))
}

/// Nothing that goes wrong here, a panic included, may change the job's exit code.
fn read_trace(dir: &Path, no_export: bool) {
    let read = panic::catch_unwind(|| {
        if no_export {
            summary::collect(dir);
            return Ok(());
        }
        summary::print_and_export(dir)
    });
    if let Err(error) = read.unwrap_or_else(|_| Err(anyhow!("an internal error"))) {
        say(format_args!("the trace is in {}, but its summary or timeline failed: {error:#}", dir.display()));
    }
}

/// `commtrace-mpirun` installed under the name `mpirun` would start itself without end.
fn refuse_recursion(command: &OsStr) -> Result<()> {
    let file = find_command(command).and_then(|file| file.canonicalize().ok());
    ensure!(
        !file.is_some_and(|file| file.ends_with("commtrace-mpirun")),
        "{} is commtrace-mpirun, which starts `commtrace run` itself; name the real launcher, in COMMTRACE_MPIRUN or the command",
        command.display()
    );
    Ok(())
}

fn claim(dir: PathBuf, settings: &Settings, overwrite: bool, append: bool) -> Result<PathBuf> {
    ensure!(dir.is_dir() || !dir.exists(), "{} is not a directory", dir.display());
    if overwrite {
        // Only the old trace knows what it left in this node's spool.
        summary::collect(&dir);
        directory::remove_trace(&dir)?;
    }
    ensure!(
        append || !directory::holds_another_job(&dir, settings.text(variable::JOB_ID)),
        "{} already holds a trace; add --overwrite to replace it, or --append to add an attempt",
        dir.display()
    );
    // The job starts even if this fails: its nodes may be able to write there, and each process warns if it cannot.
    let _ = fs::create_dir_all(&dir);
    Ok(dir)
}

fn announce_default_dir(words: &[OsString]) -> Result<PathBuf> {
    let program = CommandLine::read(words).programs.first().copied().unwrap_or(0);
    let dir = directory::create_default(&file_name(&words[program]))?;
    say(format_args!("recording to {}", file_name(dir.as_ref())));
    Ok(dir)
}
