//! The counters of network ports.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{STEPS, assert_says, fields};
use crate::harness::{
    Trace,
    background::Background,
    cluster::{Cluster, NAMES},
    evidence::{rows, try_report},
    namespace::words,
    run, runtimes, scratch,
};

#[test]
fn a_veth_pair_agrees_with_ip() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (cluster, trace) = (Cluster::new(dir.path()), Trace::at(dir.path().join("trace")));
    let mut job = cluster.launcher(mpi);
    job.arg(mpi.compile(STEPS, &[], dir.path())).arg("bulk");
    run(&mut cluster.hosts[0].enter(&trace.command(&["--no-export"], &job))).succeeded();
    let report = trace.report();
    let query =
        "SELECT name, CAST(MAX(value) AS INTEGER) AS n FROM counter JOIN track ON track.id = track_id GROUP BY name";
    let tracks = trace.sql(&[], &[query]).remove(0);
    for (host, name) in cluster.hosts.iter().zip(NAMES) {
        let link = run(&mut host.enter(&words(&["ip", "-json", "-s", "link", "show", "wire"]))).succeeded().stdout;
        let link: Value = serde_json::from_str(&link).unwrap();
        let row = rows(&report, "network").iter().find(|it| it["host"] == name && it["port"] == "wire").unwrap();
        for (ours, theirs) in [("sent", "tx"), ("received", "rx")] {
            let [found, expected] =
                [&row[format!("{ours}_bytes")], &link[0]["stats64"][theirs]["bytes"]].map(|it| it.as_u64().unwrap());
            assert!(expected > 16 << 20 && found.abs_diff(expected) < expected / 100, "{found} and {expected}");
            assert!(tracks.contains(&json!({"name": format!("{name} wire {ours}"), "n": found})), "{tracks:?}");
        }
    }
    assert!(rows(&report, "network").iter().all(|it| it["errors"] == 0), "{}", report.0["network"]);
}

/// There is no InfiniBand here, so the test writes the kernel's files.
#[test]
fn errors_that_grow_on_one_host_are_a_finding() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let (cluster, trace) = (Cluster::new(dir.path()), Trace::at(dir.path().join("trace")));
    let set = |host: &str, file: &str, text: &str| {
        let file = dir.path().join(format!("{host}-class/infiniband/mlx5_0/ports/1/{file}"));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(dir.path().join("new"), format!("{text}\n"))
            .and_then(|()| fs::rename(dir.path().join("new"), file))
            .unwrap();
    };
    for (host, name) in cluster.hosts.iter().zip(NAMES) {
        // Those from before the job do not count.
        let initial = [("state", "4: ACTIVE"), ("counters/symbol_error", "5000"), ("counters/port_xmit_data", "10")];
        initial.iter().for_each(|(file, text)| set(name, file, text));
        let class = dir.path().join(format!("{name}-class"));
        fs::create_dir(class.join("net")).unwrap();
        std::os::unix::fs::symlink("/sys/devices/virtual/net/wire", class.join("net/wire")).unwrap();
        host.run(&["mount", "--bind", class.to_str().unwrap(), "/sys/class"]);
    }
    let mut job = cluster.launcher(mpi);
    job.arg(mpi.compile(STEPS, &[], dir.path())).arg("endless");
    let mut job = Background::start(&mut cluster.hosts[0].enter(&trace.command(&["--no-export"], &job)));
    let report_where = |dir: &Path, holds: &dyn Fn(&Value) -> bool| try_report(dir).map(|it| it.0).filter(holds);
    job.wait_for("both ranks", || report_where(&trace.dir, &|it| it["calls"].as_u64() > Some(20)));
    set("alpha", "counters/symbol_error", "5002");
    set("beta", "counters/port_xmit_data", "110");
    set("beta", "counters/symbol_error", "5300");
    set("beta", "hw_counters/packet_seq_err", "170");
    let ports = |report: &Value| -> Value {
        report["network"].as_array().unwrap().iter().filter(|it| it["port"] == "mlx5_0:1").cloned().collect()
    };
    let expected = json!([["alpha", 0, 2, 0], ["beta", 400, 300, 170]]);
    let is_read = |it: &Value| fields(&ports(it), "host sent_bytes errors retransmissions") == expected;
    let report = job.wait_for("the counters", || report_where(&trace.dir, &is_read));
    let found = Vec::from_iter(
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "network_errors" && it["message"].to_string().contains("mlx5")),
    );
    assert_eq!(fields(&json!(found), "ranks"), json!([[[1]], [[1]]]));
    assert_says(&found[0]["message"], "Port mlx5_0:1 on host beta counted 300 errors");
    assert_says(&found[1]["message"], "170 retransmissions");
}
