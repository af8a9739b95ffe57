//! Finds a helper that several lines of one function call in a row, each of them once. Its calls are folded as a loop's.

use itertools::Itertools;

use super::outline::Thread;

const MIN_LINES: usize = 3;
const MAX_LINES: usize = 32;
const MAX_CALLS_OF_HELPER: usize = 32;

fn callers(thread: &Thread, symbol: u32) -> Vec<&str> {
    thread.labels[symbol as usize].callers.iter().flat_map(|it| it.split(" < ")).collect()
}

/// The one frame in which the callers of two calls differ, if nothing else does.
fn differing_frame(thread: &Thread, [one, other]: [u32; 2]) -> Option<usize> {
    (thread.shapes[one as usize] == thread.shapes[other as usize]).then_some(())?;
    let [one, other] = [one, other].map(|symbol| callers(thread, symbol));
    (one.len() == other.len()).then(|| one.iter().zip(&other).positions(|(a, b)| a != b).exactly_one().ok())?
}

/// Gives each later run of a helper the symbols of the first. Returns the calls of the first runs, each with its callers, in
/// which the lines stand in the order of the runs.
pub(super) fn merge_helpers(thread: &Thread, symbols: &mut [u32]) -> Vec<(u32, String)> {
    let (mut uses, mut merged, mut at) = (vec![0; thread.labels.len()], Vec::new(), 0);
    symbols.iter().for_each(|&symbol| uses[symbol as usize] += 1);
    while at < symbols.len() {
        let rest = &thread.symbols[at..];
        let once = rest.iter().take(MAX_LINES * MAX_CALLS_OF_HELPER).take_while(|&&it| uses[it as usize] == 1).count();
        let runs_of = |length: usize| {
            let frames = |run: &[u32]| {
                Option::<Vec<_>>::from_iter(rest.iter().zip(run).map(|(&a, &b)| differing_frame(thread, [a, b])))
            };
            let mut later = rest[..once].chunks_exact(length).take(MAX_LINES).skip(1).map_while(frames).peekable();
            let first = later.peek()?.clone();
            let runs = 1 + later.take_while(|it| *it == first).count();
            (runs >= MIN_LINES).then_some((first, runs))
        };
        let Some((frames, runs)) = (1..=MAX_CALLS_OF_HELPER.min(once / MIN_LINES)).find_map(runs_of) else {
            at += 1;
            continue;
        };
        for (offset, &frame) in frames.iter().enumerate() {
            let places = (0..runs).map(|run| offset + run * frames.len());
            let lines = places.clone().map(|place| callers(thread, rest[place])[frame]).join(" | ");
            let mut all = callers(thread, rest[offset]);
            all[frame] = &lines;
            merged.push((thread.calls[at + offset], all.join(" < ")));
            places.for_each(|place| symbols[at + place] = rest[offset]);
        }
        at += runs * frames.len();
    }
    merged
}
