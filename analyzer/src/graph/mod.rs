//! The task graph: what depended on what, folded until it can be read. `docs/graph.md` says what is in it.

mod agreement;
mod annotation;
mod build;
mod collectives;
mod epochs;
mod extract;
mod fold;
mod helpers;
mod hints;
mod labels;
mod layout;
mod links;
mod locations;
mod memory;
mod model;
mod names;
mod nesting;
mod operations;
mod order;
mod outline;
mod pairing;
mod program;
mod repeats;
mod segments;
pub(crate) mod shmem;
mod streams;
mod structure;
mod sums;
mod tasks;

use std::time::Duration;

use agreement::Folding;
pub use annotation::{Annotation, Declaration, Lock, Symmetric};
pub use commtrace_format::Layer;
use extract::Extract;
pub use hints::Hints;
use labels::Role;
pub(crate) use layout::lay_out;
use links::Omissions;
use locations::{Cursor, Locations, Owner};
pub use memory::{Buffer, Stride, UNKNOWN_HOLES};
pub use model::{
    Carried, Cell, Edge, EdgeKind, Extras, Graph, Label, List, Location, Loop, LoopTotals, Memory, Name, Node, NodeId,
    Rare, RareOfEdge, Runs, Slice, State, task,
};
pub(crate) use names::{BUFFER_PREFIX, UNKNOWN_MEMORY, WINDOW_PREFIX, memory_name, node_name};
pub use order::{Strength, Successors, positions};
pub(crate) use order::{components, node_on_cycle};
use outline::Outline;
pub use pairing::Pairing;
pub use program::PerIteration;
pub(crate) use segments::{Segment, read_segments};

use crate::{
    error::Error,
    job::{Job, Nanos, Progress, Span, Window},
    ops::Rules,
};

/// A graph that is to be folded is read up to this many times its budget.
const FOLDING_ALLOWANCE: u64 = 100;
/// Ids have 32 bits, and a rank may take twice its share.
const MAX_NODES: u64 = 1 << 29;
/// Where a trace is read in segments, each rank has its own ids.
const MAX_NODES_OF_RANK: usize = 4_000_000_000;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub ranks: &'a dyn Fn(u32) -> bool,
    pub window: Window,
    pub region: Option<&'a str>,
    /// `None` for the program's own calls, in any layer.
    pub layer: Option<Layer>,
    pub folds: bool,
    pub max_nodes: Option<u64>,
    /// How far the trace is read before folding, if that is to be less than the budget allows.
    pub max_tasks: Option<u64>,
    /// By rank, a time that stands in place of the window. It may be empty.
    pub spans: &'a [Span],
    pub keeps_iterations: bool,
}

impl Default for Options<'_> {
    /// The whole job, folded.
    fn default() -> Self {
        Self {
            ranks: &|_| true,
            window: Window::Between(None, None),
            region: None,
            layer: None,
            folds: true,
            max_nodes: None,
            max_tasks: None,
            spans: &[],
            keeps_iterations: false,
        }
    }
}

/// By the start of their loop, from each one's first call to its last.
pub type Iterations = rustc_hash::FxHashMap<NodeId, Vec<Span>>;

pub struct TaskGraph {
    pub graph: Graph,
    /// How many nodes it has when it is unfolded.
    pub tasks: u64,
    /// Where the budget ended it, counted from the job's first call.
    pub cut: Option<Duration>,
    /// Sentences about what it leaves out.
    pub notes: Vec<String>,
    /// Empty unless they are to be kept.
    pub iterations: Iterations,
}

impl TaskGraph {
    pub fn of(job: &Job, options: &Options, progress: Progress) -> Result<Self, Error> {
        let budget = options.max_nodes.unwrap_or(MAX_NODES).min(MAX_NODES);
        let allowance =
            (budget * if options.folds { FOLDING_ALLOWANCE } else { 4 }).min(options.max_tasks.unwrap_or(u64::MAX));
        let extract = Extract::new(job, options, allowance.clamp(1 << 20, MAX_NODES) as usize)?;
        let Built { mut graph, tasks, cut, omissions, iterations } =
            if options.folds { folded } else { unfolded }(&extract, budget as usize, progress)?;
        if tasks == 0 {
            return Err(Error::EmptySelection(match cut {
                Some(_) => format!(
                    "not even the first calls fit in {budget} nodes; raise --max-nodes, or choose fewer --ranks"
                ),
                None => "there is no call in the chosen ranks, window, region and layer".into(),
            }));
        }
        let mut notes = Vec::from_iter((omissions.loose_operations > 0).then(|| {
            format!(
                "{} collectives or one-sided accesses lack edges to other ranks: they follow a gap, their ranks disagree, \
                 the trace does not say who exchanges data, or a rank has more than {} separate sources.",
                omissions.loose_operations,
                collectives::MAX_SOURCES
            )
        }));
        if options.layer.is_none_or(|layer| Rules::of(layer).has_symmetric_memory) && shmem::is_old_trace(job) {
            notes.push(format!(
                "{} So a strided call's slices are UNKNOWN, and a slice on another rank has the address that the caller gave, \
                 which for a static variable is not where that rank has it.",
                shmem::OLD_TRACE_NOTE
            ));
        } else if omissions.unplaced_calls > 0 {
            notes.push(format!(
                "{} OpenSHMEM calls have an UNKNOWN slice: the trace lacks their target's symmetric memory, or the graph \
                 lacks a member of their collect.",
                omissions.unplaced_calls
            ));
        }
        if !options.folds {
            let dropped = break_cycles(&mut graph);
            notes.extend((dropped > 0).then(|| {
                format!("{dropped} edges between ranks are left out, since they would close a cycle: the trace is damaged, or its calls are mismatched.")
            }));
        }
        graph.drop_empty_locations();
        graph.number_notifies();
        memory::compact(&mut graph);
        lay_out(&mut graph);
        Ok(Self { graph, tasks, cut: cut.map(|time| Duration::from_nanos(time.since(Nanos(0)))), notes, iterations })
    }
}

struct Built {
    graph: Graph,
    tasks: u64,
    cut: Option<Nanos>,
    omissions: Omissions,
    iterations: Iterations,
}

fn unfolded(extract: &Extract, budget: usize, progress: Progress) -> Result<Built, Error> {
    let mut unfolded = build::build(extract, progress)?;
    if unfolded.graph.nodes.len() > budget {
        let of_call = |time: &mut Nanos, node: &Node| {
            *time = if node.opens_call { node.span.begin } else { *time };
            Some(*time)
        };
        let mut times = Vec::from_iter(unfolded.graph.nodes.iter().scan(Nanos(0), of_call));
        unfolded.cut_at(*times.select_nth_unstable(budget).1);
    }
    let build::Unfolded { graph, cut, omissions, .. } = unfolded;
    Ok(Built { tasks: graph.nodes.len() as u64, graph, cut, omissions, iterations: Iterations::default() })
}

/// It reads the trace twice, to find the loops and to sum them up, and so never holds the unfolded graph.
fn folded(extract: &Extract, budget: usize, progress: Progress) -> Result<Built, Error> {
    let mut outline = Outline::read(extract, &|done, total| progress(done / 2, total))?;
    // An iteration that is cut in two is written out, so each try cuts a little earlier.
    let mut capacity = budget;
    let folding = loop {
        let folding = Folding::of(&outline);
        let mut times = fold::times_of_nodes(&outline, &folding);
        if times.len() <= budget {
            break folding;
        }
        outline.cut_at(*times.select_nth_unstable(capacity).1);
        capacity -= capacity.div_ceil(16);
    };
    let (tasks, cut, omissions) = (outline.tasks(), outline.cut, outline.omissions);
    let (graph, iterations) =
        fold::fold(extract, outline, folding, &|done, total| progress(done / 2 + total / 2, total))?;
    Ok(Built { graph, tasks, cut, omissions, iterations })
}

/// Gives the number of edges that had to go.
pub(crate) fn break_cycles(graph: &mut Graph) -> usize {
    // A rank's nodes are in the order of its calls, which has no cycle.
    let is_certain = |edge: &Edge| edge.from < edge.to && graph.rank_of(edge.from) == graph.rank_of(edge.to);
    let strengths = Vec::from_iter(
        graph.edges.iter().map(|edge| if is_certain(edge) { Strength::Certain } else { Strength::Remote }),
    );
    let constraints = graph.edges.iter().zip(&strengths).map(|(edge, &strength)| (edge.from, edge.to, strength));
    let positions = order::positions(graph, constraints);
    graph.edges.retain(|edge| positions[edge.from as usize] < positions[edge.to as usize]);
    strengths.len() - graph.edges.len()
}
