//! What `tune` found.

use commtrace_analyzer::units::{bytes, count, percent, time};

use super::{printable, table};
use crate::tune::advice::{Advice, SizeRow};

const MAX_ROWS: usize = 10;

pub fn render(advice: &Advice) -> String {
    let [driver, responder] = &advice.hosts;
    let place = if driver == responder { format!("on {driver}") } else { format!("between {driver} and {responder}") };
    let mut text =
        printable(&format!("Ping-pong {place} · UCX {} · {}", advice.version, advice.transports.join(", "))) + "\n\n";

    let heading = ["size", "messages", "eager copy", "zero-copy", "rendezvous"].map(String::from).to_vec();
    let row = |row: &SizeRow| {
        let times = [Some(row.eager_bcopy_ns), row.eager_zcopy_ns, Some(row.rendezvous_ns)];
        let fastest = times.into_iter().flatten().fold(f64::INFINITY, f64::min);
        let cell = |nanos: Option<f64>| {
            nanos.map_or("·".into(), |nanos| {
                format!("{}{}", if nanos == fastest { "* " } else { "" }, time(nanos as u64))
            })
        };
        [bytes(row.bytes), count(row.count)].into_iter().chain(times.map(cell)).collect()
    };
    let mut shown: Vec<_> = advice.sizes.iter().collect();
    shown.sort_by_key(|row| std::cmp::Reverse((row.count as f64 * row.eager_bcopy_ns) as u64));
    let more = shown.drain(MAX_ROWS.min(advice.sizes.len())..).len();
    shown.sort_by_key(|row| row.bytes);
    text += &table("  {:>}  {:>}  {:>}  {:>}  {:>}", std::iter::once(heading).chain(shown.into_iter().map(row)));
    text += "  Times are one way; * is the fastest.";
    text += &if more > 0 { format!(" {more} more sizes are in --json.\n\n") } else { "\n\n".into() };

    let from = |crossover: Option<u64>| {
        crossover.map_or("at none of these sizes".into(), |size| format!("from {}", bytes(size)))
    };
    if advice.sizes.iter().any(|row| row.eager_zcopy_ns.is_some()) {
        text += &format!("Zero-copy beats copying {}.\n", from(advice.zcopy_crossover));
    }
    text += &format!("Rendezvous beats eager {}.\n\n", from(advice.rendezvous_crossover));

    let settings = advice.settings.iter().map(|setting| match &setting.recommended {
        Some(value) => vec![format!("{}={value}", setting.name), format!("was {}", setting.was)],
        None => vec![setting.name.into(), format!("keep {}", setting.was)],
    });
    text += &table("  {:<}  {:<}", settings);
    text += &match advice.settings.iter().any(|setting| setting.recommended.is_some()) {
        true => format!(
            "Expected gain: {} of these messages' time, or {} over all ranks. The noise is {}.\n",
            percent(advice.gain),
            time(advice.gain_ns),
            percent(advice.noise)
        ),
        false => format!("No change gains more than the noise, which is {}.\n", percent(advice.noise)),
    };
    text + &advice.notes.iter().map(|note| format!("Note: {}\n", printable(note))).collect::<String>()
}
