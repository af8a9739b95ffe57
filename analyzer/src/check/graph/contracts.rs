//! What a collective promises: which ranks' input each range of each rank's output must hold.

use commtrace_format::CollectiveKind::{self, *};
use serde_json::Value;

use crate::{
    graph::{Declaration, Graph, List, Memory, Slice},
    job::Rank,
};

/// Input that is meant for one rank is numbered from that rank's multiple of this, wherever it lies in its buffer.
pub(crate) const BLOCK: u64 = 1 << 40;
const MAX_RANKS: u32 = 1 << 16;

/// By HCCL's number.
const ELEMENT_SIZES: [(&str, u64); 18] = [
    ("INT8", 1),
    ("INT16", 2),
    ("INT32", 4),
    ("FP16", 2),
    ("FP32", 4),
    ("INT64", 8),
    ("UINT64", 8),
    ("UINT8", 1),
    ("UINT16", 2),
    ("UINT32", 4),
    ("FP64", 8),
    ("BFP16", 2),
    ("INT128", 16),
    ("", 0),
    ("HIF8", 1),
    ("FP8E4M3", 1),
    ("FP8E5M2", 1),
    ("FP8E8M0", 1),
];

/// Each with HCCL's number and name.
const OPERATORS: [(u64, &str, CollectiveKind); 14] = [
    (1, "broadcast", Bcast),
    (2, "allreduce", Allreduce),
    (3, "reduce", Reduce),
    (4, "send", Fanout),
    (5, "receive", Fanout),
    (6, "allgather", Allgather),
    (7, "reducescatter", ReduceScatter),
    (8, "alltoallv", Alltoallv),
    (9, "alltoallvc", Alltoallv),
    (10, "alltoall", Alltoall),
    (11, "gather", Gather),
    (12, "scatter", Scatter),
    (16, "allgatherv", Allgatherv),
    (17, "reducescatterv", ReduceScatterv),
];

/// One rank's part.
pub(crate) struct Contract {
    /// The rank as the collective numbers it.
    pub rank: u32,
    pub name: &'static str,
    /// Each with the number of its first byte.
    pub inputs: Vec<(Slice, u64)>,
    /// Each with the ranks whose input it holds, and the number of its first byte there.
    pub outputs: Vec<(Slice, std::ops::Range<u32>, u64)>,
    pub output_address: u64,
}

impl Contract {
    /// `None` if the declaration makes no sense.
    pub(crate) fn of(it: &Declaration, rank: Rank, memories: [Memory; 2]) -> Option<Self> {
        let (own, all, is_root) = (it.rank, 0..it.size, it.rank == it.root);
        (it.size <= MAX_RANKS && all.contains(&own) && all.contains(&it.root)).then_some(())?;
        let slice = |side: usize, [length, offset]: [u64; 2]| {
            let offset = it.addresses[side].wrapping_add(offset);
            Slice { list: List::Source, group: 0, rank, memory: memories[side], offset, length }
        };
        let whole = |side| slice(side, [it.bytes, 0]);
        let block = |side: usize, peer: u32| {
            let even = [it.bytes, it.bytes.wrapping_mul(peer.into())];
            slice(side, it.blocks[side].get(peer as usize).copied().unwrap_or(even))
        };
        let (only, meant) = (|rank: u32| rank..rank + 1, u64::from(own) * BLOCK);
        let inputs = match it.kind {
            Bcast | Scatter if !is_root => Vec::new(),
            Bcast | Reduce | Allreduce | Gather | Allgather => vec![(whole(0), 0)],
            Scatter | ReduceScatter | Alltoall => {
                all.clone().map(|peer| (block(0, peer), u64::from(peer) * BLOCK)).collect()
            }
            _ => return None,
        };
        let outputs = match it.kind {
            Reduce | Gather if !is_root => Vec::new(),
            Bcast => vec![(whole(1), only(it.root), 0)],
            Reduce | Allreduce => vec![(whole(1), all, 0)],
            Gather | Allgather => all.map(|peer| (block(1, peer), only(peer), 0)).collect(),
            Scatter => vec![(whole(1), only(it.root), meant)],
            ReduceScatter => vec![(whole(1), all, meant)],
            _ => all.map(|peer| (block(1, peer), only(peer), meant)).collect(),
        };
        Some(Self { rank: own, name: it.kind.into(), inputs, outputs, output_address: it.addresses[1] })
    }
}

/// The error is the rest of a sentence about the manifest.
pub(crate) fn of_manifest(graph: &Graph, manifest: &serde_json::Value) -> Result<Vec<Contract>, &'static str> {
    let given = &manifest["op_param"];
    let plain = |key: &str| {
        let name = given[key].as_str()?.to_lowercase();
        Some(name.replace("hccl_cmd_", "").replace("hccl_data_type_", "").replace(['_', '-'], ""))
    };
    let names = |key: &str, number: u64, name: &str| {
        given[key] == number || plain(key).is_some_and(|it| it.eq_ignore_ascii_case(name))
    };
    let operator = OPERATORS.into_iter().find(|&(number, name, _)| names("cmd_type", number, name));
    let (.., kind) = operator.ok_or("names no operator that is known")?;
    let element = (0..).zip(ELEMENT_SIZES).find(|&(number, (name, size))| size > 0 && names("data_type", number, name));
    let (_, (_, unit)) = element.ok_or("names no data_type that is known")?;
    let (size, rank_at) = (graph.ranks, |key: &str| given[key].as_u64().and_then(|rank| u32::try_from(rank).ok()));
    let in_bytes = |list: &Value| {
        list.as_array()?.iter().map(|count| count.as_u64()?.checked_mul(unit)).collect::<Option<Vec<_>>>()
    };
    let packed = |lengths: &mut dyn Iterator<Item = u64>| {
        lengths
            .scan(0u64, |end, length| Some([length, std::mem::replace(end, end.wrapping_add(length))]))
            .collect::<Vec<_>>()
    };
    let counts = in_bytes(&given["v_data_des"]["counts"]).filter(|counts| counts.len() == size as usize);
    let blocks = counts.as_ref().map(|counts| {
        match in_bytes(&given["v_data_des"]["displs"]).filter(|it| it.len() == counts.len()) {
            Some(offsets) => counts.iter().zip(offsets).map(|(&length, offset)| [length, offset]).collect(),
            None => packed(&mut counts.iter().copied()),
        }
    });
    let matrix = in_bytes(&given["all2all_data_des"]["send_count_matrix"])
        .filter(|matrix| matrix.len() as u64 == u64::from(size).pow(2));
    let count =
        given["all2all_data_des"]["send_count"].as_u64().filter(|_| kind == Alltoall).or(given["data_count"].as_u64());

    let named = |name: &str| {
        Memory::Named(graph.memory_names.iter().position(|it| it == name).map_or(u32::MAX, |index| index as u32))
    };
    // A broadcast may work in place.
    let has_output = named("OUTPUT") != Memory::Named(u32::MAX);
    let memories =
        [named("INPUT"), named(if has_output || !matches!(kind, Bcast | Fanout) { "OUTPUT" } else { "INPUT" })];
    let contract = |rank: u32| {
        let (own, all) = (rank as usize, 0..size as usize);
        let root = match kind {
            Fanout => rank_at("src_rank")?,
            Bcast | Reduce | Gather | Scatter => rank_at("root").unwrap_or(0),
            _ => 0,
        };
        let (plain_kind, bytes, blocks) = match kind {
            Allgatherv => (Allgather, counts.as_ref()?[own], [Vec::new(), blocks.clone()?]),
            ReduceScatterv => (ReduceScatter, counts.as_ref()?[own], [blocks.clone()?, Vec::new()]),
            Alltoallv => {
                let (matrix, size) = (matrix.as_ref()?, size as usize);
                let sent = packed(&mut all.clone().map(|to| matrix[own * size + to]));
                (Alltoall, 0, [sent, packed(&mut all.map(|from| matrix[from * size + own]))])
            }
            _ => (if kind == Fanout { Bcast } else { kind }, count?.checked_mul(unit)?, Default::default()),
        };
        let declaration = Declaration { kind: plain_kind, rank, size, root, addresses: [0; 2], bytes, blocks };
        let mut contract = Contract::of(&declaration, Rank(rank), memories)?;
        if kind == Fanout && rank_at("dst_rank")? != rank || kind == Bcast && rank == root {
            contract.outputs.clear();
        }
        contract.name = if kind == Fanout { "send" } else { contract.name };
        Some(contract)
    };
    let contracts: Option<_> = (0..size).map(contract).collect();
    contracts.ok_or("lacks the counts or the ranks that its operator needs, or has too many ranks")
}
