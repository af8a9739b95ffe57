//! The two promises: never harm the job, and never lose the trace.

mod attempts;
mod budget;
mod buffers;
mod damage;
mod descriptors;
mod disk;
mod failures;
mod harmless;
mod hosts;
mod kills;
mod lists;
mod loading;
mod network;
mod pack;
