//! How much more memory this process's job may use. Files in a tmpfs count against it.

use std::{fs, path::Path};

/// Where a version of the memory controller is mounted, and the names of its numbers.
struct Controller {
    root: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// In `memory.stat`: the cache of files, which the kernel gives up when memory is short.
    caches: [&'static str; 2],
}

const VERSION_1: Controller = Controller {
    root: "/sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    caches: ["total_active_file", "total_inactive_file"],
};
const VERSION_2: Controller = Controller {
    root: "/sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    caches: ["active_file", "inactive_file"],
};

/// Version 1 writes a number near 2^63 for no limit.
const NO_LIMIT: u64 = 1 << 62;

/// The least of what the machine and each cgroup around the process have left.
pub fn spare_memory() -> u64 {
    let of_machine = field(&read("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let groups = read("/proc/self/cgroup");
    let of_groups = groups.lines().filter_map(|line| {
        let (names, group) = line.split_once(':')?.1.split_once(':')?;
        let controller = match names {
            "" => VERSION_2,
            _ if names.split(',').any(|name| name == "memory") => VERSION_1,
            _ => return None,
        };
        // Slurm limits the job, above the task's own group. A container may see only its own group, as the root.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| controller.left_in(&Path::new(controller.root).join(group))).min()
    });
    of_groups.chain(of_machine).min().unwrap_or(u64::MAX)
}

impl Controller {
    fn left_in(&self, group: &Path) -> Option<u64> {
        let number = |name: &str| read(group.join(name)).trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min().filter(|&limit| limit < NO_LIMIT)?;
        let statistics = read(group.join("memory.stat"));
        let cache = self.caches.iter().filter_map(|name| field(&statistics, name)).sum();
        Some(limit.saturating_sub(number(self.usage)?.saturating_sub(cache)))
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}
