//! The library is built without `mpi.h`, so this checks every declaration and constant against the real headers.

use std::{collections::BTreeSet, fmt::Write, path::PathBuf, process::Command};

use super::{
    abi::{Abi, COMBINERS, CountLayout, Family, REDUCTIONS, UNDEFINED},
    *,
};

const PRELUDE: &str = r#"
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <cstddef>
#include <cstdio>
#include <type_traits>
struct Any;
struct Long;
template <class T> struct Plain { using type = std::remove_const_t<T>; };
template <class T> struct Plain<T *> { using type = typename Plain<std::remove_const_t<T>>::type *; };
template <class Real, class Ours> constexpr bool fits =
    std::is_same_v<Ours, Any> ? (std::is_integral_v<Real> || std::is_pointer_v<Real>)
    : std::is_same_v<Ours, Long> || std::is_same_v<Ours, MPI_Count> ? std::is_integral_v<Real> && sizeof(Real) == 8
    : std::is_same_v<typename Plain<Real>::type, Ours>;
template <class... Ours, class... Real> constexpr bool declared(int (*)(Real...)) { return (fits<Real, Ours> && ...); }
#define CHECK(ours, real) if ((long)(ours) != (long)(real)) std::printf("%s is %ld\n", #real, (long)(real));
"#;

/// Debian's compilers, or conda-forge's in the extended suite.
fn compilers() -> Vec<(PathBuf, Abi)> {
    match std::env::var_os("COMMTRACE_TEST_CONDA").map(PathBuf::from) {
        None => vec![("mpicxx.openmpi".into(), Abi::OPEN_MPI), ("mpicxx.mpich".into(), Abi::MPICH)],
        Some(root) => vec![
            (root.join("openmpi/bin/mpicxx"), Abi::OPEN_MPI),
            (root.join("mpich/bin/mpicxx"), Abi::MPICH),
            (root.join("mpich/bin/mpicxx_abi"), Abi::STANDARD),
        ],
    }
}

fn output(command: &mut Command) -> String {
    let output = command.envs([("OMPI_CXX", "g++"), ("MPICH_CXX", "g++")]).output().expect("scripts/setup installs it");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn constants(abi: &Abi) -> Vec<(String, i64)> {
    let mut constants = vec![
        ("MPI_ANY_SOURCE", abi.any_source.into()),
        ("MPI_ANY_TAG", abi.any_tag.into()),
        ("MPI_PROC_NULL", abi.proc_null.into()),
        ("MPI_ROOT", abi.root.into()),
        ("MPI_UNDEFINED", UNDEFINED.into()),
        ("MPI_IN_PLACE", abi.in_place as i64),
        ("MPI_STATUS_IGNORE", abi.status_ignore as i64),
        ("MPI_STATUSES_IGNORE", abi.status_ignore as i64),
        ("sizeof(MPI_Request)", (abi.handle_mask.count_ones() / 8).into()),
        ("sizeof(MPI_File)", 8),
        ("sizeof(MPI_Status)", abi.status_size as i64),
        ("offsetof(MPI_Status, MPI_SOURCE)", abi.status_source as i64),
        ("offsetof(MPI_Status, MPI_TAG)", abi.status_source as i64 + 4),
        ("offsetof(MPI_Status, MPI_ERROR)", abi.status_source as i64 + 8),
        ("MPI_ERR_TRUNCATE", abi.err_truncate.into()),
        ("MPI_ERR_IN_STATUS", abi.err_in_status.into()),
        ("MPI_ERR_PENDING", abi.err_pending.into()),
        ("MPI_TAG_UB", abi.tag_ub.into()),
        ("MPI_MODE_NOCHECK", abi.assertions.no_check as i64),
        ("MPI_MODE_NOSTORE", abi.assertions.no_store as i64),
        ("MPI_MODE_NOPUT", abi.assertions.no_put as i64),
        ("MPI_MODE_NOPRECEDE", abi.assertions.no_precede as i64),
        ("MPI_MODE_NOSUCCEED", abi.assertions.no_succeed as i64),
        ("MPI_LOCK_EXCLUSIVE", abi.lock_exclusive.into()),
    ];
    constants.extend(["MPI_CART", "MPI_GRAPH", "MPI_DIST_GRAPH"].into_iter().zip(abi.topologies.map(i64::from)));
    constants.extend(match abi.status_count {
        CountLayout::Split(at) => vec![
            ("offsetof(MPI_Status, count_lo)", at as i64),
            ("offsetof(MPI_Status, count_hi_and_cancelled)", at as i64 + 4),
        ],
        CountLayout::Whole => vec![("offsetof(MPI_Status, _cancelled)", 12), ("offsetof(MPI_Status, _ucount)", 16)],
        CountLayout::Unknown => vec![],
    });
    let mut constants: Vec<_> = constants.into_iter().map(|(name, value)| (name.to_string(), value)).collect();
    let levels = ["SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE"].into_iter().zip(abi.thread_levels);
    constants.extend(levels.map(|(name, value)| (format!("MPI_THREAD_{name}"), value.into())));
    constants.extend(errors::classes(abi.family).map(|(name, value)| (name.to_string(), value.into())));
    let combiners = COMBINERS.iter().zip(abi.combiners);
    constants.extend(combiners.map(|(name, value)| (format!("MPI_COMBINER_{}", name.to_uppercase()), value.into())));
    if abi.family != Family::OpenMpi {
        let handles = [
            ("request_null", abi.request_null),
            ("comm_world", abi.comm_world),
            ("comm_self", abi.comm_self),
            ("comm_null", abi.comm_null),
            ("datatype_null", abi.datatype_null),
            ("group_null", abi.group_null),
            ("group_empty", abi.group_empty),
            ("op_null", abi.op_null),
            ("win_null", abi.win_null),
            ("file_null", abi.file_null),
        ];
        let handles = handles.into_iter().chain(REDUCTIONS.map(|(_, name)| name).into_iter().zip(abi.reductions));
        constants.extend(handles.map(|(name, value)| (format!("MPI_{}", name.to_uppercase()), value as i64)));
    }
    constants
}

#[test]
fn declarations_and_constants_agree_with_the_headers() {
    let declarations = [
        collectives::declarations(),
        communicators::declarations(),
        completion::declarations(),
        file_io::declarations(),
        lifecycle::declarations(),
        one_sided::declarations(),
        persistent::declarations(),
        point_to_point::declarations(),
        unrecorded::declarations(),
    ]
    .concat();
    let dir = tempfile::tempdir().unwrap();
    let (source, program) = (dir.path().join("check.cpp"), dir.path().join("check"));
    for (compiler, abi) in compilers() {
        std::fs::write(&source, PRELUDE).unwrap();
        let header = output(Command::new(&compiler).arg("-E").arg(&source));
        let declared: BTreeSet<_> = header.split(|c: char| !c.is_alphanumeric() && c != '_').collect();

        let mut text = PRELUDE.to_string();
        let present: Vec<_> = declarations.iter().filter(|(name, _)| declared.contains(name)).collect();
        assert!(present.len() > 190, "{compiler:?} has only {} of our functions", present.len());
        if abi.family == Family::Standard {
            assert_eq!(present.len(), declarations.len(), "the standard has every function that we wrap");
        }
        for (name, types) in present {
            let types: Vec<_> = types.iter().map(|forms| forms[usize::from(name.ends_with("_c"))]).collect();
            writeln!(text, "static_assert(declared<{}>({name}), \"{name}\");", types.join(", ")).unwrap();
        }
        text += "int main() {\n";
        for (name, value) in constants(&abi) {
            writeln!(text, "CHECK({value}, ({name}))").unwrap();
        }
        std::fs::write(&source, text + "}\n").unwrap();
        output(Command::new(&compiler).args(["-std=c++17", "-w", "-Wl,--as-needed", "-o"]).args([&program, &source]));
        let libraries = compiler.parent().unwrap().join("../lib");
        assert_eq!(output(Command::new(&program).env("LD_LIBRARY_PATH", libraries)), "", "{compiler:?}");
    }
}
