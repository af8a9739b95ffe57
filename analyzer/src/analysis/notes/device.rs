//! The notes on work of NCCL, RCCL and HCCL whose times are missing or inexact.

use commtrace_format::{Layer, Layers, Milestone};

use super::Notes;
use crate::analysis::{
    device_profile::DeviceProfile,
    report::{Report, Timing},
};

pub fn add(notes: &mut Notes, report: &Report) {
    notes.about(|profile| profile.member.trace.reached(Milestone::ProfilerWithoutRoom), |ranks| {
        format!(
            "Some or all kernels of {ranks} were not timed: this NCCL would crash unless /dev/shm has 40 MiB for each rank and communicator. Make that larger."
        )
    });
    let Notes { profiles, sentences: notes } = notes;
    let devices = || profiles.iter().map(|profile| &profile.totals.device);
    let total = |field: fn(&DeviceProfile) -> u64| devices().map(field).fold(0, u64::saturating_add);
    let [timed, untimed] =
        devices().fold([Layers::NONE; 2], |[timed, untimed], it| [timed.union(it.timed), untimed.union(it.untimed)]);
    for layer in untimed.iter() {
        let name = layer.name().to_uppercase();
        let why = match layer {
            Layer::Hccl => "It has no profiler interface.",
            Layer::Rccl => "The profiler plugin needs version 2.27 or later, and under 2.27 must be switched on.",
            _ => "The profiler plugin needs version 2.27 or later, and must not be switched off.",
        };
        notes.push(match timed.contains(layer) {
            false => format!("Only enqueue times are known for {name}, so there is no bandwidth, and replays of graphs are not seen. {why}"),
            true => format!(
                "Only enqueue times are known for {} operations: they did not finish, or {name} ran no kernel for them that it tells of.",
                total(|it| it.untimed_count)
            ),
        });
    }
    if let count @ 1.. = total(|it| it.out_of_step) {
        notes.push(format!(
            "Only enqueue times are known for {count} operations: the library gave them the times of other kernels, as NCCL before 2.32 does once a communicator has had an all-to-all or another send to itself."
        ));
    }
    if report.collectives.iter().any(|row| row.timing == Timing::Observed) {
        notes.push("Times on the device are those at which the host noticed each kernel start and stop.".into());
    }
    if let captured @ 1.. = total(|it| it.captured_calls) {
        notes.push(format!(
            "{captured} calls were captured into graphs, which ran them {} times. Collectives count the runs; functions and messages count the calls. Timing their kernels slows graphs down; --gpu-detail calls does not.",
            total(|it| it.replays)
        ));
    }
    if let count @ 1.. = total(|it| it.without_call) {
        notes.push(format!("{count} operations ran on a device with no call of their own, as a graph's do when it is replayed. Only collectives count them."));
    }
    if !report.collectives.is_empty() && report.dropped_calls > 0 {
        notes.push("Collectives and times on the device cover only what the size cap kept.".into());
    }
}
