//! What tests share. Each test is a process of its own, so it lies on disk, under a lock.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::LazyLock,
};

use super::{command::SCRATCH_PREFIX, repository, run, standin::tools};

/// A directory that `fill` has filled, in this run or an earlier one. It appears whole or not at all.
pub fn cached(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    fill_once(entry(name), fill)
}

/// As [`cached`], for other people's packages. They lie beside the tools, for every checkout.
pub fn downloaded(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    fill_once(tools().join("downloads").join(name), fill)
}

/// As [`cached`], for what depends on the whole checkout. It replaces that of an earlier run, and is tried only once.
pub fn cached_for_this_run(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let this_run = env::var("NEXTEST_RUN_ID").unwrap_or_else(|_| process::id().to_string());
    let dir = entry(name);
    let _lock = lock(&dir);
    let last_run = dir.with_added_extension("run");
    if fs::read_to_string(&last_run).ok().as_ref() != Some(&this_run) {
        let _ = fs::remove_dir_all(&dir);
        fs::write(last_run, this_run).unwrap();
        fill_whole(&dir, fill);
    }
    assert!(dir.exists(), "an earlier test failed to make {name}");
    dir
}

fn entry(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache").join(name)
}

/// Keeps other tests from `dir` until the file is closed.
fn lock(dir: &Path) -> File {
    fs::create_dir_all(dir.parent().unwrap()).unwrap();
    let file = File::create(dir.with_added_extension("lock")).unwrap();
    file.lock().unwrap();
    file
}

fn fill_once(dir: PathBuf, fill: impl FnOnce(&Path)) -> PathBuf {
    let _lock = lock(&dir);
    if !dir.exists() {
        fill_whole(&dir, fill);
    }
    dir
}

fn fill_whole(dir: &Path, fill: impl FnOnce(&Path)) {
    let partial = dir.with_added_extension("partial");
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir(&partial).unwrap();
    fill(&partial);
    fs::rename(partial, dir).unwrap();
}

/// The file called `name` that `compiler` writes, given `-o`. It is built once, and no test may change it.
#[track_caller]
pub fn compiled(compiler: &mut Command, name: &str) -> PathBuf {
    let mut key = SOURCES.clone();
    format!("{compiler:?}").hash(&mut key);
    // An upgrade replaces the compiler, or a file or a folder that its arguments name.
    let programs = [compiler.get_program(), "gcc".as_ref()].map(|program| on_path(program.as_ref()));
    let named = compiler.get_args().map(|word| path_in(word.to_str().unwrap()).to_owned());
    for path in programs.into_iter().chain(named.filter(|path| path.is_absolute())) {
        path.metadata().and_then(|file| file.modified()).ok().hash(&mut key);
    }
    let build = |dir: &Path| drop(run(compiler.args(["-o", name]).current_dir(dir)).succeeded());
    cached(&format!("{name}-{:016x}", key.finish()), build).join(name)
}

/// Has `compiler` build `source` into `dir`, or copies there what it built for another test.
#[track_caller]
pub fn compile_into(compiler: &mut Command, source: &Path, dir: &Path) -> PathBuf {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let program = dir.join(name);
    let names_the_tests_files = |word: &str| {
        let searches = word.starts_with("-I") || word.starts_with("-L");
        word.contains(SCRATCH_PREFIX) || path_in(word).is_relative() && (searches || dir.join(word).exists())
    };
    if compiler.get_args().any(|word| names_the_tests_files(word.to_str().unwrap())) {
        run(compiler.arg("-o").arg(&program).current_dir(dir)).succeeded();
    } else {
        // Not `fs::copy`: a child that another thread forks meanwhile would keep the program open, and so busy.
        run(Command::new("cp").arg("--remove-destination").arg(compiled(compiler, name)).arg(&program)).succeeded();
    }
    program
}

/// The content of every file of ours that a test program may include.
static SOURCES: LazyLock<DefaultHasher> = LazyLock::new(|| {
    let mut key = DefaultHasher::new();
    let mut left = ["include", "tests/programs", "tests/standin"].map(|dir| repository().join(dir)).to_vec();
    while let Some(path) = left.pop() {
        if !path.is_dir() {
            (&path, fs::read(&path).unwrap()).hash(&mut key);
        } else if !path.ends_with("__pycache__") {
            left.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            left.sort();
        }
    }
    key
});

fn path_in(argument: &str) -> &Path {
    Path::new(argument.strip_prefix("-I").or(argument.strip_prefix("-L")).unwrap_or(argument))
}

fn on_path(program: &Path) -> PathBuf {
    let dirs = env::var_os("PATH").unwrap();
    env::split_paths(&dirs).map(|dir| dir.join(program)).find(|path| path.exists()).unwrap_or_default()
}
