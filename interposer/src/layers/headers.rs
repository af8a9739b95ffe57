//! For tests: checks declarations and constants against a library's real headers.

use std::{fmt::Write, path::PathBuf, process::Command};

use crate::link::table::Declaration;

/// Two types are the same to us if they differ only in `const`.
const PRELUDE: &str = r"
#include <cstddef>
#include <type_traits>
template <class T> struct Plain { using type = std::remove_cv_t<T>; };
template <class T> struct Plain<T *> { using type = typename Plain<std::remove_cv_t<T>>::type *; };
template <class R, class... A> struct Plain<R(A...)> { using type = typename Plain<R>::type(typename Plain<A>::type...); };
template <class A, class B> constexpr bool same = std::is_same_v<typename Plain<A>::type, typename Plain<B>::type>;
";

/// conda-forge's Open MPI environment in the extended suite, which has UCX, UCC and OpenSHMEM.
pub fn conda_prefix() -> Option<PathBuf> {
    std::env::var_os("COMMTRACE_TEST_CONDA").map(|root| PathBuf::from(root).join("openmpi"))
}

/// Where `scripts/setup` puts the header and the library of NVIDIA's wheel.
pub fn nccl_prefix() -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("commtrace-dev/nccl/nvidia/nccl")
}

pub struct Check(String);

impl Check {
    pub fn of(headers: &[&str]) -> Self {
        Self(headers.iter().map(|header| format!("#include <{header}>\n")).collect::<String>() + PRELUDE)
    }

    pub fn add(&mut self, code: &str) {
        writeln!(self.0, "{code}").unwrap();
    }

    pub fn holds(&mut self, condition: &str) {
        self.add(&format!("static_assert({condition});"));
    }

    pub fn equals(&mut self, expression: &str, ours: impl TryInto<i128, Error: std::fmt::Debug>) {
        self.holds(&format!("(__int128)({expression}) == {}", ours.try_into().unwrap()));
    }

    pub fn field(&mut self, structure: &str, field: &str, offset: usize, size: usize) {
        self.equals(&format!("offsetof({structure}, {field})"), offset);
        self.equals(&format!("sizeof((({structure} *)0)->{field})"), size);
    }

    pub fn has_type(&mut self, real: &str, ours: &str) {
        self.holds(&format!("same<{real}, {ours}>"));
    }

    pub fn declares(&mut self, declarations: &[Declaration]) {
        for (name, parameters, result) in declarations {
            self.has_type(&format!("decltype({name})"), &format!("{result}({})", parameters.join(", ")));
        }
    }

    /// Returns what the compiler prints.
    pub fn compile(&self, flag: &str) -> String {
        let dir = tempfile::tempdir().unwrap();
        let source = dir.path().join("check.cpp");
        std::fs::write(&source, &self.0).unwrap();
        let include = match conda_prefix() {
            Some(prefix) => prefix.join("include"),
            None => format!("/usr/lib/{}-linux-gnu/openmpi/include", std::env::consts::ARCH).into(),
        };
        let mut compiler = Command::new("g++");
        compiler.args(["-std=c++17", "-w", "-fpermissive", flag, "-I"]).args([include, source]);
        let tests = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../tests");
        for directory in [nccl_prefix().join("include"), tests.join("standin/cuda"), tests] {
            compiler.arg("-I").arg(directory);
        }
        let output = compiler.output().expect("scripts/setup installs it");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run(self) {
        self.compile("-fsyntax-only");
    }
}
