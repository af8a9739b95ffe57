//! The routes that the page gets its data from.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow, bail};
use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use commtrace_analyzer::{
    Answers, Dataset, Job, PerfettoOptions, Trace, Window,
    page::{About, Drawing, Excerpt, Finding, Measure, Summary, TimeIndex, View, check_window, is_live},
    predict::Prediction,
    write_perfetto,
};
use commtrace_settings::RankSet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::{
    cache::Cache,
    catalogue::{Catalogue, Version},
};
use crate::{
    input::with_index,
    time::parse_time,
    verbs::export::{DEFAULT_MAX_SLICES, describe_merging, parse_layer},
};

enum Subject {
    Trace(Box<Job>),
    Dataset(Arc<Dataset>),
}

/// A version of an entry, and one of its attempts.
type Key = (Version, Option<usize>);

/// What the page should tell the user about a download.
const NOTE_HEADER: &str = "commtrace-note";

struct Shelf {
    started: Instant,
    catalogue: Catalogue,
    subjects: Cache<Key, Subject>,
    summaries: Cache<Key, Summary>,
    findings: Cache<Key, Vec<Finding>>,
    drawings: Cache<(Key, Choice), Drawing>,
    times: Cache<Key, TimeIndex>,
    predictions: Cache<Key, Prediction>,
}

/// As the user typed them.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Choice {
    ranks: Option<String>,
    from: Option<String>,
    to: Option<String>,
    layer: Option<String>,
    unfolded: Option<String>,
    /// The start of a loop in the folded graph, and which of its iterations is shown alone.
    #[serde(rename = "loop")]
    loop_start: Option<u32>,
    iteration: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    name: String,
    attempt: Option<usize>,
    /// That of the graph which the page shows, whose trace may have grown since.
    stamp: Option<u64>,
    node: u32,
    /// The rest is of the time view.
    first_rank: u32,
    last_rank: Option<u32>,
    by_steps: bool,
    measure: Measure,
    columns: usize,
}

struct Request {
    shelf: Arc<Shelf>,
    target: Target,
    choice: Choice,
    key: Key,
}

pub fn routes(catalogue: Catalogue) -> Router {
    let shelf = Shelf {
        started: Instant::now(),
        catalogue,
        subjects: Cache::new(2),
        summaries: Cache::new(64),
        findings: Cache::new(64),
        drawings: Cache::new(3),
        times: Cache::new(2),
        predictions: Cache::new(64),
    };
    let list = |State(shelf): State<Arc<Shelf>>| {
        in_background(move || {
            Ok(Json(json!({"names": shelf.catalogue.names(), "searched": shelf.catalogue.searched()})).into_response())
        })
    };
    let jobs =
        |State(shelf): State<Arc<Shelf>>| in_background(move || Ok(Json(shelf.catalogue.jobs()?).into_response()));
    Router::new()
        .route("/list", get(list))
        .route("/jobs", get(jobs))
        .route("/about", of_entry(Request::about))
        .route("/findings", of_entry(Request::findings))
        .route("/summary", of_entry(|request| Ok(Json(&*request.summary()?).into_response())))
        .route("/window", of_entry(Request::window))
        .route("/time", of_entry(Request::time))
        .route("/prediction", of_entry(Request::prediction))
        .route("/graph", of_entry(Request::graph))
        .route("/node", of_entry(Request::node))
        .route("/path", of_entry(Request::path))
        .route("/perfetto", of_entry(Request::perfetto))
        .with_state(Arc::new(shelf))
}

async fn in_background(work: impl FnOnce() -> Result<Response> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(work).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
        Err(_) => {
            (StatusCode::INTERNAL_SERVER_ERROR, "an internal error; the server's terminal has more").into_response()
        }
    }
}

fn of_entry(answer: fn(&Request) -> Result<Response>) -> MethodRouter<Arc<Shelf>> {
    get(move |State(shelf): State<Arc<Shelf>>, Query(target): Query<Target>, Query(choice): Query<Choice>| {
        in_background(move || {
            let Some(version) = shelf.catalogue.find(&target.name).transpose()? else {
                return Ok((StatusCode::NOT_FOUND, "there is no trace or dataset of that name under the given paths")
                    .into_response());
            };
            answer(&Request { key: (version, target.attempt), shelf, target, choice }.of_this_moment()?)
        })
    })
}

impl Choice {
    fn ranks(&self) -> Result<impl Fn(u32) -> bool> {
        let ranks: Option<RankSet> =
            self.ranks.as_deref().map(str::parse).transpose().map_err(|error| anyhow!("{error}"))?;
        Ok(move |rank| ranks.as_ref().is_none_or(|ranks| ranks.contains(rank)))
    }

    fn window(&self) -> Result<Window> {
        let [from, to] =
            [&self.from, &self.to].map(|time| time.as_deref().map(parse_time).transpose().map_err(anyhow::Error::msg));
        Ok(Window::Between(from?, to?))
    }
}

impl Subject {
    fn job(&self) -> Result<&Job> {
        let Self::Trace(job) = self else { bail!("this needs a trace, and an Insight dataset has only a graph") };
        Ok(job)
    }
}

impl Request {
    /// A running job writes to mapped buffers, which changes no file's time. So what is read of it holds for a second only.
    fn of_this_moment(mut self) -> Result<Self> {
        if self.subject()?.job().is_ok_and(is_live) {
            self.key.0.stamp = self.key.0.stamp.wrapping_add(1 + self.shelf.started.elapsed().as_secs());
        }
        Ok(self)
    }

    fn subject(&self) -> Result<Arc<Subject>> {
        let (Version { paths, .. }, attempt) = &self.key;
        self.shelf.subjects.get_or_make(self.key.clone(), || {
            Ok(match &paths[..] {
                [dir] if Dataset::is_at(dir) => Subject::Dataset(Arc::new(Dataset::read(dir)?)),
                _ => Subject::Trace(Job::load(with_index(Trace::open(paths)?)?, *attempt, &|_, _| {})?.into()),
            })
        })
    }

    fn summary(&self) -> Result<Arc<Summary>> {
        self.shelf.summaries.get_or_make(self.key.clone(), || Ok(Summary::of(self.subject()?.job()?, &|_, _| {})))
    }

    fn about(&self) -> Result<Response> {
        Ok(Json(match &*self.subject()? {
            Subject::Trace(job) => About::of_job(job),
            Subject::Dataset(dataset) => About::of_dataset(dataset),
        })
        .into_response())
    }

    fn findings(&self) -> Result<Response> {
        let findings = self.shelf.findings.get_or_make(self.key.clone(), || {
            anyhow::Ok(match &*self.subject()? {
                Subject::Trace(job) => self.summary()?.all_findings(job, &|_, _| {}),
                Subject::Dataset(dataset) => Finding::of_dataset(dataset),
            })
        })?;
        Ok(Json(&*findings).into_response())
    }

    fn window(&self) -> Result<Response> {
        check_window(self.subject()?.job()?, self.choice.window()?)?;
        Ok(Json(true).into_response())
    }

    fn time(&self) -> Result<Response> {
        let (subject, Target { first_rank, last_rank, by_steps, measure, columns, .. }) =
            (self.subject()?, &self.target);
        let index = self
            .shelf
            .times
            .get_or_make(self.key.clone(), || anyhow::Ok(TimeIndex::of(subject.job()?, &|_, _| {})?))?;
        let (window, ranks) = (self.choice.window()?, *first_rank..last_rank.unwrap_or(u32::MAX).saturating_add(1));
        let view = View { window, ranks, is_by_steps: *by_steps, measure: *measure, columns: *columns };
        Ok(Json(index.frame(subject.job()?, &view)?).into_response())
    }

    fn prediction(&self) -> Result<Response> {
        let predict = || anyhow::Ok(Prediction::of(self.subject()?.job()?, &|_, _| {})?);
        Ok(Json(&*self.shelf.predictions.get_or_make(self.key.clone(), predict)?).into_response())
    }

    fn drawing(&self) -> Result<Arc<Drawing>> {
        self.drawing_of(&self.choice)
    }

    fn drawing_of(&self, choice: &Choice) -> Result<Arc<Drawing>> {
        let mut key = self.key.clone();
        key.0.stamp = self.target.stamp.unwrap_or(key.0.stamp);
        let is_current = key == self.key;
        self.shelf.drawings.get_or_make((key, choice.clone()), || match &*self.subject()? {
            _ if !is_current => bail!("its files have changed since this graph was drawn; load the page again"),
            Subject::Dataset(dataset) => Ok(Drawing::of_dataset(dataset.clone())),
            Subject::Trace(job) => {
                let layer = choice.layer.as_deref().map(parse_layer).transpose().map_err(anyhow::Error::msg)?;
                let iteration = choice.loop_start.map(|start| {
                    let whole = self.drawing_of(&Choice {
                        loop_start: None,
                        iteration: None,
                        unfolded: None,
                        ..choice.clone()
                    })?;
                    whole
                        .iteration(start, choice.iteration.unwrap_or(0))
                        .context("the graph has no such loop or iteration")
                });
                let (ranks, window, folds) = (&choice.ranks()?, choice.window()?, choice.unfolded.is_none());
                Ok(Drawing::of_job(job, &Excerpt { ranks, window, layer, folds, iteration: iteration.transpose()? })?)
            }
        })
    }

    fn graph(&self) -> Result<Response> {
        #[derive(serde::Serialize)]
        struct Stamped<T> {
            stamp: String,
            #[serde(flatten)]
            columns: T,
        }
        Ok(Json(Stamped { stamp: self.key.0.stamp.to_string(), columns: self.drawing()?.columns() }).into_response())
    }

    fn node(&self) -> Result<Response> {
        let record = self.drawing()?.record(self.target.node).context("the graph has no such node")?;
        Ok(Json(record.context("its record has no form in JSON")?).into_response())
    }

    fn path(&self) -> Result<Response> {
        let nodes = self.drawing()?.critical_path(self.subject()?.job()?);
        Ok(Json(nodes.context("the critical path's scratch file failed")?).into_response())
    }

    fn perfetto(&self) -> Result<Response> {
        let (subject, dir) = (self.subject()?, tempfile::tempdir().context("cannot make a scratch directory")?);
        let (job, ranks, window, path) =
            (subject.job()?, self.choice.ranks()?, self.choice.window()?, dir.path().join("timeline"));
        let options = PerfettoOptions { ranks: &ranks, window, max_slices: Some(DEFAULT_MAX_SLICES), max_bytes: None };
        let written = write_perfetto(job, &options, &mut Answers::default(), &path, &|_, _| {})?;
        let note = describe_merging(&written, &options).map(|(what, [from, to])| {
            let note = format!("To {what}. To see every call, choose fewer ranks or a time such as {from} to {to}.");
            // A header holds only ASCII.
            [(NOTE_HEADER, utf8_percent_encode(&note, NON_ALPHANUMERIC).to_string())]
        });
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, "attachment; filename=\"trace.pftrace\""),
        ];
        Ok((headers, note, std::fs::read(path)?).into_response())
    }
}
