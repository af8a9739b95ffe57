//! How many messages took each of UCX's protocols, and which setting draws each boundary.

use std::collections::BTreeMap;

use commtrace_format::{Call, GroupId, Layout, Mode, Total};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Profile, Totals,
    rows::{ProtocolRow, TaggedSize},
};
use crate::{
    job::Job,
    ops::{Choice, Chosen, Protocol, Protocols, UcxEvent},
};

/// A message is at a boundary if it is within this fraction of it.
const NEAR: u64 = 8;
/// Sizes are told apart to this many binary digits.
const SIZE_DIGITS: u32 = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Seen {
    total: Total,
    min_bytes: u64,
    max_bytes: u64,
    near_from: u64,
    near_to: u64,
}

impl Seen {
    const NOTHING: Self =
        Self { total: Total { count: 0, bytes: 0 }, min_bytes: u64::MAX, max_bytes: 0, near_from: 0, near_to: 0 };

    #[inline]
    fn add(&mut self, other: Self) {
        self.total.add(other.total);
        (self.min_bytes, self.max_bytes) = (self.min_bytes.min(other.min_bytes), self.max_bytes.max(other.max_bytes));
        (self.near_from, self.near_to) = (self.near_from + other.near_from, self.near_to + other.near_to);
    }
}

/// One rank's tagged sends.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Filled in at the end.
    pub choices: Vec<(Mode, Choice)>,
    /// By connection and choice.
    seen: FxHashMap<(GroupId, usize), Seen>,
    /// By choice, and by size with its lower digits cleared.
    sizes: FxHashMap<(usize, u64), Total>,
}

impl Usage {
    #[inline(always)]
    pub(crate) fn add(&mut self, tables: &mut Protocols, layout: &Layout, call: &Call) {
        if let Some(chosen) = tables.of(layout, call) {
            self.add_send(layout.group(call), &tables.choices[chosen.index].1, chosen);
        }
    }

    fn add_send(&mut self, connection: GroupId, &Choice { from, to, .. }: &Choice, Chosen { index, bytes }: Chosen) {
        let total = Total::one(bytes);
        let (near_from, near_to) = ((bytes - from < from / NEAR).into(), (to - bytes < to / NEAR).into());
        let seen = Seen { total, min_bytes: bytes, max_bytes: bytes, near_from, near_to };
        self.seen.entry((connection, index)).or_insert(Seen::NOTHING).add(seen);
        self.sizes.entry((index, TaggedSize::floor(bytes))).or_default().add(total);
    }
}

impl TaggedSize {
    /// The smallest size that is counted together with this one.
    #[inline]
    pub fn floor(bytes: u64) -> u64 {
        let cleared = (u64::BITS - bytes.leading_zeros()).saturating_sub(SIZE_DIGITS);
        bytes >> cleared << cleared
    }
}

/// By mode and transport, and then by size.
pub(crate) fn rows(job: &Job, profiles: &[Profile]) -> Vec<ProtocolRow> {
    let mut sums: BTreeMap<_, (Seen, Total)> = BTreeMap::new();
    for Profile { member, totals: Totals { protocols: usage, .. }, .. } in profiles {
        let settings = member.trace.ucx().map_or(&[][..], |library| &library.settings);
        let is_set = |(name, value): &(String, String)| name == "UCX_RNDV_THRESH" && value != "auto";
        for (&(connection, index), &seen) in &usage.seen {
            let (mode, choice) = &usage.choices[index];
            let has_own_threshold = mode.has(Mode::FAST_COMPLETION) && !settings.iter().any(is_set);
            let at = |index: usize| usage.choices.get(index).map(|(_, choice)| choice);
            let before = |index: usize| setting(at(index.checked_sub(1)?)?, at(index)?, has_own_threshold);
            let key = (mode.to_string(), choice, before(index), before(index + 1));
            let (sum, within_host) = sums.entry(key).or_insert((Seen::NOTHING, Total::default()));
            sum.add(seen);
            let peer = job.peer_rank(member, connection, 0).and_then(|peer| job.member(peer));
            if peer.is_some_and(|peer| peer.rank != member.rank && peer.host() == member.host()) {
                within_host.add(seen.total);
            }
        }
    }
    let row = |((mode, choice, from_setting, to_setting), (seen, within_host)): ((_, &Choice, _, _), (Seen, _))| {
        ProtocolRow {
            layer: UcxEvent::LAYER.name(),
            protocol: choice.protocol,
            multi_fragment: choice.is_multi_fragment,
            transport: choice.transport.clone(),
            mode,
            count: seen.total.count,
            bytes: seen.total.bytes,
            min_bytes: seen.min_bytes,
            max_bytes: seen.max_bytes,
            from_bytes: choice.from,
            to_bytes: (choice.to < u64::MAX).then_some(choice.to),
            from_setting,
            to_setting,
            near_from: seen.near_from,
            near_to: seen.near_to,
            within_host,
        }
    };
    sums.into_iter().map(row).collect()
}

/// What decides the size at which a choice starts.
fn setting(before: &Choice, choice: &Choice, has_own_rendezvous_threshold: bool) -> Option<&'static str> {
    let transport = choice.transport.split('/').next()?;
    Some(match (choice.protocol, choice.is_multi_fragment && before.protocol == choice.protocol) {
        _ if choice.from == 0 => return None,
        (Protocol::Unknown | Protocol::EagerShort, _) => return None,
        (Protocol::Rendezvous, _) if has_own_rendezvous_threshold => "UCX_RNDV_SEND_NBR_THRESH",
        (Protocol::Rendezvous, _) => "UCX_RNDV_THRESH",
        (Protocol::EagerBcopy, false) if before.protocol == Protocol::EagerZcopy => "UCX_ZCOPY_THRESH",
        (Protocol::EagerBcopy, false) => "UCX_BCOPY_THRESH",
        (Protocol::EagerZcopy, false) => "UCX_ZCOPY_THRESH",
        (Protocol::EagerZcopy, true) if transport == "tcp" => "UCX_TCP_RX_SEG_SIZE",
        (_, true) => match transport {
            "tcp" => "UCX_TCP_TX_SEG_SIZE",
            "self" => "UCX_SELF_SEG_SIZE",
            "sysv" | "posix" | "xpmem" => "UCX_MM_SEG_SIZE",
            _ if ["rc_", "dc_", "ud_"].iter().any(|family| transport.starts_with(family)) => "UCX_IB_SEG_SIZE",
            _ => return None,
        },
    })
}

/// The sizes of contiguous sends to other processes. No threshold matters to an empty one.
pub(crate) fn tagged_sizes(profiles: &[Profile]) -> Vec<TaggedSize> {
    let mut sums: BTreeMap<(u64, bool, bool), Total> = BTreeMap::new();
    for usage in profiles.iter().map(|profile| &profile.totals.protocols) {
        for (&(index, size), &total) in &usage.sizes {
            let (mode, choice) = &usage.choices[index];
            if size > 0
                && !mode.has(Mode::IOV | Mode::GENERIC | Mode::UNKNOWN | Mode::DEVICE_MEMORY)
                && !choice.transport.starts_with("self/")
            {
                sums.entry((size, mode.has(Mode::FAST_COMPLETION), mode.has(Mode::MULTI_SEND))).or_default().add(total);
            }
        }
    }
    let size = |((_, is_fast_completion, is_multi_send), Total { count, bytes })| TaggedSize {
        bytes: bytes / count,
        count,
        is_fast_completion,
        is_multi_send,
    };
    sums.into_iter().map(size).collect()
}
