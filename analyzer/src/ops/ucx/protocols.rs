//! Which protocol and transport a tagged send took, by the tables that UCX printed for its endpoint.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::{Action, Call, Field, GroupId, Layout, Library, Mode, Pattern};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::protocol_tables::choices;
use crate::{
    saved::{Saved, saved_fields},
    trace::ProcessTrace,
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Protocol {
    EagerShort,
    EagerBcopy,
    EagerZcopy,
    Rendezvous,
    Unknown,
}

/// What is used for a range of sizes. Both bounds are part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub from: u64,
    pub to: u64,
    pub protocol: Protocol,
    pub is_multi_fragment: bool,
    pub transport: String,
}

impl Choice {
    pub(super) fn unknown(from: u64, to: u64) -> Self {
        Self { from, to, protocol: Protocol::Unknown, is_multi_fragment: false, transport: "unknown".into() }
    }
}

/// A tagged send, with the position of its choice among [`Protocols::choices`].
#[derive(Clone, Copy)]
pub(crate) struct Chosen {
    pub index: usize,
    pub bytes: u64,
}

/// One process's choices.
pub(crate) struct Protocols<'a> {
    process: &'a ProcessTrace,
    pub choices: Vec<(Mode, Choice)>,
    by_text: FxHashMap<(u64, Mode), std::ops::Range<usize>>,
    by_connection: FxHashMap<(GroupId, Mode), std::ops::Range<usize>>,
}

impl Saved for Protocols<'_> {
    saved_fields! {
        values: choices, by_text, by_connection;
        parts:;
        unsaved: process;
    }
}

impl<'a> Protocols<'a> {
    pub(crate) fn new(process: &'a ProcessTrace) -> Self {
        Self { process, choices: Vec::new(), by_text: FxHashMap::default(), by_connection: FxHashMap::default() }
    }

    /// `None` for any other call than a tagged send that UCX accepted.
    #[inline]
    pub(crate) fn of(&mut self, layout: &Layout, call: &Call) -> Option<Chosen> {
        let is_send =
            layout.pattern == Pattern::Tagged && layout.action == Action::Transfer && layout.args.has(Field::Bytes);
        if !is_send || layout.error(call) != 0 {
            return None;
        }
        let (key, bytes) = ((layout.group(call), layout.mode(call.args)), layout.given_bytes(call));
        let range = self.by_connection.get(&key).cloned().unwrap_or_else(|| self.read(key));
        let index = range.start + self.choices[range].partition_point(|(_, choice)| choice.to < bytes);
        Some(Chosen { index, bytes })
    }

    #[cold]
    fn read(&mut self, (connection, mode): (GroupId, Mode)) -> std::ops::Range<usize> {
        let id = self.process.connections.get(&connection).map_or(0, |connection| connection.tables);
        let range = self.by_text.entry((id, mode)).or_insert_with(|| {
            let (text, start) = (self.process.texts.get(&id).map_or("", Arc::as_ref), self.choices.len());
            // Before 1.15, such a send may go as a short message against its table.
            let is_old =
                |library: &Library| ["1.12.", "1.13.", "1.14."].iter().any(|old| library.version.starts_with(old));
            let is_unreliable =
                mode.has(Mode::MULTI_SEND) && text.contains('|') && self.process.ucx().is_some_and(is_old);
            let text = if is_unreliable { "" } else { text };
            self.choices.extend(choices(text, mode, &self.process.transports).into_iter().map(|choice| (mode, choice)));
            start..self.choices.len()
        });
        self.by_connection.insert((connection, mode), range.clone());
        range.clone()
    }
}
