//! The counters of this node's network ports, as the kernel gives them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use commtrace_format::PortCounters;

/// A host of containers has hundreds of interfaces. Those of real devices come first.
const MAX_INTERFACES: usize = 16;
/// TCP counts its retransmissions for the whole node, so it is a port of its own.
const TCP: &str = "tcp";

const INFINIBAND_ERRORS: [&str; 5] = [
    "counters/symbol_error",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "counters/link_error_recovery",
    "counters/link_downed",
];
/// Each of these makes a queue pair send again. Not every driver has them.
const INFINIBAND_RETRANSMISSIONS: [&str; 2] = ["hw_counters/packet_seq_err", "hw_counters/local_ack_timeout_err"];

pub enum Port {
    Interface(PathBuf),
    InfiniBand(PathBuf),
    Tcp,
}

fn entries(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|it| (it.file_name().display().to_string(), it.path()))
}

fn sum(directory: &Path, files: &[&str]) -> u64 {
    let read = |file: &&str| fs::read_to_string(directory.join(file)).ok()?.trim().parse::<u64>().ok();
    files.iter().filter_map(read).fold(0, u64::saturating_add)
}

/// Those that are not down, by name.
pub fn find() -> Vec<(String, Port)> {
    let is_down = |file: PathBuf| fs::read_to_string(file).map_or(true, |it| it.to_lowercase().contains("down"));
    let mut interfaces = Vec::from_iter(entries("/sys/class/net".as_ref()).filter(|(name, _)| name != "lo"));
    interfaces.sort_by_cached_key(|(name, path)| (!path.join("device").exists(), name.clone()));
    let interfaces = interfaces.into_iter().filter(|(_, path)| !is_down(path.join("operstate"))).take(MAX_INTERFACES);
    let mut ports = Vec::from_iter(interfaces.map(|(name, path)| (name, Port::Interface(path.join("statistics")))));
    for (device, path) in entries("/sys/class/infiniband".as_ref()) {
        let active = entries(&path.join("ports")).filter(|(_, path)| !is_down(path.join("state")));
        ports.extend(active.map(|(number, path)| (format!("{device}:{number}"), Port::InfiniBand(path))));
    }
    ports.push((TCP.into(), Port::Tcp));
    ports
}

impl Port {
    pub fn read(&self) -> PortCounters {
        match self {
            Self::Interface(path) => PortCounters {
                sent_bytes: sum(path, &["tx_bytes"]),
                received_bytes: sum(path, &["rx_bytes"]),
                sent_packets: sum(path, &["tx_packets"]),
                errors: sum(path, &["rx_errors", "tx_errors"]),
                retransmissions: 0,
            },
            // Data is counted in words of four bytes.
            Self::InfiniBand(path) => PortCounters {
                sent_bytes: sum(path, &["counters/port_xmit_data"]).saturating_mul(4),
                received_bytes: sum(path, &["counters/port_rcv_data"]).saturating_mul(4),
                sent_packets: sum(path, &["counters/port_xmit_packets"]),
                errors: sum(path, &INFINIBAND_ERRORS),
                retransmissions: sum(path, &INFINIBAND_RETRANSMISSIONS),
            },
            Self::Tcp => {
                // A line of names, and then one of values.
                let text = fs::read_to_string("/proc/net/snmp").unwrap_or_default();
                let lines = Vec::from_iter(text.lines().filter(|line| line.starts_with("Tcp:")));
                let value = |wanted: &str| {
                    let place = lines.first()?.split(' ').position(|name| name == wanted)?;
                    lines.get(1)?.split(' ').nth(place)?.parse().ok()
                };
                let [sent_packets, retransmissions] = ["OutSegs", "RetransSegs"].map(|it| value(it).unwrap_or(0));
                PortCounters { sent_packets, retransmissions, ..PortCounters::default() }
            }
        }
    }
}
