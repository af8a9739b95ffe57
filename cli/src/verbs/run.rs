//! `commtrace run`.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs, io, panic,
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use commtrace_analyzer::{LauncherExit, unix_now};
use commtrace_settings::{
    command_line::{CommandLine, file_name, find_command},
    forward::{Invocation, env, open_mpi, sbatch_forwards},
    variable,
};

use crate::{
    launch::{
        directory, embedded,
        empty::EmptyJob,
        hang::{self, Watchdog},
        job::{self, say},
        overwrite::{self, Overwrite},
        recording::{self, Environment, Settings},
        task::Task,
    },
    summary,
    time::parse_time,
    verbs::view,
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
    /// Replace the trace in the directory, once the job has recorded a new one
    #[arg(long, conflicts_with = "append")]
    overwrite: bool,
    /// Add an attempt to the trace in the directory
    #[arg(long)]
    append: bool,
    /// Say why, when no rank has made progress for this long while some wait, such as 60s or 00:10:00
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
        // Checked here so that a mistyped command leaves no directory.
        let kind = if words[0].as_encoded_bytes().contains(&b'/') && Path::new(&words[0]).exists() {
            io::ErrorKind::PermissionDenied
        } else {
            io::ErrorKind::NotFound
        };
        return Ok(job::not_started(&words[0], &kind.into()));
    }
    let library = embedded::unpack()?;
    let task = Task::here();
    // Of the copies that a launcher has started, one speaks for all.
    let speaks = task.as_ref().is_none_or(|task| task.rank == 0);
    let dir = match settings.dir() {
        Some(dir) => claim(dir, &settings, task.as_ref(), args.overwrite || args.append)?,
        None => default_dir(&words, task.as_ref())?,
    };
    if speaks && settings.dir().is_none() {
        say(format_args!("recording to {}", file_name(dir.as_ref())));
    }
    let mut overwrite = args.overwrite.then(|| Overwrite::begin(&dir, settings.text(variable::JOB_ID)));
    let earlier_files = HashSet::<PathBuf>::from_iter(directory::recorded_files(&dir));
    let is_new = |file: &Path| !earlier_files.contains(file);

    let environment = settings.environment(&dir, &library);
    let (since, mut watchdog) = (unix_now(), None);
    let ended = job::run_to_end(&mut job_command(&words, &environment, &library.path), |pid| {
        job::survive_file_size_limit();
        overwrite.iter_mut().for_each(Overwrite::watch);
        watchdog = args.hang_timeout.map(|timeout| Watchdog::start(&dir, pid, timeout, args.kill_on_hang));
    });
    let was_hung = watchdog.is_some_and(Watchdog::finish);
    let was_interrupted = ended.as_ref().is_ok_and(|it| it.was_interrupted);
    let ended = ended.map(|it| it.status);
    let exit_code = ended.as_ref().map_or(0, |&status| job::exit_code(status));
    let recorded = directory::recorded_files(&dir).iter().any(|file| is_new(file));
    let exit_code = if was_hung { hang::EXIT_CODE.into() } else { exit_code };
    // How a job ended that recorded nothing would be taken for news of the trace that is there.
    if recorded && (exit_code != 0 || was_interrupted) {
        let (until, exit_code) = (unix_now(), Some(exit_code));
        let exit = LauncherExit { since, until, exit_code, was_hung, was_interrupted, ..LauncherExit::default() };
        directory::note_launcher_exit(&dir, &exit);
    }
    overwrite.into_iter().for_each(Overwrite::finish);

    let submission = ended.as_ref().is_ok_and(ExitStatus::success).then(|| submission(&words)).flatten();
    if submission == Some(true) {
        let old = if args.overwrite && !earlier_files.is_empty() { ", beside the old trace" } else { "" };
        let dir = dir.display();
        say(format_args!(
            "the job is submitted, and will record to {dir}{old}; `commtrace report` reads it once it runs"
        ));
    } else if submission.is_some() {
        say(
            "the job is submitted without this environment, so it is not traced; put `commtrace run` inside its script",
        );
    } else if speaks
        && !recorded
        && let Ok(&status) = ended.as_ref()
    {
        let job = EmptyJob { words: &words, settings: &settings, dir: &dir, library: &library, status };
        say(format_args!("the job recorded nothing: {}", job.likely_reason()));
        if args.overwrite && !earlier_files.is_empty() {
            say(format_args!("the trace in {} is still the old one", dir.display()));
        }
    }
    let is_read = recorded && submission.is_none();
    // The other tasks of a job that has ended well are about to end too.
    if is_read && task.is_some() && speaks && exit_code == 0 && !args.no_export {
        summary::wait_for_other_tasks(&dir, &is_new);
    }
    // A task that does not speak may have a spool to collect, if its own process did not end well.
    if is_read && (speaks || exit_code != 0) {
        read_trace(&dir, args.no_export || !speaks, &is_new);
    }
    if is_read
        && speaks
        && args.open
        && let Err(error) = view::open(&dir)
    {
        say(format_args!("the trace is in {}, but the viewer failed: {error:#}", dir.display()));
    }
    if !recorded && settings.dir().is_none() && submission != Some(true) && task.is_none() {
        // This fails, as it should, if the job put something there.
        let _ = fs::remove_dir(&dir);
    }
    if was_hung {
        return Ok(ExitCode::from(hang::EXIT_CODE));
    }
    Ok(ended.map_or_else(|error| job::not_started(&words[0], &error), job::end_like))
}

/// The library amends a launcher's own options, in the launcher's process.
fn job_command(words: &[OsString], environment: &Environment, library: &Path) -> Command {
    let mut job = Invocation::here(words.into());
    environment.iter().for_each(|(name, value)| job.set(name, value.clone()));
    // For an Open MPI whose launcher has another name, or that starts its daemons without one.
    open_mpi::set_variables(&mut job, None, library);
    env::pass_through_clearing(&mut job, library);
    let mut command = Command::new(&job.words[0]);
    command.args(&job.words[1..]).envs(job.variables);
    command
}

/// Nothing that goes wrong here, a panic included, may change the job's exit code.
fn read_trace(dir: &Path, no_export: bool, is_new: &(impl Fn(&Path) -> bool + panic::RefUnwindSafe)) {
    let read = panic::catch_unwind(|| {
        if no_export {
            summary::collect(dir);
            return Ok(());
        }
        summary::print_and_export(dir, is_new)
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

fn claim(dir: PathBuf, settings: &Settings, task: Option<&Task>, may_hold_trace: bool) -> Result<PathBuf> {
    ensure!(dir.is_dir() || !dir.exists(), "{} is not a directory", dir.display());
    overwrite::finish_abandoned(&dir);
    ensure!(
        may_hold_trace || !directory::holds_another_job(&dir, settings.text(variable::JOB_ID), task),
        "{} already holds a trace; add --overwrite to replace it, or --append to add an attempt",
        dir.display()
    );
    // The job starts even if this fails: its nodes may be able to write there, and each process warns if it cannot.
    let _ = fs::create_dir_all(&dir);
    Ok(dir)
}

fn default_dir(words: &[OsString], task: Option<&Task>) -> Result<PathBuf> {
    let program = file_name(&words[CommandLine::read(words).programs.first().copied().unwrap_or(0)]);
    task.map_or_else(|| directory::create_default(&program), |task| directory::default_of_task(&program, task))
}

/// For an `sbatch` that returns before its job runs: whether that job is traced.
fn submission(words: &[OsString]) -> Option<bool> {
    let sbatch =
        &words[*CommandLine::read(words).programs.first().filter(|&&at| file_name(&words[at]) == "sbatch")?..];
    (!sbatch.iter().any(|word| ["--wait", "-W", "--test-only"].iter().any(|it| word == it)))
        .then(|| sbatch_forwards(sbatch))
}
