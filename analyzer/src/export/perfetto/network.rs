//! Draws the counters of each node's network ports.

use commtrace_format::{PortCounters, PortReading};

use super::{Selection, Sequence, tracks};
use crate::job::Job;

type Count = fn(&PortCounters) -> u64;

/// Each with its name, and whether it counts bytes.
const COUNTERS: [(&str, Count, bool); 4] = [
    ("sent", |it| it.sent_bytes, true),
    ("received", |it| it.received_bytes, true),
    ("errors", |it| it.errors, false),
    ("retransmissions", |it| it.retransmissions, false),
];

pub(super) fn write_network(out: &mut Sequence, job: &Job, selection: &Selection) {
    let hosts = job.members.iter().filter(|it| selection.ranks[it.rank.0 as usize]).map(|it| it.host());
    let hosts = rustc_hash::FxHashSet::from_iter(hosts);
    let (readers, window, mut numbers) = (job.port_readers(), selection.window, 0..);
    for (index, (member, readings)) in readers.into_iter().filter(|it| hosts.contains(&it.0.host())).enumerate() {
        (index == 0).then(|| out.declare(tracks::network()));
        let ports = readings.last().into_iter().flat_map(|it| &it.ports);
        for ((port, last), (name, count, is_bytes)) in ports.flat_map(|it| COUNTERS.map(|counter| (it, counter))) {
            if count(last) == 0 {
                continue;
            }
            let number = numbers.next().unwrap_or_default();
            out.declare(tracks::port(number, format!("{} {port} {name}", member.host().0), is_bytes));
            let value = |it: &PortReading| it.ports.iter().find(|it| it.0 == *port).map_or(0, |it| count(&it.1));
            // The last reading is made after the last call.
            let values = readings.iter().map(|it| (member.clock.time(it.at).min(job.end()), value(it)));
            let before = values.clone().take_while(|it| it.0 <= window.begin).last().map_or(0, |it| it.1);
            out.counter(tracks::port_uuid(number), window.begin, before);
            for (time, value) in values.filter(|it| window.begin < it.0 && it.0 <= window.end) {
                out.counter(tracks::port_uuid(number), time, value);
            }
        }
        out.flush();
    }
}
