//! The tables' rows and columns, which `docs/parquet.md` describes.

use std::sync::Arc;

use commtrace_format::{Layer, LocationId};

use super::{
    Row,
    file::{
        Column,
        Column::{Flag, Integer, Text as Words},
        Text,
    },
};
use crate::job::{Nanos, Rank, Span};

fn signed(value: u64) -> Option<i64> {
    value.try_into().ok()
}

/// A function at a site of one rank.
pub(crate) struct Caller {
    pub rank: Rank,
    pub layer: Text,
    pub function: Text,
    /// `None` for a call that a library made.
    pub site: Option<Text>,
    pub path: Option<Text>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Returned,
    Unfinished,
    Dropped,
}

pub(crate) struct CallRow {
    pub caller: Arc<Caller>,
    pub thread: LocationId,
    pub span: Span,
    pub calls: u64,
    pub time_ns: u64,
    pub bytes: u64,
    pub errors: u64,
    pub state: State,
}

impl Row for CallRow {
    const TABLE: &str = "calls";
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("rank", Integer(|row| Some(row.caller.rank.0.into()))),
        ("thread", Integer(|row| Some(row.thread.0.into()))),
        ("layer", Words(|row| Some(&row.caller.layer))),
        ("function", Words(|row| Some(&row.caller.function))),
        ("site", Words(|row| row.caller.site.as_ref())),
        ("begin_ns", Integer(|row| Some(row.span.begin.0))),
        ("end_ns", Integer(|row| (row.state != State::Unfinished).then_some(row.span.end.0))),
        ("time_ns", Integer(|row| signed(row.time_ns))),
        ("calls", Integer(|row| signed(row.calls))),
        ("bytes", Integer(|row| signed(row.bytes))),
        ("errors", Integer(|row| signed(row.errors))),
        ("is_inner", Flag(|row| row.caller.site.is_none())),
        ("is_dropped", Flag(|row| row.state == State::Dropped)),
        ("path", Words(|row| row.caller.path.as_ref())),
    ];
}

#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub rank: Rank,
    pub thread: LocationId,
    pub call: Span,
}

pub(crate) struct MessageRow {
    pub layer: Layer,
    pub send: Side,
    pub receive: Side,
    pub tag: i64,
    pub bytes: u64,
}

pub(crate) fn name_of(layer: Layer) -> &'static Text {
    static NAMES: std::sync::LazyLock<Vec<Text>> =
        std::sync::LazyLock::new(|| commtrace_format::Layers::ALL.iter().map(|layer| layer.name().into()).collect());
    &NAMES[layer as usize]
}

impl Row for MessageRow {
    const TABLE: &str = "messages";
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("layer", Words(|row| Some(name_of(row.layer)))),
        ("from_rank", Integer(|row| Some(row.send.rank.0.into()))),
        ("to_rank", Integer(|row| Some(row.receive.rank.0.into()))),
        ("tag", Integer(|row| Some(row.tag))),
        ("bytes", Integer(|row| signed(row.bytes))),
        ("send_thread", Integer(|row| Some(row.send.thread.0.into()))),
        ("send_begin_ns", Integer(|row| Some(row.send.call.begin.0))),
        ("receive_thread", Integer(|row| Some(row.receive.thread.0.into()))),
        ("receive_begin_ns", Integer(|row| Some(row.receive.call.begin.0))),
        ("receive_end_ns", Integer(|row| Some(row.receive.call.end.0))),
    ];
}

pub(crate) struct CollectiveRow {
    pub caller: Arc<Caller>,
    /// Its number in the job, and its size.
    pub communicator: Option<(u32, u32)>,
    pub sequence: Option<u64>,
    pub begin: Nanos,
    pub end: Option<Nanos>,
    pub bytes: u64,
    pub is_on_device: bool,
}

impl Row for CollectiveRow {
    const TABLE: &str = "collectives";
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("rank", Integer(|row| Some(row.caller.rank.0.into()))),
        ("layer", Words(|row| Some(&row.caller.layer))),
        ("function", Words(|row| Some(&row.caller.function))),
        ("site", Words(|row| row.caller.site.as_ref())),
        ("communicator", Integer(|row| Some(row.communicator?.0.into()))),
        ("size", Integer(|row| Some(row.communicator?.1.into()))),
        ("sequence", Integer(|row| signed(row.sequence?))),
        ("begin_ns", Integer(|row| Some(row.begin.0))),
        ("end_ns", Integer(|row| Some(row.end?.0))),
        ("bytes", Integer(|row| signed(row.bytes))),
        ("is_on_device", Flag(|row| row.is_on_device)),
        ("path", Words(|row| row.caller.path.as_ref())),
    ];
}

pub(crate) struct RankRow {
    pub rank: Rank,
    pub host: Text,
    pub pid: u32,
    pub program: Text,
    pub span: Span,
    pub ending: Text,
    pub missing_calls: u64,
    pub is_complete: bool,
}

impl Row for RankRow {
    const TABLE: &str = "ranks";
    const COLUMNS: &[(&str, Column<Self>)] = &[
        ("rank", Integer(|row| Some(row.rank.0.into()))),
        ("host", Words(|row| Some(&row.host))),
        ("pid", Integer(|row| Some(row.pid.into()))),
        ("program", Words(|row| Some(&row.program))),
        ("begin_ns", Integer(|row| Some(row.span.begin.0))),
        ("end_ns", Integer(|row| Some(row.span.end.0))),
        ("ending", Words(|row| Some(&row.ending))),
        ("missing_calls", Integer(|row| signed(row.missing_calls))),
        ("is_complete", Flag(|row| row.is_complete)),
    ];
}
