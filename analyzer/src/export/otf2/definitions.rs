//! The archive's global definitions. They get their ids as the events need them, and are written last.

use std::{ffi::CString, hash::Hash, io};

use commtrace_format::GroupId;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    archive::{Archive, UINT64},
    kinds::paradigm,
    library::UNDEFINED,
};
use crate::job::{GroupIndex, Job, Member, Rank, Span};

/// Values with dense ids, in the order in which they came.
struct Table<T>(FxHashMap<T, u32>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Table<T> {
    fn id(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn in_order(&self) -> impl Iterator<Item = (&T, u32)> {
        self.0.iter().map(|(value, &id)| (value, id)).sorted_by_key(|it| it.1)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Region {
    pub name: String,
    pub role: u8,
    pub paradigm: u8,
    /// Where it is called. Without a line, the file is what is known of the address.
    pub file: String,
    pub line: u32,
}

pub(super) struct Location {
    pub id: u64,
    pub name: String,
    pub is_stream: bool,
    pub events: u64,
}

impl Location {
    /// A rank's first thread has the rank as its id.
    pub(super) fn id(rank: Rank, number: usize) -> u64 {
        (number as u64) << 32 | u64::from(rank.0)
    }

    fn rank(&self) -> u32 {
        self.id as u32
    }
}

#[derive(Default)]
pub(super) struct Definitions {
    regions: Table<Region>,
    groups: Table<Vec<u64>>,
    /// Each with its name and its group, or its two groups.
    communicators: Vec<(String, Vec<u32>)>,
    known: FxHashMap<Option<GroupIndex>, Option<u32>>,
    /// By their communicators.
    windows: Table<u32>,
    pub locations: Vec<Location>,
}

impl Definitions {
    pub(super) fn region(&mut self, region: Region) -> u32 {
        self.regions.id(region)
    }

    /// `None` if some of its ranks are not known. A call on no group, as OpenSHMEM has, is on all ranks.
    pub(super) fn communicator(&mut self, job: &Job, member: &Member, group: GroupId) -> Option<u32> {
        let index = member.group_index(group);
        *self.known.entry(index).or_insert_with(|| {
            let (name, halves) = match index {
                Some(_) => {
                    let name =
                        member.group_name(group).or_else(|| Some(member.trace.groups.get(&group)?.origin.clone()));
                    (name?, job.halves_of(member, group)?)
                }
                None => ("all ranks".into(), vec![(0..job.size).map(Rank).collect()]),
            };
            let groups = halves.iter().map(|ranks| self.groups.id(ranks.iter().map(|it| it.0.into()).collect()));
            self.communicators.push((name, groups.collect()));
            Some(self.communicators.len() as u32 - 1)
        })
    }

    pub(super) fn window(&mut self, communicator: u32) -> u32 {
        self.windows.id(communicator)
    }

    pub(super) fn write(mut self, job: &Job, window: Span, archive: &mut Archive) -> io::Result<()> {
        self.locations.sort_by_key(|it| it.id);
        let out = archive.end_events(self.locations.iter().map(|it| it.id))?;
        let (otf2, mut strings, mut hosts) = (&archive.otf2, Table::default(), Table::default());
        // A string must be defined before its first use.
        let mut text = |text: &str| {
            let (known, id) = (strings.0.len(), strings.id(text.to_string()));
            if strings.0.len() > known {
                let text = CString::new(text.replace('\0', ""))?;
                // Safety: the writer is open, and the string outlives the call.
                otf2.check(unsafe { (otf2.string)(out, id, text.as_ptr()) })?;
            }
            io::Result::Ok(id)
        };
        let host_of = |rank| job.member(Rank(rank)).map_or("unknown", |it| it.trace.description.host.as_str());
        let nodes = Vec::from_iter((0..job.size).map(|rank| 1 + hosts.id(host_of(rank))));
        let with_streams = self.locations.iter().filter(|it| it.is_stream).map(Location::rank);
        let with_streams = Vec::from_iter(with_streams.sorted().dedup());
        let (machine, shared_memory, process, accelerator, thread, stream) = (0, 1, 1, 2, 1, 2);
        let (of_locations, of_ranks, other_metric, since_start, decimal, synchronous, by_cpu) = (4, 5, 0, 0, 1, 1, 2);
        // Safety: the writer is open, and each array has the length that is given with it.
        unsafe {
            otf2.check((otf2.clock)(out, 1_000_000_000, window.begin.0 as u64, window.length(), u64::MAX))?;
            otf2.check((otf2.node)(out, 0, text("job")?, text("machine")?, UNDEFINED))?;
            otf2.check((otf2.node_domain)(out, 0, machine))?;
            for (host, id) in hosts.in_order() {
                otf2.check((otf2.node)(out, 1 + id, text(host)?, text("node")?, 0))?;
                otf2.check((otf2.node_domain)(out, 1 + id, shared_memory))?;
            }
            for (rank, &node) in (0..).zip(&nodes) {
                otf2.check((otf2.location_group)(out, rank, text(&format!("Rank {rank}"))?, process, node, UNDEFINED))?;
            }
            for (id, &rank) in (job.size..).zip(&with_streams) {
                let name = text(&format!("Device of rank {rank}"))?;
                otf2.check((otf2.location_group)(out, id, name, accelerator, nodes[rank as usize], rank))?;
            }
            for it in &self.locations {
                let device = || job.size + with_streams.partition_point(|&rank| rank < it.rank()) as u32;
                let (kind, group) = if it.is_stream { (stream, device()) } else { (thread, it.rank()) };
                otf2.check((otf2.location)(out, it.id, text(&it.name)?, kind, it.events, group))?;
            }
            for (it, id) in self.regions.in_order() {
                let (name, file, empty) = (text(&it.name)?, text(&it.file)?, text("")?);
                otf2.check((otf2.region)(out, id, name, name, empty, it.role, it.paradigm, 0, file, it.line, it.line))?;
            }
            let everyone = Vec::from_iter(0..u64::from(job.size));
            let groups = self.groups.in_order().map(|(ranks, id)| (ranks, 1 + id, of_ranks));
            for (members, id, kind) in [(&everyone, 0, of_locations)].into_iter().chain(groups) {
                let count = members.len() as u32;
                otf2.check((otf2.group)(out, id, text("")?, kind, paradigm::MPI, 0, count, members.as_ptr()))?;
            }
            for (id, (name, groups)) in (0..).zip(&self.communicators) {
                otf2.check(match groups[..] {
                    [one, other] => (otf2.intercommunicator)(out, id, text(name)?, 1 + one, 1 + other, UNDEFINED, 0),
                    _ => (otf2.communicator)(out, id, text(name)?, 1 + groups[0], UNDEFINED, 0),
                })?;
            }
            for (&communicator, id) in self.windows.in_order() {
                otf2.check((otf2.window)(
                    out,
                    id,
                    text(&self.communicators[communicator as usize].0)?,
                    communicator,
                    0,
                ))?;
            }
            for (id, name) in [(0, "bytes sent"), (1, "bytes received")] {
                let [name, about, unit] = [text(name)?, text("In point-to-point messages")?, text("bytes")?];
                otf2.check((otf2.metric_member)(
                    out,
                    id,
                    name,
                    about,
                    other_metric,
                    since_start,
                    UINT64,
                    decimal,
                    0,
                    unit,
                ))?;
            }
            otf2.check((otf2.metric_class)(out, 0, 2, [0, 1].as_ptr(), synchronous, by_cpu))
        }
    }
}
