//! What datasets and findings call a node or a piece of memory.

use std::borrow::Cow;

use super::{Graph, Memory, Name, NodeId};

pub(crate) const UNKNOWN_MEMORY: &str = "UNKNOWN";
pub(crate) const BUFFER_PREFIX: &str = "BUF";
pub(crate) const WINDOW_PREFIX: &str = "WINDOW";

pub(crate) fn node_name(graph: &Graph, id: NodeId) -> Name {
    graph.node(id).rare.as_ref().and_then(|rare| rare.name.clone()).unwrap_or(Name::Number(id.into()))
}

pub(crate) fn memory_name(graph: &Graph, memory: Memory) -> Cow<'_, str> {
    match memory {
        Memory::Unknown | Memory::Process => UNKNOWN_MEMORY.into(),
        Memory::Buffer(number) => format!("{BUFFER_PREFIX}{number}").into(),
        Memory::Window(number) => format!("{WINDOW_PREFIX}{number}").into(),
        Memory::Named(index) => (&graph.memory_names[index as usize]).into(),
    }
}
