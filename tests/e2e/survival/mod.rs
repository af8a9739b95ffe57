//! The two promises: never harm the job, and never lose the trace.

mod attempts;
mod damage;
mod disk;
mod harmless;
mod hosts;
mod kills;
mod loading;
mod network;
mod pack;
