//! The readings of each node's network ports.

use commtrace_format::PortReading;
use itertools::Itertools;

use super::{Job, Member};

impl Job {
    /// For each node, the rank that has read its ports. Where several have, that is the one which went on longest.
    pub(crate) fn port_readers(&self) -> Vec<(&Member, &[PortReading])> {
        let readers = self.members.iter().filter_map(|it| Some((it, it.trace.port_readings.last()?)));
        let by_node = readers.into_grouping_map_by(|(member, last)| (member.host(), last.namespace));
        let longest = by_node.max_by_key(|_, (member, last)| (last.at.since(member.trace.span().0), member.rank));
        longest.into_values().map(|(it, _)| (it, &it.trace.port_readings[..])).sorted_by_key(|it| it.0.rank).collect()
    }
}
