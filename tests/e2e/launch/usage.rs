//! Options and their variables. Bad input gets one sentence and exit code 2.

use std::fs;

use commtrace_settings::variable;

use crate::harness::{assert_refused, commtrace, run, scratch};

#[test]
fn a_mistyped_option_or_verb_gets_a_suggestion() {
    for (words, reason) in [
        ("run --max-sise 1m -- true", "did you mean '--max-size'?"),
        ("exec --rank 0 true", "did you mean '--ranks'?"),
        ("report --jsn", "did you mean '--json'?"),
        ("export --formt perfetto", "did you mean '--format'?"),
        ("export --format perfeto -o out", "did you mean 'perfetto'?"),
        ("reprot", "did you mean 'report'?"),
        ("lib --path", "'--path'"),
        ("doctor a b", "'b'"),
        ("run", "<COMMAND>"),
        ("run --append --overwrite true", "--overwrite"),
    ] {
        assert_refused(commtrace().args(words.split(' ')).current_dir(scratch().path()), reason);
    }
}

#[test]
fn a_bad_value_is_refused_before_the_job_starts_naming_its_flag_or_variable() {
    let dir = scratch();
    for (flag, name, value) in [
        ("--ranks", variable::RANKS, "7-3"),
        ("--max-size", variable::MAX_SIZE, "64 mbit"),
        ("--layers", variable::LAYERS, "mip"),
        ("--storage", variable::STORAGE, "nfs"),
        ("--clock", variable::CLOCK, "sundial"),
        ("--gpu-detail", variable::GPU_DETAIL, "all"),
        ("--python-sites", variable::PYTHON_SITES, "maybe"),
        ("--dlsym", variable::DLSYM, "maybe"),
        ("--debug", variable::DEBUG, "loud"),
        ("--debug-subsys", variable::DEBUG_SUBSYS, "net"),
    ] {
        for verb in ["run", "exec"] {
            assert_refused(commtrace().args([verb, flag, value, "touch", "ran"]).current_dir(&dir), flag);
            assert_refused(commtrace().args([verb, "touch", "ran"]).env(name, value).current_dir(&dir), name);
        }
    }
    assert_refused(commtrace().args(["run", "-o", "", "touch", "ran"]).current_dir(&dir), "empty");
    assert_refused(commtrace().args(["run", "-o", "/dev/null", "touch", "ran"]).current_dir(&dir), "not a directory");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn every_setting_has_a_flag_that_wins_over_its_variable() {
    let dir = scratch();
    let path = dir.path().to_str().unwrap();
    let values = [path, "mpi", "64 MiB", "0-7,12", "night", "local", path, "monotonic", "off", "warn", "^call"];
    let values = [&values[..], &["proxy", "on", "off", "off", "on", "on"]].concat();
    for verb in ["run", "exec"] {
        let mut command = commtrace();
        command.arg(verb).envs(variable::ALL.map(|name| (name, "overridden")));
        for (name, value) in variable::ALL.iter().zip(&values) {
            let flag = name.replace("COMMTRACE_", "--").replace('_', "-").to_lowercase();
            command.arg(flag).args((![variable::NCCL_LOG, variable::VERIFY_BUFFERS].contains(name)).then_some(value));
        }
        let ran = run(command.arg("printenv").args(variable::ALL)).succeeded();
        assert_eq!(ran.stdout.lines().collect::<Vec<_>>(), values);
    }
}

#[test]
fn a_time_may_be_written_as_for_slurm_but_not_as_a_bare_number() {
    let dir = scratch();
    let with = |time| {
        let mut command = commtrace();
        command.args(["run", "--hang-timeout", time, "true"]).current_dir(&dir);
        command
    };
    ["00:10:00", "1-00:00:00"].into_iter().for_each(|time| _ = run(&mut with(time)).succeeded());
    assert_refused(&mut with("90"), "'90' is not a time with a unit");
    assert_refused(&mut with("00:00:00"), "longer than 0");
}

#[test]
fn help_and_version_are_not_errors() {
    assert!(run(commtrace().args(["run", "--help"])).succeeded().stdout.contains("--max-size"));
    assert_eq!(
        run(commtrace().arg("--version")).succeeded().stdout,
        concat!("commtrace ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[test]
fn a_missing_empty_or_foreign_directory_is_named() {
    let dir = scratch();
    for name in ["empty", "foreign", "impostor"] {
        fs::create_dir(dir.path().join(name)).unwrap();
    }
    fs::write(dir.path().join("foreign/traces.otf2"), "another tool's trace").unwrap();
    fs::write(dir.path().join("impostor/notes.ctrace"), "our extension, and nothing else of ours").unwrap();
    for verb in [&["report"][..], &["report", "--json"], &["export", "--format", "perfetto", "-o", "out.pftrace"]] {
        for name in ["missing", "empty", "foreign", "impostor"] {
            assert_refused(commtrace().args(verb).arg(name).current_dir(&dir), name);
        }
        assert_refused(commtrace().args(verb).current_dir(dir.path().join("empty")), "trace");
    }
    assert!(!dir.path().join("out.pftrace").exists());
}
