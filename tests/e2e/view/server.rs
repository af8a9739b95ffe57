//! Whom the server answers, with what, and how it starts and ends.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use commtrace_synthetic::{Host, RankWriter, WORLD};

use super::Viewer;
use crate::harness::{
    Trace, assert_refused, commtrace,
    dataset::{foreign, store},
    runtimes, scratch,
};

const ROUTES: [&str; 9] = ["list", "about", "window", "findings", "summary", "graph", "node", "path", "perfetto"];

/// Some of the ranks of a job whose ranks each make `barriers` calls.
fn write_ranks(dir: &Path, ranks: &[u32], size: u32, barriers: u32) {
    fs::create_dir_all(dir).unwrap();
    for &rank in ranks {
        let mut writer = RankWriter::create(dir, rank, size, Host::default());
        (0..barriers).for_each(|_| writer.barrier(WORLD));
        writer.finish();
    }
}

#[track_caller]
fn assert_answer((status, text): (u16, String), expected: u16, part: &str) {
    assert!(status == expected && text.contains(part), "not {expected} with {part:?}: {text:.2000}");
}

#[test]
fn data_needs_this_starts_token() {
    let dir = scratch();
    write_ranks(&dir.path().join("job"), &[0, 1], 2, 1);
    let [viewer, other] = [(); 2].map(|()| Viewer::of(dir.path(), &[]));
    assert_eq!(viewer.token().len(), 32);
    for route in ROUTES {
        assert_eq!(viewer.ask(route, "name=job").0, 200, "{route}");
        for token in ["", "&token=", &format!("&token={}", other.token()), &format!("&token={:.31}", viewer.token())] {
            assert_answer(viewer.get(&format!("/api/{route}?name=job{token}")), 401, "whole address");
        }
    }
    // The page has no data, and says what is missing.
    assert_answer(viewer.get("/"), 200, "referrer-policy: no-referrer");
    assert_eq!(viewer.interrupt(), Some(0));
}

#[test]
fn a_foreign_host_is_refused_and_a_tunnels_port_is_not() {
    let dir = scratch();
    let viewer = Viewer::of(dir.path(), &[]);
    for target in ["/".into(), format!("/api/list?token={}", viewer.token())] {
        for host in ["other.example", "localhost.other.example", "127.0.0.1.example:80", "a.example@localhost", ""] {
            assert_answer(viewer.get_as(host, &target), 403, "host name");
        }
        for host in ["localhost:9999", "LOCALHOST", "127.0.0.1:1", "[::1]:8080"] {
            assert_eq!(viewer.get_as(host, &target).0, 200, "{host}");
        }
    }
}

#[test]
fn nothing_outside_the_given_paths_is_served() {
    let dir = scratch();
    let (inside, outside) = (dir.path().join("inside"), dir.path().join("outside"));
    write_ranks(&inside.join("job"), &[0], 1, 1);
    write_ranks(&outside, &[0], 1, 1);
    store(&foreign(), &inside.join("dataset"));
    fs::write(outside.join("secret"), "{\"op_param\": {\"cmd_type\": \"hidden words\"}}").unwrap();
    symlink(&outside, inside.join("link")).unwrap();
    fs::create_dir(inside.join("linked")).unwrap();
    symlink(outside.join("0.ctrace"), inside.join("linked/0.ctrace")).unwrap();
    fs::remove_file(inside.join("dataset/manifest.json")).unwrap();
    symlink(outside.join("secret"), inside.join("dataset/manifest.json")).unwrap();

    let viewer = Viewer::of(&inside, &[]);
    for route in &ROUTES[1..] {
        for name in ["../outside", "job/../../outside", "%2e%2e%2foutside", outside.to_str().unwrap(), "job%00"] {
            assert_answer(viewer.ask(route, &format!("name={name}")), 404, "no trace or dataset of that name");
        }
        for name in ["link", "linked", "dataset"] {
            assert_answer(viewer.ask(route, &format!("name={name}")), 422, "outside the given paths");
        }
    }
    for target in ["/../outside/secret", "/%2e%2e/outside/secret", "/app.js/../../outside/secret", "/job/0.ctrace"] {
        assert_eq!(viewer.get(&format!("{target}?token={}", viewer.token())).0, 404, "{target}");
    }
    let both = Viewer::of(&inside, &[".", "../outside"]);
    assert_eq!(["name=link", "name=linked"].map(|name| both.ask("about", name).0), [200; 2]);
}

#[test]
fn a_link_to_a_trace_is_listed_and_a_loop_of_links_is_not_followed() {
    let dir = scratch();
    write_ranks(&dir.path().join("runs/7"), &[0], 1, 3);
    symlink("runs/7", dir.path().join("latest")).unwrap();
    symlink("..", dir.path().join("runs/up")).unwrap();
    let viewer = Viewer::of(dir.path(), &[]);
    assert_answer(viewer.ask("list", ""), 200, r#""names":["latest","runs/7"]"#);
    assert_answer(viewer.ask("summary", "name=latest"), 200, "\"calls\":3,");
}

#[test]
fn a_port_in_use_is_named_unless_none_was_asked_for() {
    let dir = scratch();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_refused(commtrace().args(["view", "--port", &port]).arg(dir.path()), &format!("port {port} of"));
    assert_refused(commtrace().args(["view", "no such dir"]), "cannot read no such dir");

    let is_default_free = TcpListener::bind("127.0.0.1:8080").is_ok();
    let [first, second] = [(); 2].map(|()| Viewer::start(commtrace().arg("view").arg(dir.path())));
    assert_eq!(first.address() == "127.0.0.1:8080", is_default_free);
    assert_ne!(first.address(), second.address());
    assert_eq!(second.ask("list", "").0, 200);
}

#[test]
fn bad_input_is_named_and_the_server_goes_on() {
    let dir = scratch();
    write_ranks(&dir.path().join("job"), &[0, 1], 2, 1);
    store(&foreign(), &dir.path().join("damaged"));
    fs::write(dir.path().join("damaged/graph/graph.msgpack"), [0xdf, 0xff, 0xff, 0xff, 0xff]).unwrap();
    let viewer = Viewer::of(dir.path(), &[]);
    assert_answer(viewer.ask("graph", "name=damaged"), 422, "graph.msgpack");
    assert_answer(viewer.ask("graph", "name=job&from=soon"), 422, "'soon' is not a time");
    assert_answer(viewer.ask("graph", "name=job&layer=tcp"), 422, "tcp");
    assert_answer(viewer.ask("graph", "name=job&attempt=9"), 422, "attempt");
    assert_answer(viewer.ask("node", "name=job&node=4000000000"), 422, "no such node");
    assert_answer(viewer.ask("summary", "name=job"), 200, "\"calls\":2,");
}

#[test]
fn traces_that_appear_or_grow_are_read_again_and_a_jobs_parts_are_joined() {
    let dir = scratch();
    let viewer = Viewer::of(dir.path(), &[]);
    assert_answer(viewer.ask("list", ""), 200, "\"names\":[]");
    for barriers in [1, 3] {
        write_ranks(&dir.path().join("job"), &[0, 1], 2, barriers);
        assert_answer(viewer.ask("summary", "name=job"), 200, &format!("\"calls\":{},", 2 * barriers));
    }
    assert_answer(viewer.ask("node", "name=job&stamp=1"), 422, "have changed");

    write_ranks(&dir.path().join("a"), &[0], 2, 5);
    write_ranks(&dir.path().join("b"), &[1], 2, 5);
    let joined = Viewer::of(dir.path(), &["a", "b"]);
    assert_answer(joined.ask("summary", "name=a+and+1+more"), 200, "\"calls\":10,");
}

#[test]
fn run_open_shows_the_job_in_the_browser_and_keeps_its_exit_code() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let browser = dir.path().join("my browser");
    // The viewer's output is that of `run`, which the test reads.
    fs::write(&browser, "#!/bin/sh\necho \"$1\" >/proc/$PPID/fd/1\n").unwrap();
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    let job = mpi.launch(4, mpi.compile("view/nested.c", &[], dir.path()));
    let mut failing = std::process::Command::new("sh");
    failing.args(["-c", "\"$@\"; exit 7", "sh"]).arg(job.get_program()).args(job.get_args());
    failing.envs(job.get_envs().map(|(name, value)| (name, value.unwrap()))).current_dir(dir.path());

    let trace = Trace::at(dir.path().join("trace"));
    let viewer = Viewer::start(trace.command(&["--open"], &failing).env("BROWSER", browser));
    // Each rank starts, makes 5 steps of 11 calls, and ends. Two make one call more.
    let calls = format!("\"calls\":{},", 4 * (2 + 5 * 11) + 2);
    assert_answer(viewer.ask("summary", &format!("name={}", trace.dir.display())), 200, &calls);
    assert_eq!(viewer.interrupt(), Some(7));
}

#[test]
fn a_browser_may_have_arguments_a_place_for_the_address_and_alternatives() {
    let (dir, mpi) = (scratch(), runtimes()[0]);
    let job = mpi.launch(4, mpi.compile("view/nested.c", &[], dir.path()));
    // The viewer's output is that of `run`, and must begin with the address.
    for (number, browser) in [
        r#"sh -c 'echo "$1" >/proc/$PPID/fd/1' first"#,
        r#"no-such-browser --new-tab:sh -c 'echo "${0#url=}" >/proc/$PPID/fd/1' url=%s last"#,
    ]
    .into_iter()
    .enumerate()
    {
        let trace = Trace::at(dir.path().join(number.to_string()));
        let viewer = Viewer::start(trace.command(&["--open"], &job).env("BROWSER", browser));
        assert_eq!(viewer.ask("list", "").0, 200, "{browser}");
    }
}
