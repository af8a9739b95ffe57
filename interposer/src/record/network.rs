//! Reads the node's network counters with the pulse, in one process of each node.

use std::os::unix::fs::MetadataExt;

use commtrace_format::{PortCounters, PortReading};
use commtrace_settings::launcher_node_rank;

use crate::sys::{
    clock,
    config::config,
    ports::{self, Port},
};

/// A reading is at least this part of the job's age after the last, so a week has about 2,000.
const READINGS_PER_AGE: u64 = 256;
/// Some drivers ask their firmware. The time between readings is at least this many times their cost.
const MAX_COST: u64 = 1000;

struct Watched {
    name: String,
    port: Port,
    last: PortCounters,
    grown: PortCounters,
}

pub struct Network {
    ports: Vec<Watched>,
    namespace: u64,
    written: Vec<(String, PortCounters)>,
    /// In monotonic time.
    started_ns: u64,
    read_ns: u64,
    cost_ns: u64,
    /// How far the job's threads had written, and since when.
    position: (u64, u64),
}

impl Network {
    /// `None` if another process does it. With `--ranks`, the node's first may not be traced, so all do.
    pub fn start() -> Option<Self> {
        (launcher_node_rank().is_none_or(|rank| rank == 0) || config().ranks.is_some()).then_some(())?;
        let watch = |(name, port): (_, Port)| Watched { name, last: port.read(), port, grown: PortCounters::default() };
        let (ports, now) = (ports::find().into_iter().map(watch).collect(), clock::monotonic_ns());
        let namespace = std::fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
        Some(Self {
            ports,
            namespace,
            written: Vec::new(),
            started_ns: now,
            read_ns: now,
            cost_ns: 0,
            position: (0, now),
        })
    }

    /// For each second. While `position` stays the same, the time between readings doubles, so an idle trace hardly grows.
    pub fn read_if_due(&mut self, position: u64) -> Option<PortReading> {
        let now = clock::monotonic_ns();
        if position != self.position.0 {
            self.position = (position, now);
        }
        let idle_ns = self.read_ns.saturating_sub(self.position.1);
        let period_ns = ((now - self.started_ns) / READINGS_PER_AGE).max(idle_ns).max(MAX_COST * self.cost_ns);
        (now - self.read_ns >= period_ns).then_some(())?;
        let reading = self.read();
        (self.read_ns, self.cost_ns) = (now, clock::monotonic_ns() - now);
        reading
    }

    /// `None` if nothing has changed.
    pub fn read(&mut self) -> Option<PortReading> {
        for Watched { port, last, grown, .. } in &mut self.ports {
            let now = port.read();
            // An administrator may reset a counter.
            let add = |total: &mut u64, now: u64, last: u64| *total = total.saturating_add(now.saturating_sub(last));
            add(&mut grown.sent_bytes, now.sent_bytes, last.sent_bytes);
            add(&mut grown.received_bytes, now.received_bytes, last.received_bytes);
            add(&mut grown.sent_packets, now.sent_packets, last.sent_packets);
            add(&mut grown.errors, now.errors, last.errors);
            add(&mut grown.retransmissions, now.retransmissions, last.retransmissions);
            // A read that failed gives zeros.
            *last = if now == PortCounters::default() { *last } else { now };
        }
        let has_news = |it: &&Watched| PortCounters { sent_packets: 0, ..it.grown } != PortCounters::default();
        let ports = Vec::from_iter(self.ports.iter().filter(has_news).map(|it| (it.name.clone(), it.grown)));
        (ports != self.written).then(|| {
            self.written.clone_from(&ports);
            PortReading { at: clock::now(), namespace: self.namespace, ports }
        })
    }
}
