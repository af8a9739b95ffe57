//! What a change would gain, or a table of the usual ones.

use commtrace_analyzer::{
    predict::{Gain, Link, Prediction, Tolerance},
    units::{bandwidth, percent, time, whole_percent},
};

use super::{Style, paragraph, table};

fn difference(prediction: &Prediction, time_ns: u64) -> String {
    let part = percent(time_ns.abs_diff(prediction.replayed_ns) as f64 / prediction.replayed_ns.max(1) as f64);
    format!("{part} {}", if time_ns > prediction.replayed_ns { "longer" } else { "shorter" })
}

fn gains(prediction: &Prediction) -> String {
    let row = |gain: &Gain| {
        let change = match (gain.rank, &gain.function, &gain.site) {
            (Some(rank), Some(function), Some(site)) => {
                format!("rank {rank} on time at {function} {}", Style::default().site(site, 36))
            }
            _ if gain.kind == "balance" => "an even load".into(),
            _ => "an ideal network".into(),
        };
        let gains = gain.predicted_ns < prediction.replayed_ns;
        let result = if gains { difference(prediction, gain.predicted_ns) } else { "no gain".into() };
        vec![format!("  {change}"), time(gain.predicted_ns), result]
    };
    let heading = ["With", "the run takes", ""].map(String::from).to_vec();
    table("{:<}  {:>}  {:>}", std::iter::once(heading).chain(prediction.gains.iter().map(row)))
}

fn tolerance(tolerances: &[Tolerance]) -> String {
    let each = tolerances
        .iter()
        .filter_map(|it| Some(format!("{} slower at {}", whole_percent(it.slowdown), time(it.added_ns?))));
    match Vec::from_iter(each).join(", ") {
        list if list.is_empty() => "Added latency does not slow the job down.".into(),
        list => format!("With added latency it is {list}."),
    }
}

fn link(link: &Link) -> String {
    let latency = (link.latency_ns > 0).then(|| format!("a latency of {}", time(link.latency_ns)));
    let rate = link.bytes_per_second.map(|it| format!("a bandwidth of {} GB/s", bandwidth(it)));
    let route = if link.between_hosts { "between hosts" } else { "within a host" };
    match Vec::from_iter(latency.into_iter().chain(rate)).join(" and ") {
        costs if costs.is_empty() => costs,
        costs => format!(" Messages {route} had {costs}."),
    }
}

/// `changes` is empty for the table.
pub fn render(prediction: &Prediction, changes: &[String]) -> String {
    let Prediction { measured_ns, replayed_ns, predicted_ns, .. } = *prediction;
    let (measured, replayed, links) =
        (time(measured_ns), time(replayed_ns), String::from_iter(prediction.network.iter().map(link)));
    let basis = paragraph(
        "",
        &format!("The run took {measured}, start-up and shutdown aside, and its replay {replayed}.{links}"),
    );
    let text = match changes.is_empty() {
        true => format!("{basis}\n{}\n{}", gains(prediction), paragraph("", &tolerance(&prediction.latency_tolerance))),
        false => {
            let (changes, predicted) = (changes.join(" and "), time(predicted_ns));
            paragraph(
                "",
                &format!(
                    "With {changes}, the run would take {predicted}, which is {}.",
                    difference(prediction, predicted_ns)
                ),
            ) + &basis
        }
    };
    text + &String::from_iter(prediction.doubts.iter().map(|it| paragraph("Doubt: ", it)))
}
