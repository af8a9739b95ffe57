//! Where each rank is, with one line for all ranks in the same state.

use std::collections::{BTreeMap, BTreeSet};

use commtrace_analyzer::{
    Frame,
    check::{Activity, Outcome, RankStatus, State, Status},
    report::Ending,
    units::{counted, name_ranks, short_name, time},
};
use tabular::{Row, Table};

use super::{findings::render_notes, paragraph, printable};

const MAX_LINES: usize = 30;
const MAX_FRAMES: usize = 8;

fn doing(rank: &RankStatus) -> String {
    let at = rank.call.as_ref().zip(rank.site.as_ref()).map(|(call, site)| printable(&format!("{call} at {site}")));
    let with = |word: &str| at.as_ref().map_or(String::new(), |at| format!(" {word} {at}"));
    match (rank.state, rank.ending) {
        (State::InCall, _) if rank.on_device => format!("on the GPU{}", with("in")),
        (State::InCall, _) => with("in").trim_start().into(),
        (State::Computing, _) => {
            let activity = rank.activity.filter(|&it| it != Activity::Unknown).unwrap_or(Activity::Computing);
            format!("{}{}", activity.words(), with("after"))
        }
        (State::Unknown, _) => "no longer recording".into(),
        (_, Ending::Aborted) => format!("aborted{}", with("in")),
        (_, Ending::Exited) => format!("exited{}", with("after")),
        _ => "finished".into(),
    }
}

/// The program's own frames, if they say more than the call's site does.
fn stack(rank: &RankStatus) -> &[Frame] {
    let own = &rank.stack[rank.system_frames..];
    if rank.state == State::InCall && own.len() == 1 { &[] } else { own }
}

/// A frame has its line if all of these ranks are at that line.
fn shared_stack(ranks: &[&RankStatus]) -> String {
    let frames = stack(ranks[0]);
    let name = |(depth, frame): (usize, &Frame)| match ranks.iter().all(|rank| stack(rank)[depth] == *frame) {
        true => frame.to_string(),
        false if frame.function.is_empty() => "an unnamed function".into(),
        false => short_name(&frame.function),
    };
    let names = frames.iter().enumerate().take(MAX_FRAMES).map(name);
    Vec::from_iter(names.chain((frames.len() > MAX_FRAMES).then(|| "…".into()))).join(" ← ")
}

pub fn render(status: &Status) -> String {
    let verdict = Some(&status.conclusion).filter(|it| it.outcome != Outcome::Finished);
    render_ranks(status) + &verdict.map_or(String::new(), |it| paragraph("", &it.verdict))
}

pub fn render_ranks(status: &Status) -> String {
    let running = status.ranks.iter().filter(|rank| rank.running).count();
    let mut groups: BTreeMap<_, Vec<&RankStatus>> = BTreeMap::new();
    for rank in &status.ranks {
        let is_dead = running > 0 && !rank.running && rank.state != State::Finished;
        let life = if is_dead {
            "last seen "
        } else if rank.stopped {
            "stopped "
        } else {
            ""
        };
        // Ranks that compute in one function are seldom at one line of it.
        let has_lines = rank.state == State::InCall;
        let frames = Vec::from_iter(stack(rank).iter().map(|it| (&it.function, has_lines.then_some(&it.site))));
        groups.entry((format!("{life}{}", doing(rank)), frames)).or_default().push(rank);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0].rank));

    let mut table = Table::new("  {:<}  {:<}  {:<}  {:<}");
    for ((doing, frames), ranks) in groups.iter().take(MAX_LINES) {
        let mut lists: Vec<_> = ranks.iter().map(|rank| &rank.waiting_for).collect();
        lists.dedup_by(|one, other| one.is_shared_with(other));
        let awaited = Vec::from_iter(lists.into_iter().flat_map(|list| list.ranks()).collect::<BTreeSet<_>>());
        let any = if ranks.iter().any(|rank| rank.waits_for_any) { "any of " } else { "" };
        let [least, most] = [Iterator::min, Iterator::max]
            .map(|pick| time(pick(ranks.iter().map(|rank| rank.for_ns).collect::<Vec<_>>().into_iter()).unwrap_or(0)));
        let duration = match () {
            () if ranks.iter().all(|rank| rank.for_ns == 0) => String::new(),
            () if least == most => format!("for {most}"),
            () => format!("for {least} to {most}"),
        };
        let whom =
            if awaited.is_empty() { String::new() } else { format!("waiting for {any}{}", name_ranks(&awaited)) };
        table.add_row(Row::from_cells([
            name_ranks(&Vec::from_iter(ranks.iter().map(|rank| rank.rank))),
            doing.clone(),
            duration,
            whom,
        ]));
        if !frames.is_empty() {
            table.add_heading(paragraph("      in ", &shared_stack(ranks)).trim_end());
        }
    }
    let (conclusion, stalled_ns) = (&status.conclusion, status.conclusion.stalled_ns);
    let attempt = conclusion.which_attempt().map_or(String::new(), |it| format!(" ({it})"));
    let life = match running {
        _ if status.ranks.iter().all(|rank| rank.state == State::Finished) => "ended".into(),
        0 => "not seen running; times are up to the last sign of life".into(),
        _ if stalled_ns >= 1_000_000_000 => format!("running, with no progress for {}", time(stalled_ns)),
        _ => "running".into(),
    };
    let mut lines =
        vec![format!("{}, {life}{attempt}", counted((status.ranks.len() + status.missing_ranks.len()) as u64, "rank"))];
    lines.extend(table.to_string().lines().map(|line| line.trim_end().to_owned()));
    lines.extend(
        (groups.len() > MAX_LINES).then(|| format!("  and {} more states, in --json", groups.len() - MAX_LINES)),
    );
    lines.extend(
        (!status.missing_ranks.is_empty()).then(|| format!("  no trace here of {}", name_ranks(&status.missing_ranks))),
    );
    lines.join("\n") + "\n" + &render_notes(&status.notes)
}
