//! Call paths. They are stored as a tree, in which a path is the number of its innermost frame.

use serde::{Deserialize, Serialize};

use crate::{ModuleId, Site};

/// A deeper path keeps its innermost frames.
pub const MAX_FRAMES: usize = 128;

/// Frames are numbered from 1, each after its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathNode {
    /// 0 for the outermost frame.
    pub caller: u32,
    pub site: Site,
}

impl PathNode {
    /// The frames of the path that ends in frame `number`, innermost first, as far as `node` knows them.
    pub fn walk(mut number: u32, node: impl Fn(u32) -> Option<Self>) -> impl Iterator<Item = Site> {
        let next = move || {
            let node = node(number).filter(|it| it.caller < number)?;
            number = node.caller;
            Some(node.site)
        };
        std::iter::from_fn(next).take(MAX_FRAMES)
    }
}

/// Numbers the frames of paths, so that paths share their outer frames.
#[derive(Default)]
pub struct PathTree {
    numbers: rustc_hash::FxHashMap<PathNode, u32>,
    pub nodes: Vec<PathNode>,
}

impl PathTree {
    /// `frames` has the innermost first. Returns its number, which is 0 if there is none.
    pub fn add(&mut self, frames: &[Site]) -> u32 {
        frames.iter().rfold(0, |caller, &site| {
            *self.numbers.entry(PathNode { caller, site }).or_insert_with_key(|&node| {
                self.nodes.push(node);
                self.nodes.len() as u32
            })
        })
    }

    pub fn find(&self, frames: &[Site]) -> Option<u32> {
        frames.iter().try_rfold(0, |caller, &site| self.numbers.get(&PathNode { caller, site }).copied())
    }
}

impl Site {
    /// The site that stands for a whole path.
    pub fn of_path(number: u32) -> Self {
        Self { module: ModuleId::PATH, offset: number.into() }
    }

    pub fn path(self) -> Option<u32> {
        (self.module == ModuleId::PATH).then_some(self.offset as u32)
    }
}

/// Whose code a binary holds, as far as its name tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CodeOwner {
    #[default]
    Program,
    /// The C library, which starts each thread.
    CLibrary,
    /// The runtime of a language, or the kernel's.
    System,
    Communication,
    /// MPI's interface for Fortran or C++.
    Binding,
}

const OWNERS: [(CodeOwner, &str); 4] = [
    (CodeOwner::CLibrary, "libc.so libc-2. libpthread"),
    (
        CodeOwner::System,
        "libm.so libm-2. libmvec ld-linux ld-2. linux-vdso librt. librt-2. libdl. libdl-2. libgcc_s libstdc++ libc++ \
         libgfortran libquadmath libifcore libimf. libsvml. libintlc. libgomp libomp. libiomp5 libcommtrace",
    ),
    (
        CodeOwner::Binding,
        "libmpi_mpifh libmpi_usempi libmpi_cxx libmpichfort libmpifort libfmpich libmpichcxx libmpicxx",
    ),
    (
        CodeOwner::Communication,
        "libmpi.so libmpi_abi. libmpich.so libopen-pal libopen-rte libpmix. mca_ libmca_ liboshmem. libucp. libucs. libuct \
         libucm. libucc libfabric. libnccl. librccl. libhccl.",
    ),
];

impl CodeOwner {
    pub fn of(path: &[u8]) -> Self {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        let is_among = |starts: &str| starts.split(' ').any(|start| name.starts_with(start.as_bytes()));
        OWNERS.iter().find(|(_, starts)| is_among(starts)).map_or(Self::Program, |&(owner, _)| owner)
    }
}
