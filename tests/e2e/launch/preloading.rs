//! Under every launcher, each rank has the libraries that it has untraced, in their order, and ours.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use super::{RING, assert_ring, library_path};
use crate::harness::{
    Mpi, Trace, compile_without_mpi,
    namespace::{words, wrap},
    repository, run, runtimes, scratch,
    slurm::Slurm,
};

/// What the caller, a node's login scripts and a launcher's option preload. The program needs none of them.
const CALLERS: &str = "libm.so.6";
const NODES: &str = "libresolv.so.2 libanl.so.1";
const OPTIONS: &str = "libutil.so.1";

/// A directory that is also the home, with the program `./libraries`.
fn site() -> TempDir {
    let dir = scratch();
    compile_without_mpi("launch/libraries.c", &[], dir.path());
    fs::copy(repository().join("tests/programs/launch/ssh"), dir.path().join("ssh")).unwrap();
    run(Command::new("mkfifo").arg(dir.path().join("input"))).succeeded();
    dir
}

/// Runs `script` untraced and traced, each inside `enter`. In it `$X` is a library.
#[track_caller]
fn assert_same_libraries(dir: &Path, callers: Option<&str>, script: &str, enter: impl Fn(&Command) -> Command) {
    // Hydra dies of SIGPIPE if it passes on the end of its input when the job is over, so this input has no end.
    let script = &format!("exec <>input; {script}");
    let mut job = words(&["timeout", "--kill-after=5", "60", "sh", "-c", script]);
    job.env("X", OPTIONS).env("HOME", dir).envs(callers.map(|list| ("LD_PRELOAD", list))).current_dir(dir);
    // The library stays where it is under the real home.
    let ours = library_path();
    job.env("XDG_CACHE_HOME", Path::new(&ours).ancestors().nth(2).unwrap());
    let traced = Trace::at(dir.join("trace")).command(&["--no-export"], &job);
    let [untraced, traced] = [job, traced].map(|job| run(&mut enter(&job)).succeeded());

    let label = format!("{script}, with {callers:?}\n{}{}", traced.stdout, traced.stderr);
    let without = |line: &str, word: &str| {
        assert_eq!(line.split(' ').filter(|&it| it == word).count(), 1, "{word} in {label}");
        line.replace(&format!(" {word}"), "")
    };
    let mut expected = Vec::from_iter(untraced.stdout.lines());
    let mut found = Vec::from_iter(traced.stdout.lines().map(|line| without(&without(line, "traced"), &ours)));
    expected.sort();
    found.sort();
    assert!(!expected.is_empty(), "{untraced:?}");
    assert_eq!(found, expected, "{label}");
}

fn isolated(job: &Command) -> Command {
    wrap(Command::new(repository().join("tests/programs/launch/isolated")), job)
}

fn launchers(is_open_mpi: bool) -> impl Iterator<Item = Mpi> {
    runtimes().into_iter().filter(move |&mpi| mpi.is_open_mpi() == is_open_mpi && mpi != Mpi::Mpich5Abi)
}

fn set_profile(dir: &Path, has_own: bool) {
    fs::write(dir.join("profile"), if has_own { format!("export LD_PRELOAD='{NODES}'") } else { String::new() })
        .unwrap();
}

#[test]
fn under_open_mpi() {
    for mpi in launchers(true) {
        let dir = site();
        let hosts = "--mca plm_rsh_agent $PWD/ssh --host localhost,127.0.0.2";
        let mpirun = format!("{} --allow-run-as-root --bind-to none {hosts}", mpi.tool("mpirun").display());
        let check = |callers, script: &str| {
            assert_same_libraries(dir.path(), callers, &script.replace("mpirun", &mpirun), isolated)
        };
        let agent = if mpi == Mpi::OpenMpi4 { "orte_launch_agent" } else { "prte_launch_agent" };
        let daemon = if mpi == Mpi::OpenMpi4 { "orted" } else { "prted" };
        set_profile(dir.path(), false);
        check(Some(CALLERS), "mpirun -n 2 ./libraries");
        check(None, "mpirun -n 1 -x LD_PRELOAD=$X ./libraries a : -n 1 env LD_PRELOAD=$X ./libraries b");
        check(None, "OMPI_MCA_mca_base_env_list=\"A=1;LD_PRELOAD=$X\" mpirun -n 2 ./libraries");
        set_profile(dir.path(), true);
        check(Some(CALLERS), "mpirun -n 2 ./libraries");
        check(Some(CALLERS), "mpirun -x LD_PRELOAD -n 2 ./libraries");
        check(None, "mpirun -x LD_PRELOAD -n 2 ./libraries");
        check(None, "mpirun --mca mca_base_env_list LD_PRELOAD=$X -n 2 ./libraries");
        check(None, &format!("mpirun --mca {agent} 'nice {daemon}' -n 2 ./libraries"));

        let own = dir.path().join("agent");
        fs::write(&own, format!("LD_PRELOAD=$LD_PRELOAD:{OPTIONS} exec \"$@\"")).unwrap();
        let files = dir.path().join(if mpi == Mpi::OpenMpi4 { ".openmpi" } else { ".prte" });
        fs::create_dir(&files).unwrap();
        let parameter = format!("{agent} = sh {} {daemon}\n", own.display());
        fs::write(files.join("mca-params.conf"), parameter).unwrap();
        check(None, "mpirun -n 2 ./libraries");
    }
}

#[test]
fn under_hydra() {
    for mpi in launchers(false) {
        let dir = site();
        let remote = "-launcher ssh -launcher-exec $PWD/ssh -hosts 127.0.0.2";
        for (place, has_profile, callers) in
            [("-launcher fork", false, Some(CALLERS)), (remote, true, None), (remote, true, Some(CALLERS))]
        {
            set_profile(dir.path(), has_profile);
            let mpirun = format!("{} -iface lo {place}", mpi.tool("mpirun").display());
            for script in [
                "mpirun ./libraries",
                "mpirun -genvnone ./libraries",
                "HYDRA_ENV=none mpirun ./libraries",
                "mpirun -genvlist PATH,LD_PRELOAD ./libraries",
                "mpirun -genv LD_PRELOAD $X -genvnone ./libraries",
                "mpirun -genv LD_PRELOAD= ./libraries",
                "mpirun -envnone ./libraries a : -envlist LD_PRELOAD ./libraries b : -env LD_PRELOAD $X ./libraries c",
            ] {
                assert_same_libraries(dir.path(), callers, &script.replace("mpirun", &mpirun), isolated);
            }
        }
    }
}

#[test]
fn under_slurm() {
    let (slurm, dir) = (Slurm::start(), site());
    let check = |callers, script: &str| assert_same_libraries(dir.path(), callers, script, |job| slurm.login(job));
    for script in [
        "srun -N2 --export=ALL,LD_PRELOAD=$X ./libraries",
        "srun -J test --export NONE ./libraries",
        "srun --export=LD_PRELOAD=$X,PATH,LD_PRELOAD ./libraries",
        "SLURM_EXPORT_ENV=LD_PRELOAD=$X,ALL srun ./libraries",
    ] {
        [None, Some(CALLERS)].into_iter().for_each(|callers| check(callers, script));
    }
    check(Some(""), "srun --export=ALL,LD_PRELOAD=$X ./libraries");
    check(None, "SLURM_EXPORT_ENV=NONE srun /usr/bin/env LD_PRELOAD=$X ./libraries");
    check(None, "salloc -Q -n1 : -n1 srun ./libraries a : --export=ALL,LD_PRELOAD=$X ./libraries b");

    // With --wait, sbatch would look only every few seconds.
    run(Command::new("mkfifo").arg(dir.path().join("pipe"))).succeeded();
    fs::write(dir.path().join("variables"), format!("A=1\0LD_PRELOAD={OPTIONS}\0")).unwrap();
    for option in ["--export-file=variables", "--export=LD_PRELOAD=$X,ALL"] {
        check(None, &format!("sbatch -Q {option} --wrap 'srun ./libraries >pipe' >&2 && cat pipe"));
    }
}

/// Their daemons are started by srun, with the caller's environment and no shell.
#[test]
fn under_mpirun_in_a_slurm_allocation() {
    let (slurm, dir) = (Slurm::start(), site());
    for mpi in runtimes().into_iter().filter(|&mpi| mpi != Mpi::Mpich5Abi) {
        let options = if mpi.is_open_mpi() { "--bind-to none" } else { "-iface lo" };
        let script = format!("salloc -Q -N2 {} {options} -n 2 ./libraries", mpi.tool("mpirun").display());
        assert_same_libraries(dir.path(), Some(CALLERS), &script, |job| slurm.login(job));
    }
}

#[test]
fn a_job_that_srun_gives_a_library_is_recorded() {
    let (slurm, dir) = (Slurm::start(), scratch());
    // On some machines MPICH 5's UCX address is too long for a line of Slurm's PMI, and the job cannot start.
    let (mpi, trace) = (Mpi::Mpich4, Trace::at(dir.path().join("trace")));
    let mut srun = words(&["srun", "-N2", "--mpi=pmi2", &format!("--export=ALL,LD_PRELOAD={OPTIONS}")]);
    srun.arg(mpi.compile(RING, &[], dir.path())).env("UCX_TLS", "sm,self,tcp");
    let ran = run(&mut slurm.login(&trace.command(&["--no-export"], &srun))).succeeded();
    assert_eq!(ran.stdout, format!("LD_PRELOAD={OPTIONS}:{}\n", library_path()).repeat(2));
    assert_ring(&trace, 2);
}

#[test]
fn behind_env() {
    let dir = site();
    assert_same_libraries(dir.path(), Some(CALLERS), "nice env -u A LD_PRELOAD=$X ./libraries", isolated);
    let job = words(&["env", "-i", &format!("LD_PRELOAD={OPTIONS}"), "./libraries"]);
    let ran = run(Trace::at(dir.path().join("trace")).command(&[], &job).current_dir(&dir)).succeeded();
    assert!(["traced", OPTIONS, &library_path()].iter().all(|word| ran.stdout.contains(word)), "{ran:?}");
}
