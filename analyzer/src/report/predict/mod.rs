//! What a change would gain. These types are the JSON of `commtrace predict`, which `docs/predict.md` describes.

mod doubts;
mod focus;
mod latency;

use borsh::{BorshDeserialize, BorshSerialize};
pub(super) use doubts::doubts;
use focus::Focus;
pub use latency::{LatencyPoint, Tolerance};
use serde::Serialize;

use super::{Matches, Profile, Report, Slowness, Totals};
pub use crate::waits::model::Link;
use crate::{
    check::may_be_indexed,
    error::Error,
    job::{Job, Parts, Progress, Rank, named},
    replay::Replay,
    units::{name_ranks, share},
    waits::{
        Waited, Waiting,
        model::{Model, ModelLog, Scenario},
    },
};

const INDEX_NAME: &str = "prediction";
const MAX_CAUSES: usize = 3;
/// A root cause with less of the waiting is not worth a row.
const MIN_CAUSE: f64 = 0.05;

/// All of its parts are made at once.
#[derive(Default)]
pub struct Change {
    pub added_latency_ns: Option<i64>,
    pub bandwidth_factor: Option<f64>,
    pub has_ideal_network: bool,
    pub is_balanced: bool,
    pub fixed_ranks: Vec<u32>,
    /// The name of a region or a function, and how many times as fast it gets.
    pub speed_up: Option<(String, f64)>,
}

#[derive(Debug, Default, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Prediction {
    pub schema: u32,
    pub measured_ns: u64,
    pub replayed_ns: u64,
    /// With no change it is the replay's.
    pub predicted_ns: u64,
    /// These three are filled in only with no change.
    pub gains: Vec<Gain>,
    pub latency_tolerance: Vec<Tolerance>,
    pub latency_curve: Vec<LatencyPoint>,
    pub network: Vec<Link>,
    /// Sentences on why it cannot be trusted.
    pub doubts: Vec<String>,
}

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Gain {
    #[borsh(deserialize_with = "named")]
    pub kind: &'static str,
    /// Of a root cause.
    pub rank: Option<u32>,
    pub site: Option<String>,
    pub function: Option<String>,
    pub predicted_ns: u64,
}

impl Gain {
    fn of(kind: &'static str) -> Self {
        Self { kind, rank: None, site: None, function: None, predicted_ns: 0 }
    }
}

impl Prediction {
    fn new(
        job: &Job,
        model: &Model,
        summaries: &[crate::waits::RankSummary],
        [replayed_ns, predicted_ns]: [u64; 2],
    ) -> Result<Self, Error> {
        let measured_ns = Some(model.measured_ns()).filter(|&it| it > 0);
        let measured_ns = measured_ns.ok_or_else(|| Error::Unpredictable("the job does not communicate".into()))?;
        let (network, doubts) = (model.links(), doubts(job, summaries, measured_ns, replayed_ns));
        Ok(Self { schema: 1, measured_ns, replayed_ns, predicted_ns, network, doubts, ..Self::default() })
    }

    pub fn of_change(job: &Job, change: &Change, progress: Progress) -> Result<Self, Error> {
        let absent =
            Vec::from_iter(change.fixed_ranks.iter().copied().filter(|&rank| job.member(Rank(rank)).is_none()));
        if !absent.is_empty() {
            let (absent, last) = (name_ranks(&absent), job.size - 1);
            return Err(Error::Unpredictable(format!("the trace lacks {absent}; its job has ranks 0 to {last}")));
        }
        let waiting = Waiting::new(job);
        let mut log = ModelLog::new(&waiting.locations);
        let new_focus = |member| change.speed_up.as_ref().map(|(name, _)| Focus::new(job, member, &waiting, name));
        let Waited { replay, summaries, .. } = waiting.replay(progress, new_focus, || (), &mut log);
        let model = Model::fit(log, &summaries).map_err(Error::Scratch)?;
        let fixed_ranks = Vec::from_iter(change.fixed_ranks.iter().map(|&rank| Rank(rank)));
        if let Some(Rank(rank)) =
            fixed_ranks.iter().find(|&&rank| !model.has_peers(rank) || fixed_ranks.len() == job.members.len())
        {
            return Err(Error::Unpredictable(format!(
                "no other rank runs the code of rank {rank}, so there is none to compare it with"
            )));
        }
        let focuses = Vec::from_iter(replay.observers.into_iter().flatten());
        let scenario = Scenario {
            added_latency_ns: change.added_latency_ns.unwrap_or(0) as f64,
            bandwidth_factor: change.bandwidth_factor.unwrap_or(1.0),
            has_ideal_network: change.has_ideal_network,
            is_balanced: change.is_balanced,
            fixed_ranks,
            fixed_place: None,
            savings: change
                .speed_up
                .as_ref()
                .map(|(name, factor)| focus::savings(&focuses, name, *factor))
                .transpose()?
                .unwrap_or_default(),
        };
        let times_ns = model.replay(&[Scenario::default(), scenario]).map_err(Error::Scratch)?;
        let mut prediction = Self::new(job, &model, &summaries, [times_ns[0], times_ns[1]])?;
        let lacks_bandwidth =
            change.bandwidth_factor.is_some() && prediction.network.iter().all(|it| it.bytes_per_second.is_none());
        prediction.doubts.extend(lacks_bandwidth.then(|| "No message is large enough to show the bandwidth.".into()));
        Ok(prediction)
    }

    /// The gains of the usual remedies, and the latency that the job tolerates.
    pub fn of(job: &Job, progress: Progress) -> Result<Self, Error> {
        if let Some(known) = may_be_indexed(job).then(|| job.read_index(INDEX_NAME)).flatten() {
            return Ok(known);
        }
        let prediction = Self::work_out(job, progress)?;
        may_be_indexed(job).then(|| job.write_index(INDEX_NAME, &prediction, &mut Parts::default()));
        Ok(prediction)
    }

    /// One replay also gives the report, unless that is known.
    fn work_out(job: &Job, progress: Progress) -> Result<Self, Error> {
        let (waiting, known) = (Waiting::new(job), Report::from_index(job));
        let mut sinks =
            (known.is_none().then(|| Slowness::without_model(job, &waiting)), ModelLog::new(&waiting.locations));
        let new_profile = |member| known.is_none().then(|| Profile::new(job, member, Totals::default()));
        let Waited { replay, summaries, unblamed, extent } =
            waiting.replay(progress, new_profile, || known.is_none().then(|| Matches::new(job)), &mut sinks);
        let (slowness, model) = (sinks.0, Model::fit(sinks.1, &summaries).map_err(Error::Scratch)?);
        let (observers, sinks) =
            (replay.observers.into_iter().flatten().collect(), replay.sinks.into_iter().flatten().collect());
        let replay = Replay { observers, sinks, leftovers: replay.leftovers };
        let waited = Waited { replay, summaries: summaries.clone(), unblamed, extent };
        let report = known
            .or_else(|| Report::from_replay(job, &waiting, waited, slowness?.with_model(&model), progress))
            .unwrap_or_default();

        let causes =
            report.root_causes.iter().filter(|it| !it.inside_call && share(it.cost_ns, report.waiting_ns) >= MIN_CAUSE);
        let of_causes = causes.filter(|it| model.has_peers(Rank(it.rank))).take(MAX_CAUSES).filter_map(|cause| {
            let fixed_place = Some(waiting.places.find(&cause.function, &cause.path)?);
            let (rank, site, function) = (Some(cause.rank), Some(cause.site.clone()), Some(cause.function.clone()));
            let scenario = Scenario { fixed_ranks: vec![Rank(cause.rank)], fixed_place, ..Scenario::default() };
            Some((Gain { rank, site, function, ..Gain::of("root_cause") }, scenario))
        });
        let general = [
            (Gain::of("balance"), Scenario { is_balanced: true, ..Scenario::default() }),
            (Gain::of("ideal_network"), Scenario { has_ideal_network: true, ..Scenario::default() }),
        ];
        let (mut gains, mut scenarios): (Vec<_>, Vec<_>) = of_causes.chain(general).unzip();
        scenarios.push(Scenario::default());
        let (times_ns, curve) = rayon::join(|| model.replay(&scenarios), || latency::curve(&model));
        let (times_ns, curve) = (times_ns.map_err(Error::Scratch)?, curve.map_err(Error::Scratch)?);
        gains.iter_mut().zip(&times_ns).for_each(|(gain, &time_ns)| gain.predicted_ns = time_ns);
        let replayed_ns = times_ns[gains.len()];
        let (latency_tolerance, latency_curve) = (latency::tolerances(&curve), curve);
        Ok(Self { gains, latency_tolerance, latency_curve, ..Self::new(job, &model, &summaries, [replayed_ns; 2])? })
    }
}
