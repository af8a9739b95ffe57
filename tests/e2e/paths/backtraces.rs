//! Paths against glibc's `backtrace()`, on generated call trees.

use std::{collections::BTreeMap, fs, path::Path};

use crate::harness::{Mpi, Trace, evidence::rows, repository, run, runtimes, scratch};

const NODES: usize = 12;

/// A function with a random kind of frame, which goes on in one of four random ways.
fn node(number: usize, random: &mut fastrand::Rng) -> String {
    let frame = random.choice([
        "char *frame = NULL;",
        "char frame[40];",
        "char frame[70000];",
        "char *frame = alloca(16 + route % 7 * 48);",
        "char frame[1 + route % 5 * 100];",
        "char aligned[64] __attribute__((aligned(64))), *frame = alloca(route % 3 * 64); sink += (long)aligned;",
    ]);
    let way = |case| {
        let next = format!("node_{}", if random.u8(..4) == 0 { number } else { random.usize(..NODES) });
        let call = match random.u8(..10) {
            0 => format!("through_signal({next}, route >> 2, depth - 1)"),
            1 => format!("through_plugin({next}, route >> 2, depth - 1)"),
            2 | 3 => format!("Node *volatile pointer = {next}; pointer(route >> 2, depth - 1)"),
            4 | 5 => format!("return {next}(route >> 2, depth - 1)"),
            _ => format!("{next}(route >> 2, depth - 1)"),
        };
        format!("case {case}: {{ {call}; break; }}")
    };
    let (frame, ways) = (frame.unwrap(), String::from_iter((0..4).map(way)));
    format!(
        "NODE node_{number}(unsigned long route, int depth) {{ {frame} sink += (long)frame;
            if (depth <= 0) leaf(route, depth); else switch (route & 3) {{ {ways} }}
            sink++; }}\n"
    )
}

fn build(mpi: Mpi, dir: &Path, seed: u64, flags: &[&str]) {
    let (mut random, header) = (fastrand::Rng::with_seed(seed), repository().join("tests/programs/paths/oracle.h"));
    let declarations = (0..NODES).map(|number| format!("Node node_{number};\n"));
    let source = String::from_iter(declarations.chain((0..NODES).map(|number| node(number, &mut random))));
    fs::write(dir.join("tree.c"), source).unwrap();
    let compile = |arguments: &[&str]| {
        let mut compiler = mpi.compiler("mpicc");
        compiler.args(mpi.conda_prefix().map(|prefix| format!("-Wl,-rpath,{}/lib", prefix.display())));
        run(compiler.args(flags).arg("-include").arg(&header).args(arguments).current_dir(dir)).succeeded();
    };
    compile(&["tree.c", "-pthread", "-rdynamic", "-s", "-o", "tree"]);
    for (name, frame, file) in [("plugin_one", 200, "first.so"), ("plugin_two", 400, "second.so")] {
        compile(&[
            "-shared",
            "-fPIC",
            "-xc",
            "/dev/null",
            &format!("-DPLUGIN={name}"),
            &format!("-DFRAME={frame}"),
            "-o",
            file,
        ]);
    }
}

#[test]
fn paths_equal_glibcs_backtraces() {
    let builds = [
        &["-O2", "-fomit-frame-pointer", "-fno-reorder-blocks-and-partition"][..],
        &["-O0"],
        &["-O1", "-fno-omit-frame-pointer"],
    ];
    for (seed, flags) in (0..6).zip(builds.into_iter().cycle()) {
        let (dir, mpi) = (scratch(), runtimes()[seed as usize % 2]);
        build(mpi, dir.path(), seed, flags);
        let trace = Trace::at(dir.path().join("trace"));
        let ran = trace.record(mpi.launch(1, "./tree").current_dir(dir.path())).succeeded();
        let mut expected = BTreeMap::new();
        for line in ran.stdout.lines().filter_map(|line| line.strip_prefix("path ")) {
            let mut frames = Vec::from_iter(line.split(' '));
            while frames.pop_if(|frame| *frame == "libc" || frame.starts_with("_start+")).is_some() {}
            *expected.entry(frames.join(" ")).or_insert(0) += 2;
        }
        let mut found = BTreeMap::new();
        for row in rows(&trace.report(), "paths").iter().filter(|row| row["function"] == "MPI_Iprobe") {
            let sites = row["path"].as_array().unwrap().iter().map(|frame| frame["site"].as_str().unwrap());
            let frames = Vec::from_iter(
                sites.map(|it| if it.contains("(libc.so") { "libc" } else { it.split(' ').next().unwrap() }),
            );
            assert!(frames[0].starts_with("leaf+"), "{row}");
            *found.entry(frames[1..].join(" ")).or_insert(0) += row["calls"].as_u64().unwrap();
        }
        assert_eq!(expected.values().sum::<u64>(), 3200);
        assert!(expected.len() > 50, "seed {seed} gives only {} paths", expected.len());
        let differing = |one: &BTreeMap<String, u64>, other: &BTreeMap<_, _>| {
            Vec::from_iter(one.clone().into_iter().filter(|(path, calls)| other.get(path) != Some(calls)).take(3))
        };
        assert!(
            found == expected,
            "seed {seed}: {:#?} against {:#?}",
            differing(&found, &expected),
            differing(&expected, &found)
        );
    }
}
