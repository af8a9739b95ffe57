//! The order in which the folders of the analyzer and of the interposer may import each other, and which
//! of the analyzer's may tell one library from another.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use syn::{UseTree, visit::Visit};

/// Each may import only those before it.
const ANALYZER: &str =
    "error units files saved varints team trace job ops replay waits graph check report export search";
const INTERPOSER: &str = "sys link store callsite record layers";

type ModulePath = Vec<String>;

/// The paths that one file names, from its crate's root.
struct Imports {
    module: ModulePath,
    paths: Vec<ModulePath>,
}

impl Imports {
    fn add(&mut self, path: ModulePath) {
        let ups = path.iter().take_while(|it| *it == "super").count();
        if path[0] == "crate" {
            self.paths.push(path[1..].to_vec());
        } else if ups > 0 {
            self.paths.push([&self.module[..self.module.len() - ups], &path[ups..]].concat());
        }
    }

    fn add_tree(&mut self, start: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [start, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(it) => self.add_tree(&with(&it.ident), &it.tree),
            UseTree::Name(it) => self.add(with(&it.ident)),
            UseTree::Rename(it) => self.add(with(&it.ident)),
            UseTree::Glob(_) => self.add(start.to_vec()),
            UseTree::Group(it) => it.items.iter().for_each(|tree| self.add_tree(start, tree)),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }

    /// A unit test may use the whole crate.
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            self.module.push(item.ident.to_string());
            syn::visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    /// A macro's body is not parsed, so its paths are found in its text.
    fn visit_macro(&mut self, item: &syn::Macro) {
        for rest in item.tokens.to_string().replace(" :: ", "::").split("crate::").skip(1) {
            let path = rest.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it)).next().unwrap();
            self.paths.push(path.split("::").map(String::from).collect());
        }
    }
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn assert_order(package: &str, order: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
    let place = |name: &String| order.split(' ').position(|it| it == name);
    let (mut wrong, mut between_folders) = (Vec::new(), BTreeSet::new());
    for file in sources(&root) {
        let name = file.strip_prefix(&root).unwrap().with_extension("").to_string_lossy().into_owned();
        if name == "lib" || name.ends_with("_test") {
            continue;
        }
        let module: ModulePath = name.split('/').filter(|&it| it != "mod").map(String::from).collect();
        assert!(place(&module[0]).is_some(), "{package}/src/{name}.rs has no place in the order");
        let mut imports = Imports { module: module.clone(), paths: Vec::new() };
        imports.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
        for path in imports.paths {
            // What the root exports could come from anywhere.
            if path.first().and_then(place).is_none_or(|it| Some(it) > place(&module[0])) {
                wrong.push(format!("{name}.rs imports {}", path.join("::")));
            }
            let depth = module.iter().zip(&path).take_while(|(one, other)| one == other).count();
            let folder = |path: &[String]| Some(path.get(..=depth)?.join("/")).filter(|it| root.join(it).is_dir());
            between_folders.extend(folder(&module).zip(folder(&path)));
        }
    }
    assert!(wrong.is_empty(), "{package}: {wrong:#?}");
    let graph = petgraph::graphmap::DiGraphMap::<&str, ()>::from_edges(
        between_folders.iter().map(|(from, to)| (from.as_str(), to.as_str())),
    );
    let circles = Vec::from_iter(petgraph::algo::kosaraju_scc(&graph).into_iter().filter(|it| it.len() > 1));
    assert!(graph.edge_count() > 5 && circles.is_empty(), "{package}: {circles:?}");
}

#[test]
fn of_the_analyzer() {
    assert_order("analyzer", ANALYZER);
}

#[test]
fn of_the_interposer() {
    assert_order("interposer", INTERPOSER);
}

/// How the names of wrapped functions start.
const PREFIXES: [&str; 10] =
    ["MPI_", "mpi_", "nccl", "Hccl", "shmem_", "shmemx_", "ucp_", "ucc_", "uct_", "commtrace_"];

/// Whether a line of code names a layer, or has a string that is a function's name or the start of one. A sentence may
/// mention a function.
fn goes_by_name(line: &str) -> bool {
    let is_variant = |rest: &str| rest.starts_with(|it: char| it.is_uppercase() || "{*".contains(it));
    let is_name = |text: &str| !text.contains(' ') && PREFIXES.iter().any(|it| text.starts_with(it));
    let mut strings = line.split('"').skip(1).step_by(2);
    !line.trim_start().starts_with("//") && (line.split("Layer::").skip(1).any(is_variant) || strings.any(is_name))
}

#[test]
fn analyses_go_by_no_layer_and_no_function_name() {
    let caught = ["layer == Layer::Mpi", "use Layer::*;", r#"name.starts_with("nccl")"#, r#""MPI_Send" => 1,"#];
    let allowed = ["Layer::of_handle(it)", "// Layer::Mpi", r#""MPI_Finalize was never called""#];
    assert!(caught.into_iter().all(goes_by_name) && !allowed.into_iter().any(goes_by_name));

    let (root, mut wrong) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for file in sources(&root) {
        let name = file.strip_prefix(&root).unwrap();
        if name.starts_with("ops") || name.starts_with("trace") || name.to_string_lossy().ends_with("_test.rs") {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        wrong.extend(code.lines().filter(|it| goes_by_name(it)).map(|it| format!("{}: {}", name.display(), it.trim())));
    }
    assert!(wrong.is_empty(), "ask the function's definition or `ops::Rules` instead: {wrong:#?}");
}
