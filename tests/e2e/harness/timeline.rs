//! An exported timeline, as Perfetto's trace processor reads it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Trace;

const SLICES: &str = "
    SELECT slice.id, depth, slice.category, slice.name, ts, dur, track.name AS track, rank.name AS rank
    FROM slice JOIN track ON track.id = track_id JOIN track AS rank ON rank.id = track.parent_id
    ORDER BY ts, slice.id";
const ARGUMENTS: &str =
    "SELECT slice.id, key, display_value FROM slice JOIN args USING (arg_set_id) WHERE display_value NOT NULL";
const FLOWS: &str = "
    SELECT slice_out, slice_in, (SELECT id FROM ancestor_slice(slice_in) WHERE category IN ('mpi', 'torch')) AS receive
    FROM flow JOIN slice ON slice.id = slice_in ORDER BY ts, slice.id";
const COUNTERS: &str = "
    SELECT rank.name AS rank, track.name, CAST(value AS INTEGER) AS value
    FROM counter JOIN track ON track.id = track_id JOIN track AS rank ON rank.id = track.parent_id
    WHERE rank.name != 'Network' ORDER BY ts, counter.id";

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub rank: u64,
    pub track: String,
    pub category: String,
    pub name: String,
    pub begin: i64,
    pub end: i64,
    pub depth: i64,
    args: BTreeMap<String, String>,
}

impl Slice {
    /// An argument by its name in `docs/export.md`.
    pub fn arg(&self, name: &str) -> Option<&str> {
        self.args.get(name).map(String::as_str)
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.arg(name).and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("no number {name} in {self:?}"))
    }

    /// `expected` is a list such as `dest=1 tag=7`.
    #[track_caller]
    pub fn assert_args(&self, expected: &str) {
        for (name, value) in expected.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            assert_eq!(self.arg(name), Some(value), "{name} of {self:?}");
        }
    }
}

#[derive(Debug)]
pub struct Arrow {
    pub send: Slice,
    pub message: Slice,
    /// The call that completed the receive.
    pub receive: Slice,
}

impl Arrow {
    /// Perfetto reports no reversed or crossed arrow, so each is checked against what its two ends say.
    #[track_caller]
    fn assert_consistent(&self) {
        let Self { send, message, receive } = self;
        assert_eq!([&send.category, &message.category], [&receive.category, "message"], "{self:?}");
        assert_eq!([message.number("from"), message.number("to")], [send.rank, receive.rank], "{self:?}");
        let ends = [(send, "tag", "tag"), (send, "bytes", "bytes"), (receive, "actual_bytes", "bytes")];
        for (call, name, in_message) in ends {
            if call.arg(name).is_some() {
                assert_eq!(call.arg(name), message.arg(in_message), "{name} of {self:?}");
            }
        }
    }
}

pub struct Timeline {
    /// In order of their start.
    pub slices: Vec<Slice>,
    /// In order of arrival.
    pub arrows: Vec<Arrow>,
    /// Each send with the instant at which its message arrived, in that order.
    pub ucx_arrows: Vec<(Slice, Slice)>,
    /// From a call to its work on a device, and from a send there to the instant at which it arrived.
    pub device_arrows: Vec<(Slice, Slice)>,
    /// The values of each rank's counters, in order.
    pub counters: BTreeMap<(u64, String), Vec<u64>>,
}

impl Timeline {
    #[track_caller]
    pub fn export(trace: &Trace, options: &[&str]) -> Self {
        let [rows, arguments, flows, samples] =
            trace.sql(options, &[SLICES, ARGUMENTS, FLOWS, COUNTERS]).try_into().unwrap();
        let mut slices: Vec<_> = rows.iter().map(slice).collect();
        let places: BTreeMap<_, _> = rows.iter().enumerate().map(|(place, row)| (integer(&row["id"]), place)).collect();
        let place = |id: &Value| places[&integer(id)];
        // Findings and the critical path belong to no rank.
        for row in arguments.iter().filter(|row| places.contains_key(&integer(&row["id"]))) {
            let name = text(&row["key"]).trim_start_matches("debug.").to_owned();
            slices[place(&row["id"])].args.insert(name, text(&row["display_value"]));
        }
        let arrow = |flow: &Value| Arrow {
            send: slices[place(&flow["slice_out"])].clone(),
            message: slices[place(&flow["slice_in"])].clone(),
            receive: slices[place(&flow["receive"])].clone(),
        };
        let (flows, ucx_flows): (Vec<_>, Vec<_>) =
            flows.iter().partition(|flow| slices[place(&flow["slice_in"])].category == "message");
        let arrows: Vec<_> = flows.into_iter().map(arrow).collect();
        let ends = |flow: &Value| ["slice_out", "slice_in"].map(|end| slices[place(&flow[end])].clone()).into();
        let (device_arrows, ucx_arrows): (Vec<(Slice, Slice)>, Vec<_>) =
            ucx_flows.into_iter().map(ends).partition(|(_, end): &(Slice, Slice)| end.category.starts_with("device"));
        for (send, message) in &ucx_arrows {
            assert_eq!([&send.category, &message.category], ["ucx", "ucx_message"], "{send:?} {message:?}");
            let said = [send.rank, send.number("peer"), send.number("bytes")];
            assert_eq!(said, [message.number("from"), message.rank, message.number("bytes")], "{send:?} {message:?}");
        }
        arrows.iter().for_each(Arrow::assert_consistent);
        let mut counters = BTreeMap::<_, Vec<_>>::new();
        for row in &samples {
            counters.entry((rank(row), text(&row["name"]))).or_default().push(integer(&row["value"]) as u64);
        }
        Self { slices, arrows, ucx_arrows, device_arrows, counters }
    }

    pub fn category<'a>(&'a self, category: &'a str) -> impl Iterator<Item = &'a Slice> {
        self.slices.iter().filter(move |slice| slice.category == category)
    }

    /// A rank's first call of a function.
    #[track_caller]
    pub fn call(&self, rank: u64, name: &str) -> &Slice {
        let found = self.category("mpi").find(|call| call.rank == rank && call.name == name);
        found.unwrap_or_else(|| panic!("rank {rank} has no {name}"))
    }

    /// The arrows are these, in any order. Each reads as `0 MPI_Isend > 1 MPI_Wait: 12`, with world ranks and bytes.
    #[track_caller]
    pub fn assert_arrows(&self, expected: &[impl AsRef<str>]) {
        let describe = |Arrow { send, message, receive }: &Arrow| {
            format!("{} {} > {} {}: {}", send.rank, send.name, receive.rank, receive.name, message.number("bytes"))
        };
        let mut found: Vec<_> = self.arrows.iter().map(describe).collect();
        let mut expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

fn slice(row: &Value) -> Slice {
    let [begin, duration, depth] = ["ts", "dur", "depth"].map(|column| integer(&row[column]));
    let [track, category, name] = ["track", "category", "name"].map(|column| text(&row[column]));
    Slice { rank: rank(row), track, category, name, begin, end: begin + duration, depth, args: BTreeMap::new() }
}

/// The number in a track name such as `Rank 3 (host)`.
fn rank(row: &Value) -> u64 {
    text(&row["rank"]).split(' ').nth(1).unwrap().parse().unwrap()
}

#[track_caller]
fn integer(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
