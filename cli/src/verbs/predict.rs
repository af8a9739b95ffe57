//! `commtrace predict`.

use std::process::ExitCode;

use commtrace_analyzer::{
    predict::{Change, Prediction},
    units::{name_ranks, time},
};
use commtrace_settings::RankSet;

use crate::{input::Input, progress::with_bar, text, time::parse_time};

/// Replay a job with something changed, and show what that would gain
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Add this to each message's latency, such as +5us, or take it off, such as -1us
    #[arg(long, value_name = "TIME", value_parser = parse_added_time, allow_hyphen_values = true)]
    latency: Option<i64>,
    /// Multiply the bandwidth, such as 2x or 0.5x
    #[arg(long, value_name = "FACTOR", value_parser = parse_factor)]
    bandwidth: Option<f64>,
    /// Let communication take no time
    #[arg(long, conflicts_with_all = ["latency", "bandwidth"])]
    ideal_network: bool,
    /// Let these ranks compute as long as the median of the others, such as 3 or 3,7
    #[arg(long, value_name = "LIST")]
    fix_rank: Vec<RankSet>,
    /// Let all ranks compute equally long
    #[arg(long, conflicts_with = "fix_rank")]
    balance: bool,
    /// Let a region or a function compute faster, such as solve=2x
    #[arg(long, value_name = "NAME=FACTOR", value_parser = parse_speed_up)]
    speed_up: Option<(String, f64)>,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

fn parse_added_time(text: &str) -> Result<i64, String> {
    let (sign, length) = text.trim().strip_prefix('-').map_or((1, text.trim().trim_start_matches('+')), |it| (-1, it));
    let nanos = i64::try_from(parse_time(length)?.as_nanos()).ok().filter(|&it| it <= 3_600_000_000_000);
    nanos.map(|it| sign * it).ok_or_else(|| "a latency is at most an hour".into())
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches(['x', 'X', '×']).trim_end().parse::<f64>().ok();
    number.filter(|it| (1e-6..=1e6).contains(it)).ok_or_else(|| format!("'{text}' is not a factor such as 2x or 0.5x"))
}

fn parse_speed_up(text: &str) -> Result<(String, f64), String> {
    let (name, factor) = text
        .rsplit_once('=')
        .filter(|it| !it.0.trim().is_empty())
        .ok_or("expected a name and a factor, such as solve=2x")?;
    Ok((name.trim().into(), parse_factor(factor)?))
}

/// Each as it follows the word "with".
fn describe(change: &Change) -> Vec<String> {
    let latency =
        |nanos: i64| format!("{} {} latency", time(nanos.unsigned_abs()), if nanos < 0 { "less" } else { "more" });
    let parts = [
        change.added_latency_ns.map(latency),
        change.bandwidth_factor.map(|factor| format!("{factor} times the bandwidth")),
        change.has_ideal_network.then(|| "an ideal network".into()),
        change.is_balanced.then(|| "an even load".into()),
        (!change.fixed_ranks.is_empty())
            .then(|| format!("{} computing as the others do", name_ranks(&change.fixed_ranks))),
        change.speed_up.as_ref().map(|(name, factor)| format!("{name} {factor} times as fast")),
    ];
    parts.into_iter().flatten().collect()
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let job = args.input.load()?;
    let fixed_ranks = Vec::from_iter((0..job.size).filter(|&rank| args.fix_rank.iter().any(|it| it.contains(rank))));
    let is_in_job = |ranks: &RankSet| fixed_ranks.iter().any(|&rank| ranks.contains(rank));
    anyhow::ensure!(
        args.fix_rank.iter().all(is_in_job),
        "--fix-rank names no rank of the job, which has ranks 0 to {}",
        job.size - 1
    );
    let change = Change {
        added_latency_ns: args.latency,
        bandwidth_factor: args.bandwidth,
        has_ideal_network: args.ideal_network,
        is_balanced: args.balance,
        fixed_ranks,
        speed_up: args.speed_up,
    };
    let changes = describe(&change);
    let prediction = with_bar("replaying", |progress| match changes.is_empty() {
        true => Prediction::of(&job, progress),
        false => Prediction::of_change(&job, &change, progress),
    })?;
    text::print(&if args.json {
        serde_json::to_string_pretty(&prediction)? + "\n"
    } else {
        text::prediction::render(&prediction, &changes)
    })
}
