//! What went through each node's network ports, and the hosts whose errors stand out.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use commtrace_format::PortCounters;
use itertools::Itertools;
use serde::Serialize;

use super::{Finding, Report};
use crate::{job::Job, units::count};

const MIN_ERRORS: u64 = 10;
const MIN_RETRANSMISSIONS: u64 = 100;
/// TCP sends up to one packet in a hundred again on a busy link that loses none.
const MAX_PACKETS_PER_RETRANSMISSION: u64 = 50;
/// Beside the median of the other hosts.
const MIN_RATIO: u64 = 10;
const MAX_FINDINGS: usize = 3;

#[derive(Debug, Serialize, BorshSerialize, BorshDeserialize)]
pub struct PortRow {
    pub host: String,
    pub port: String,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub sent_packets: u64,
    pub errors: u64,
    pub retransmissions: u64,
}

pub(super) fn rows(job: &Job) -> Vec<PortRow> {
    let mut rows = Vec::new();
    for (member, readings) in job.port_readers() {
        for (port, counters) in readings.last().iter().flat_map(|it| &it.ports) {
            let PortCounters { sent_bytes, received_bytes, sent_packets, errors, retransmissions } = *counters;
            let (host, port) = (member.host().0.into(), port.clone());
            rows.push(PortRow { host, port, sent_bytes, received_bytes, sent_packets, errors, retransmissions });
        }
    }
    rows
}

pub(super) fn findings(report: &Report) -> Vec<Finding> {
    // Within one host, packets are not lost on a link.
    let is_lossy = |it: &PortRow| {
        let least = MIN_RETRANSMISSIONS.max(it.sent_packets / MAX_PACKETS_PER_RETRANSMISSION);
        report.hosts.len() > 1 && it.retransmissions >= least
    };
    let mut findings = outliers(report, "errors", |it| it.errors, |it| it.errors >= MIN_ERRORS);
    findings.extend(outliers(report, "retransmissions", |it| it.retransmissions, is_lossy));
    findings
}

fn outliers(
    report: &Report,
    noun: &str,
    value: fn(&PortRow) -> u64,
    is_notable: impl Fn(&PortRow) -> bool,
) -> Vec<Finding> {
    let mut by_host = BTreeMap::from_iter(report.hosts.iter().map(|host| (host, 0u64)));
    for row in &report.network {
        by_host.entry(&row.host).and_modify(|sum| *sum = sum.saturating_add(value(row)));
    }
    // The median of all hosts but the worst.
    let sums = Vec::from_iter(by_host.into_values().sorted());
    let usual = sums.len().checked_sub(2).map(|last| sums[last / 2]);
    let stands_out = |it: &&PortRow| is_notable(it) && value(it) >= usual.unwrap_or(0).saturating_mul(MIN_RATIO);
    let describe = |row: &PortRow| {
        let others = usual.map_or(String::new(), |it| format!(", against {} on a typical other host", count(it)));
        let place = if row.port == "tcp" { "TCP".into() } else { format!("Port {}", row.port) };
        let message = format!(
            "{place} on host {} counted {} {noun} while the job ran{others}. That includes other jobs' traffic.",
            row.host,
            count(value(row))
        );
        let ranks = report.per_rank.iter().filter(|it| it.host == row.host).map(|it| it.rank).collect();
        Finding { ranks, ..Finding::hint("network_errors", message) }
    };
    let worst = report.network.iter().filter(stands_out).sorted_by_key(|it| std::cmp::Reverse(value(it)));
    worst.take(MAX_FINDINGS).map(describe).collect()
}
