//! The maps of a dataset, as they are in its files. What is ours alone is under the key `commtrace`.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Deserializer, Serialize, de};
use smart_default::SmartDefault;

use crate::graph::{EdgeKind, Extras, List, LoopTotals, Name, Pairing, Runs, State};

/// A reader takes numbers for doubles.
pub(crate) const MAX_INTEGER: u64 = (1 << 53) - 1;

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Name;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("an id, which is an integer or a string that is not empty")
            }

            fn visit_i64<E>(self, number: i64) -> Result<Name, E> {
                Ok(Name::Number(number))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Name, E> {
                Ok(i64::try_from(number).map_or_else(|_| Name::Text(number.to_string()), Name::Number))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Name, E> {
                if text.is_empty() { Err(E::invalid_length(0, &self)) } else { Ok(Name::Text(text.into())) }
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl Name {
    pub(crate) fn plain(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    /// Ids are compared as strings, so 7 is "7".
    pub(super) fn normalised(&self) -> Self {
        let Self::Text(text) = self else { return self.clone() };
        text.parse().ok().filter(|number: &i64| number.to_string() == *text).map_or_else(|| self.clone(), Self::Number)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) => write!(out, "{:?}", &text[..text.floor_char_boundary(100)]),
        }
    }
}

type Text<'a> = Cow<'a, str>;

#[derive(Serialize, Deserialize)]
pub(crate) struct LocationRecord<'a> {
    pub id: Name,
    pub rank_id: u32,
    #[serde(default)]
    pub stream_id: u64,
    #[serde(default)]
    pub queue_id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commtrace: Option<OwnOfLocation<'a>>,
    #[serde(flatten)]
    pub extras: Cow<'a, Extras>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OwnOfLocation<'a> {
    pub title: Text<'a>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SliceRecord<'a> {
    pub rank_id: u32,
    pub mem_type: Text<'a>,
    #[serde(default)]
    pub offset: u64,
    #[serde(default)]
    pub len: u64,
    #[serde(flatten)]
    pub extras: Cow<'a, Extras>,
}

#[serde_with::skip_serializing_none]
#[derive(SmartDefault, Serialize, Deserialize)]
pub(crate) struct NodeRecord<'a> {
    #[default(Name::Number(0))]
    pub id: Name,
    #[default(Name::Number(0))]
    pub lane_id: Name,
    #[serde(default = "any_task")]
    pub task_type: Text<'a>,
    #[serde(default)]
    pub stream_seq: u32,
    #[serde(default)]
    pub semantic_step: u32,
    pub src_slice: Option<SliceRecord<'a>>,
    pub dst_slice: Option<SliceRecord<'a>>,
    pub src_slices: Option<Vec<SliceRecord<'a>>>,
    pub dst_slices: Option<Vec<SliceRecord<'a>>>,
    pub src_groups: Option<Vec<Vec<SliceRecord<'a>>>>,
    pub merged_src_slices: Option<Vec<SliceRecord<'a>>>,
    pub merged_dst_slices: Option<Vec<SliceRecord<'a>>>,
    pub merged_src_groups: Option<Vec<Vec<SliceRecord<'a>>>>,
    pub ccu_trace: Option<TraceRecord<'a>>,
    pub commtrace: Option<OwnOfNode<'a>>,
    #[serde(flatten)]
    pub extras: Cow<'a, Extras>,
    /// These follow from `commtrace`. In another tool's node they are among the extras.
    #[serde(flatten, skip_deserializing)]
    pub derived: Derived<'a>,
}

fn any_task<'a>() -> Text<'a> {
    "TASK".into()
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub(crate) struct Derived<'a> {
    pub notify: Option<Notify<'a>>,
    pub notify_role: Option<&'static str>,
    pub protocol_type: Option<String>,
    pub reduce_op: Option<usize>,
    pub boundary_type: Option<&'static str>,
}

impl Derived<'_> {
    pub(crate) const KEYS: [&'static str; 5] = ["notify", "notify_role", "protocol_type", "reduce_op", "boundary_type"];
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub(crate) struct Notify<'a> {
    pub kind: Option<&'a str>,
    pub record_rank_id: Option<u32>,
    pub wait_rank_id: Option<u32>,
    pub notify_id: u32,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TraceRecord<'a> {
    pub loop_start_node_id: Option<Name>,
    pub loop_end_node_id: Option<Name>,
    pub loop_cnt: Option<u64>,
    pub loop_expand_cnt: Option<u64>,
    pub loop_instr_id_start: Option<i64>,
    pub loop_instr_id_end: Option<i64>,
    #[serde(flatten)]
    pub extras: Cow<'a, Extras>,
    /// These follow from `commtrace`, as [`NodeRecord::derived`] does.
    #[serde(skip_deserializing)]
    #[serde(flatten)]
    pub derived: DerivedOfTrace,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub(crate) struct DerivedOfTrace {
    pub op_name: Option<String>,
    pub node_role: Option<&'static str>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OwnOfNode<'a> {
    pub call: Option<Text<'a>>,
    pub layer: Option<Text<'a>>,
    pub site: Option<Text<'a>>,
    pub file: Option<Text<'a>>,
    pub callers: Option<Text<'a>>,
    pub within: Option<Text<'a>>,
    pub reduction: Option<Text<'a>>,
    pub peer: Option<u32>,
    /// One that a double cannot hold is in hexadecimal.
    pub tag: Option<Name>,
    pub bytes: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub state: State,
    #[serde(skip_serializing_if = "is_default")]
    pub opens_call: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_polls: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub missing_calls: u64,
    pub runs: Option<Runs>,
    #[serde(rename = "loop")]
    pub loop_totals: Option<LoopTotals>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub per_iteration: Cow<'a, [[u32; 2]]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<CarriedRecord<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CarriedRecord<'a> {
    pub src: Name,
    pub kind: EdgeKind,
    pub distance: u64,
    pub runs: Cow<'a, Pairing>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EdgeRecord<'a> {
    pub id: Name,
    pub src: Name,
    pub dst: Name,
    #[serde(default = "any_kind")]
    pub kind: Text<'a>,
    #[serde(default)]
    pub primary_align: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commtrace: Option<OwnOfEdge<'a>>,
    #[serde(flatten)]
    pub extras: Cow<'a, Extras>,
}

fn any_kind<'a>() -> Text<'a> {
    "dependency".into()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OwnOfEdge<'a> {
    pub runs: Cow<'a, Pairing>,
}

pub(crate) const EDGE_KINDS: [(EdgeKind, &str); 3] =
    [(EdgeKind::LocationOrder, "lane_order"), (EdgeKind::Notify, "notify"), (EdgeKind::Dependency, "dependency")];

#[derive(Serialize, Deserialize)]
pub(crate) struct RowRecord {
    pub lane_id: Name,
    #[serde(default)]
    pub rank_order: i64,
    #[serde(default)]
    pub row: i64,
    #[serde(default)]
    pub stream_order: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnRecord {
    pub node_id: Name,
    pub col: Option<u32>,
}

impl<'a> NodeRecord<'a> {
    pub(crate) fn add_slice(&mut self, list: List, group: u32, slice: SliceRecord<'a>) {
        let in_group = |groups: &mut Option<Vec<Vec<_>>>, slice| {
            let groups = groups.get_or_insert_default();
            groups.resize_with(groups.len().max(group as usize + 1), Vec::new);
            groups[group as usize].push(slice);
        };
        match list {
            List::Source => self.src_slice = Some(slice),
            List::Destination => self.dst_slice = Some(slice),
            List::Sources => self.src_slices.get_or_insert_default().push(slice),
            List::Destinations => self.dst_slices.get_or_insert_default().push(slice),
            List::SourceGroups => in_group(&mut self.src_groups, slice),
            List::MergedSources => self.merged_src_slices.get_or_insert_default().push(slice),
            List::MergedDestinations => self.merged_dst_slices.get_or_insert_default().push(slice),
            List::MergedSourceGroups => in_group(&mut self.merged_src_groups, slice),
        }
    }

    /// Each with its list and its group.
    pub(crate) fn take_slices(&mut self) -> Vec<(List, u32, SliceRecord<'a>)> {
        let mut all = Vec::new();
        let mut add = |list, groups: &mut dyn Iterator<Item = Vec<SliceRecord<'a>>>| {
            all.extend(
                (0..).zip(groups).flat_map(|(group, slices)| slices.into_iter().map(move |it| (list, group, it))),
            );
        };
        add(List::Source, &mut self.src_slice.take().into_iter().map(|slice| vec![slice]));
        add(List::Destination, &mut self.dst_slice.take().into_iter().map(|slice| vec![slice]));
        add(List::Sources, &mut self.src_slices.take().into_iter());
        add(List::Destinations, &mut self.dst_slices.take().into_iter());
        add(List::SourceGroups, &mut self.src_groups.take().into_iter().flatten());
        add(List::MergedSources, &mut self.merged_src_slices.take().into_iter());
        add(List::MergedDestinations, &mut self.merged_dst_slices.take().into_iter());
        add(List::MergedSourceGroups, &mut self.merged_src_groups.take().into_iter().flatten());
        all
    }
}
