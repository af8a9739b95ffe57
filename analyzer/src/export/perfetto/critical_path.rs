//! Draws the critical path as a track.

use super::{Selection, Sequence, tracks};
use crate::job::{Rank, Span};

pub(crate) struct PathTrack {
    window: Span,
    shortest_ns: u64,
    /// From the end to the start. Short legs in a row become one that has no rank.
    legs: Vec<(Option<Rank>, Span)>,
}

impl PathTrack {
    pub(crate) fn new(&Selection { window, max_legs, .. }: &Selection) -> Self {
        Self { window, shortest_ns: window.length() / max_legs, legs: Vec::new() }
    }

    /// From the end of the path to its start.
    pub(crate) fn add_leg(&mut self, rank: Rank, span: Span) {
        let span = Span { begin: span.begin.max(self.window.begin), end: span.end.min(self.window.end) };
        let rank = Some(rank).filter(|_| span.length() >= self.shortest_ns);
        match self.legs.last_mut() {
            _ if span.begin >= span.end => {}
            Some((last, joined)) if *last == rank => joined.begin = span.begin,
            _ => self.legs.push((rank, span)),
        }
    }

    pub(crate) fn write(self, out: &mut Sequence) {
        out.declare(tracks::critical_path());
        for (rank, span) in self.legs.into_iter().rev() {
            let label =
                out.label("critical_path", &rank.map_or("short legs".into(), |rank| format!("Rank {}", rank.0)));
            rank.inspect(|rank| out.annotate_number("rank", rank.0.into()));
            out.slice(tracks::CRITICAL_PATH, label, span.begin, span.end);
        }
    }
}
