//! The trace that a reading verb is pointed at.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use commtrace_analyzer::{Dataset, Job, Selector, Team, Trace, newest_under, report::Attempt};
use commtrace_settings::parse_switch;

use crate::{progress::with_bar, site::summaries};

const INDEX_VARIABLE: &str = "COMMTRACE_INDEX";

#[derive(clap::Args)]
pub struct Paths {
    /// Trace directories of one job, or a packed trace [default: the newest trace under this directory]
    #[arg(value_name = "DIR")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub paths: Paths,
    #[command(flatten)]
    choice: Choice,
}

#[derive(Default, clap::Args)]
pub struct Choice {
    /// Which attempt to read, counted from 1 [default: the last that failed, or else the last; for status, the last]
    #[arg(long, value_name = "N")]
    attempt: Option<usize>,
    /// Only an attempt of this job, array task or step, such as 1234, 1234_7, 1234.2 or .2, or of a job with this name
    #[arg(long, value_name = "JOB")]
    job: Option<String>,
    /// Only an attempt that ran this program
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// Only an attempt after so many requeues
    #[arg(long, value_name = "N")]
    restart: Option<u32>,
}

impl Choice {
    /// `None` unless the user has given more than a number.
    fn selector(&self) -> Option<Selector> {
        let [job, program] = [&self.job, &self.program].map(|text| text.as_ref().map(|it| it.trim().into()));
        let selector = Selector { number: None, job, program, restarts: self.restart };
        (selector != Selector::default()).then_some(Selector { number: self.attempt, ..selector })
    }

    /// For `status`, which reads the last of those that fit.
    pub fn newest(&self, paths: &[PathBuf]) -> anyhow::Result<Option<usize>> {
        let Some(selector) = self.selector() else { return Ok(self.attempt) };
        Ok(selector.choose(&Trace::open(paths)?.attempts())?.last().map(|it| it.number))
    }
}

impl Paths {
    pub fn resolve(self) -> anyhow::Result<Vec<PathBuf>> {
        if let [dir] = &self.paths[..]
            && let Some(verdict) = summaries::verdict_of_removed(dir)
        {
            anyhow::bail!("only a summary is kept of {}: {}", dir.display(), crate::text::printable(&verdict));
        }
        if !self.paths.is_empty() {
            return Ok(self.paths);
        }
        let newest = newest_under(Path::new("."))
            .context("there is no trace under this directory; name one, or record one with `commtrace run`")?;
        eprintln!("commtrace: reading {}", newest.display());
        Ok(vec![newest])
    }
}

impl Input {
    pub fn at(path: PathBuf) -> Self {
        Self { paths: Paths { paths: vec![path] }, choice: Choice::default() }
    }

    /// The one path that was given, if it is an Insight dataset.
    pub fn dataset(&self) -> Option<&Path> {
        let [path] = &self.paths.paths[..] else { return None };
        Some(&**path).filter(|path| Dataset::is_at(path))
    }

    /// Settles on the newest trace if none was named, and gives its paths.
    pub fn resolve(&mut self) -> anyhow::Result<Vec<PathBuf>> {
        self.paths.paths = Paths { paths: std::mem::take(&mut self.paths.paths) }.resolve()?;
        Ok(self.paths.paths.clone())
    }

    pub fn load(self) -> anyhow::Result<Job> {
        self.load_in(Team::default())
    }

    pub fn load_newest(self) -> anyhow::Result<Job> {
        let trace = self.open(Team::default())?;
        let newest = trace.attempt_count().max(1);
        load(trace, Some(newest))
    }

    pub fn load_in(self, team: Team) -> anyhow::Result<Job> {
        let (number, selector, trace) = (self.choice.attempt, self.choice.selector(), self.open(team)?);
        let number = match selector {
            Some(selector) => Attempt::usual(selector.choose(&trace.attempts())?.into_iter()).map(|it| it.number),
            None => number,
        };
        load(trace, number)
    }

    fn open(self, team: Team) -> anyhow::Result<Trace> {
        if let Some(dir) = self.dataset() {
            anyhow::bail!("{} is an Insight dataset, and this needs a trace", dir.display());
        }
        Ok(Trace::open_in(team, &self.paths.resolve()?)?)
    }
}

/// The trace with its index, unless the user has switched that off.
pub fn with_index(mut trace: Trace) -> anyhow::Result<Trace> {
    let setting = std::env::var(INDEX_VARIABLE).ok().filter(|it| !it.is_empty());
    trace.uses_index =
        setting.map_or(Ok(true), |it| parse_switch(&it)).map_err(|why| anyhow!("{INDEX_VARIABLE}: {why}"))?;
    Ok(trace)
}

pub fn load(trace: Trace, attempt: Option<usize>) -> anyhow::Result<Job> {
    let trace = with_index(trace)?;
    Ok(with_bar("aligning clocks", |progress| Job::load(trace, attempt, progress))?)
}
