//! What a thread did between its calls: samples of its stack, and the time in which it did not run its own code.

use serde::{Deserialize, Serialize};

use crate::{BlockKind, LocationId, PathNode, ProcessId, Site, Ticks, block::serialize, write_block};

/// A time between two records that is at least this long has its [`TimeUse`]s measured.
pub const MEASURED_INTERVAL: Ticks = Ticks(crate::record::SHORT_ENTER_TICKS);

/// What a thread spends time on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::FromRepr,
)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Computing,
    /// Until a time, or until another thread or process lets it go on.
    Sleeping,
    Io,
    /// Ready to run, without a core.
    Descheduled,
    PageFaults,
    #[default]
    Unknown,
}

impl Reason {
    /// What a thread was doing, for a sentence. Empty if that is not known.
    pub fn words(self) -> &'static str {
        match self {
            Self::Computing => "computing",
            Self::Sleeping => "sleeping",
            Self::Io => "doing I/O",
            Self::Descheduled => "waiting for a core",
            Self::PageFaults => "taking page faults",
            Self::Unknown => "",
        }
    }
}

/// The label of a block of samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SamplesHeader {
    pub location: LocationId,
    pub begin: Ticks,
    pub end: Ticks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub frames: Vec<PathNode>,
    /// Both lists are in the order of their times.
    pub stacks: Vec<StackSample>,
    pub uses: Vec<TimeUse>,
    /// False if some uses had to be left out.
    pub has_all_uses: bool,
    /// The CPUs on which the thread may run, if it waited for one and they are few.
    pub cpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackSample {
    pub at: Ticks,
    /// The time that it stands for.
    pub weight_us: u32,
    pub reason: Reason,
    /// The number of its innermost frame. As in a call's path, each frame is the address after its instruction.
    pub path: u32,
}

/// A part of the time between two records that did not go to computing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeUse {
    /// The time of the second record.
    pub end: Ticks,
    pub time_us: u64,
    pub reason: Reason,
}

/// Why a process has no samples of native code that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SamplingRefusal {
    /// With the value of `kernel.perf_event_paranoid`, which is above 2.
    Paranoid(i32),
    /// A seccomp filter might end the process for asking, so it did not ask.
    Seccomp,
    /// There was no locked memory left for the kernel's buffer.
    LockedMemory,
    /// With the errno.
    Failed(i32),
}

impl SamplesHeader {
    pub fn from_label(label: &[u8]) -> Option<Self> {
        postcard::from_bytes(label).ok()
    }

    pub fn to_label(self) -> Vec<u8> {
        serialize(&self)
    }
}

impl Samples {
    /// On disk, each time is a difference from the one before it in its list.
    pub fn write(mut self, process: ProcessId, header: SamplesHeader, out: &mut Vec<u8>) {
        self.convert_times(|before, time| (Ticks(time.0.wrapping_sub(before.0)), time));
        write_block(out, BlockKind::Samples, process, &header.to_label(), &serialize(&self));
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut samples: Self = postcard::from_bytes(payload).ok()?;
        samples.convert_times(|before, step| [Ticks(before.0.wrapping_add(step.0)); 2].into());
        Some(samples)
    }

    /// `convert` gets the last absolute time and an item's value, and gives the new value and the item's absolute time.
    fn convert_times(&mut self, convert: fn(Ticks, Ticks) -> (Ticks, Ticks)) {
        let next = |mut before, time: &mut Ticks| {
            (*time, before) = convert(before, *time);
            before
        };
        self.stacks.iter_mut().map(|it| &mut it.at).fold(Ticks(0), next);
        self.uses.iter_mut().map(|it| &mut it.end).fold(Ticks(0), next);
    }

    /// Innermost first.
    pub fn frames_of(&self, sample: &StackSample) -> impl Iterator<Item = Site> {
        PathNode::walk(sample.path, |number| self.frames.get(number.checked_sub(1)? as usize).copied())
    }
}
