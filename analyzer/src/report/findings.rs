//! What the report points out about a job's use of UCX.

use std::collections::BTreeMap;

use super::{Finding, Report, rows::ProtocolRow};
use crate::{
    job::Job,
    ops::{Rules, UcxEvent},
    units::sum,
};

/// A mass of messages is at least this many, and at least this fraction of all.
const MASS: u64 = 100;
const MASS_SHARE: u64 = 4;

pub(crate) fn findings(job: &Job, report: &Report) -> Vec<Finding> {
    tcp_within_host(job, report).into_iter().chain(idle(job, report)).chain(at_thresholds(&report.protocols)).collect()
}

fn tcp_within_host(job: &Job, report: &Report) -> Option<Finding> {
    let over_tcp = report.protocols.iter().filter(|row| row.transport.contains("tcp/"));
    let count = Some(sum(over_tcp.map(|row| row.within_host.count))).filter(|&count| count > 0)?;
    let settings = job.members.iter().filter_map(|member| member.trace.ucx()).flat_map(|it| &it.settings);
    let advice = match settings.into_iter().find(|(name, _)| name == "UCX_TLS") {
        Some((_, allowed)) => format!("UCX_TLS is {allowed}; let it include sm for shared memory."),
        None => {
            "For shared memory, ranks must share /dev/shm and an IPC namespace, and connect by worker address.".into()
        }
    };
    let message = format!("{count} messages between ranks on one host went over TCP. {advice}");
    Some(Finding::hint("tcp_within_host", message))
}

fn idle(job: &Job, report: &Report) -> Option<Finding> {
    let is_recorded = |member: &crate::job::Member| member.trace.ucx().is_some_and(|library| library.is_known);
    let between_ranks = |layer: &str| {
        report.messages.get(layer).is_some_and(|it| it.unknown > 0 || it.pairs.iter().any(|pair| pair.from != pair.to))
            || report.accesses.iter().any(|row| row.layer == layer && row.target != Some(row.origin))
    };
    let may_use_ucx = |layer: &str| layer.parse().is_ok_and(|it| Rules::of(it).may_use_ucx);
    let has_mpi_traffic = report.functions.iter().any(|row| may_use_ucx(row.layer) && row.cost.bytes > 0);
    if job.size < 2 || !has_mpi_traffic || between_ranks(UcxEvent::LAYER.name()) || !job.members.iter().any(is_recorded)
    {
        return None;
    }
    let advice = match &report.runtime {
        runtime if runtime.contains("Open MPI") => {
            " To make Open MPI use it, set OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any."
        }
        runtime if runtime.contains("MPICH") => {
            " On one host MPICH uses its own shared memory, unless MPIR_CVAR_NOLOCAL=1."
        }
        _ => "",
    };
    Some(Finding::hint("ucx_idle", format!("UCX was initialised, but carried nothing between ranks.{advice}")))
}

fn at_thresholds(rows: &[ProtocolRow]) -> impl Iterator<Item = Finding> {
    let all = sum(rows.iter().map(|row| row.count));
    let mut near: BTreeMap<(u64, &str), u64> = BTreeMap::new();
    for row in rows {
        let lower = row.from_setting.map(|setting| ((row.from_bytes, setting), row.near_from));
        let upper = row.to_setting.zip(row.to_bytes).map(|(setting, to)| ((to + 1, setting), row.near_to));
        for (boundary, count) in lower.into_iter().chain(upper) {
            *near.entry(boundary).or_default() += count;
        }
    }
    let is_tunable = |setting: &str| setting.contains("RNDV") || setting.contains("ZCOPY");
    near.into_iter()
        .filter(move |&((_, setting), count)| is_tunable(setting) && count >= MASS.max(all / MASS_SHARE))
        .map(move |((bytes, setting), count)| Finding::hint("at_threshold", format!(
                "{count} of {all} tagged messages are within an eighth of {bytes} bytes, where {setting} changes their \
                 protocol. `commtrace tune` measures which is faster."
            )))
}
